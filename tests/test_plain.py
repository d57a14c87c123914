import io
from collections import deque

import numpy as np
import pytest
import torch
from gymnasium import spaces

import lightning_rl as rl
from lightning_rl.core.tensor_codec import from_plain, to_plain
from tests.support.tiny_envs import SHOWN


def through_a_file(plain):
    file = io.BytesIO()
    torch.save(plain, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def test_state_comes_back_with_its_types():
    generators = [np.random.default_rng(1), np.random.RandomState(2)]
    state = {
        "arrays": (np.arange(6, dtype=np.uint16).reshape(2, 3), np.zeros(0), np.array(True)),
        "rest": [np.float32(0.1), b"\0\xff", {3}, deque([1], 4), {(0, 1): None}, 2**100],
    }
    found, copies = from_plain(through_a_file(to_plain((state, generators))))
    assert repr(found) == repr(state)
    assert [each.random() for each in copies] == [each.random() for each in generators]


def test_an_object_is_refused_by_name():
    with pytest.raises(rl.UsageError, match=r"state\['world'\] is a object"):
        to_plain({"world": object()})


@pytest.mark.parametrize(
    "space", [*(space for space, _ in SHOWN.values()), spaces.Box(np.float32([0, -np.inf]), np.inf)]
)
def test_spaces_come_back_equal(space):
    given = rl.Spaces(space, spaces.Discrete(2), objectives=3)
    assert rl.Spaces.from_plain(through_a_file(given.to_plain())) == given
