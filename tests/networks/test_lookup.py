import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

import lightning_rl as rl
from lightning_rl.networks.encoders import Encoder, OneHot
from lightning_rl.networks.lookup import batched_linear
from tests.support import runs, tiny_envs
from tests.support.algorithms import ROSTER


class Cells(tiny_envs.Tiny):
    observation_space = spaces.Discrete(80, start=-3)

    def observe(self):
        return int(self.np_random.integers(-3, 77))


@pytest.mark.parametrize("name", sorted(ROSTER.keys() - {"expected_sarsa", "actor_critic"}))
def test_a_wide_discrete_space_is_looked_up_and_trains_as_its_one_hot_does(name, monkeypatch):
    member = ROSTER[name]

    def weights():
        run = runs.train(member.make(), member.tiny(Cells, limit=5), total_steps=80)
        return runs.checkpoint(run)["state_dict"]

    widths = []
    dense = OneHot.forward
    monkeypatch.setattr(OneHot, "forward", lambda self, x: widths.append(len(x)) or dense(self, x))
    looked_up = weights()
    assert set(widths) == {2}  # Only to count the features.
    monkeypatch.setattr("lightning_rl.networks.encoders._FEWEST_LOOKED_UP", 99)
    torch.testing.assert_close(looked_up, weights(), atol=2e-4, rtol=0)


def test_an_algorithm_of_ones_own_still_gets_one_hot_features():
    features = Encoder(Cells.observation_space)(torch.tensor([-3, 76]))
    assert features.nonzero().tolist() == [[0, 0], [1, 79]]


def test_a_one_hot_grid_becomes_its_index_and_anything_else_is_refused():
    env = gym.Wrapper(tiny_envs.Tiny())
    env.observation_space = spaces.Box(0, 1, (2, 3))
    indexed = rl.OneHotIndex(env)
    grids = np.eye(7, 6).reshape(7, 2, 3)
    assert [indexed.observation(x) for x in grids] == list(range(indexed.observation_space.n))
    for wrong in (grids[0] + grids[1], grids[0] / 2):
        with pytest.raises(ValueError, match="not one-hot"):
            indexed.observation(wrong)


@pytest.mark.parametrize("rows", [4, 512])
def test_a_layer_with_few_outputs_is_the_same_for_any_number_of_rows(rows):
    shapes = (2, rows, 64), (2, 64, 3), (2, 1, 3)
    x, weight, bias = given = [torch.randn(x, dtype=float, requires_grad=True) for x in shapes]
    ours, plain = batched_linear(*given), x @ weight + bias
    torch.testing.assert_close(
        *[(y, torch.autograd.grad(y.sin().sum(), given)) for y in (ours, plain)]
    )
