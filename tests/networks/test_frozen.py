"""A frozen encoder stays as it is, with the statistics of its batch normalisation."""

import pytest
import torch
from torch import nn

from tests.support.algorithms import small_dqn, small_ppo, small_sac
from tests.support.runs import train


class Normed(nn.Sequential):
    def __init__(self, space, *, is_eval, has_gradients, affine=True):
        super().__init__(nn.Linear(space.shape[0], 4), nn.BatchNorm1d(4, affine=affine))
        self.train(not is_eval).requires_grad_(has_gradients)


def statistics(make, env, **init_args):
    model = make(encoder={"class_path": Normed, "init_args": init_args})
    train(model, env, total_steps=96)
    assert model.clock.updates
    return [x.running_var for x in model.modules() if isinstance(x, nn.BatchNorm1d)]


@pytest.mark.parametrize(
    ("make", "env"),
    [(small_dqn, "CartPole-v1"), (small_ppo, "CartPole-v1"), (small_sac, "Pendulum-v1")],
)
@pytest.mark.parametrize(
    "frozen",
    [
        {"is_eval": True, "has_gradients": False},
        {"is_eval": True, "has_gradients": True},
        {"is_eval": False, "has_gradients": False, "affine": False},
    ],
    ids=["both", "eval", "no_gradients"],
)
def test_its_statistics_are_unchanged(make, env, frozen):
    assert all(torch.equal(x, torch.ones(4)) for x in statistics(make, env, **frozen))


def test_those_of_any_other_encoder_follow_the_data():
    found = statistics(small_dqn, "CartPole-v1", is_eval=False, has_gradients=True)
    assert all(((x - 1).abs() > 0.05).all() and x.min() < 0.5 for x in found)
