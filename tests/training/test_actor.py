"""An actor acts apart from its learner: as a copy, frozen, or from its saved state."""

import numpy as np
import pytest
import torch

import lightning_rl as rl
from lightning_rl.envs.records import View
from lightning_rl.training.actor import Actor, Player
from tests.support.algorithms import small_dqn
from tests.support.runs import train

OBS = np.random.default_rng(0).normal(size=(40, 3, 4)).astype(np.float32)


def actions_of(actor, observations=OBS):
    starts = np.zeros(3, bool)
    return np.array([actor(View(obs, None, starts)).action for obs in observations])


def values_of(actor):
    with torch.no_grad():
        return actor.learner.value(torch.from_numpy(OBS[0]), None).tolist()


@pytest.fixture
def learner():
    model = small_dqn(memory="gru", memory_size=8, sequence_length=4, burn_in=2, epsilon=0.5)
    train(model, "CartPole-v1", total_steps=32)
    return model


@pytest.mark.parametrize("make", [Actor, lambda x: Player(x, 0, deterministic=False)])
def test_a_copy_a_frozen_one_and_a_saved_state_go_on_alike_and_apart(learner, make):
    actions_of(actor := make(learner), OBS[:5])
    twins, state = (actor.copy(), actor.frozen()), actor.state_dict()
    expected = actions_of(actor)
    assert not np.array_equal(actions_of(actor.copy()), expected)
    for twin in twins:
        assert np.array_equal(actions_of(twin), expected)
        assert np.array_equal(twin.state, actor.state)
    (restored := make(learner)).load_state_dict(state)
    assert np.array_equal(actions_of(restored), expected)
    assert np.array_equal(restored.state, actor.state)


def test_training_reaches_a_copy_and_not_a_frozen_one():
    class Keep(rl.Listener):
        def on_ready(self, trainer):
            actor = Actor(trainer.lightning_module)
            self.copy, self.frozen, self.first = actor.copy(), actor.frozen(), values_of(actor)

    train(model := small_dqn(), "CartPole-v1", total_steps=128, callbacks=[kept := Keep()])
    assert values_of(kept.frozen) == kept.first
    assert values_of(kept.copy) == values_of(Actor(model)) != kept.first
    assert (kept.frozen.learner.clock.steps, kept.copy.learner.clock.steps) == (0, 128)
    assert all(x.requires_grad for x in model.online.parameters())
