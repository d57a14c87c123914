"""Hindsight replay. Gamma is 0.9."""

import gymnasium as gym
import numpy as np
import pytest
from pytest import approx

import lightning_rl as rl
from tests.support import runs
from tests.support.algorithms import small_dqn
from tests.support.tiny_envs import Line


def trained(env, steps, n_step=1, strategy="future", **model):
    buffer = rl.PrioritizedReplayBuffer(500, hindsight=strategy, normalize_weights="batch")
    model = small_dqn(gamma=0.9, n_step=n_step, **model)
    return runs.train(model, env, total_steps=steps, buffer=buffer), buffer


@pytest.mark.slow
def test_goals_that_were_never_set_get_their_true_values():
    env = rl.EnvConfig(factory=Line, kwargs={"goals": [0, 3]})
    run, _ = trained(env, 2400, lr=rl.Schedule(5e-3, 1e-4, steps=2400), epsilon=1.0)
    policy = rl.load_policy(run / "last.ckpt")
    values = [policy.value(Line.shown(cell, 1)) for cell in (0, 2, 3)]
    assert values == approx([0, 0, -1], abs=0.1)
    assert policy.value(Line.shown(0, 3)) == approx(-1.9, abs=0.15)


@pytest.mark.parametrize("strategy", ["future", "final", "episode"])
@pytest.mark.parametrize("n_step", [1, 3])
def test_rewards_and_ends_are_those_of_the_new_goal(strategy, n_step):
    env = rl.EnvConfig(factory=Line, num_envs=2, kwargs={"goals": [3]})
    batch = trained(env, 640, n_step, strategy, lr=0, epsilon=1.0)[1].sample_many(5, 100)
    goal, reached = batch.obs["desired_goal"].argmax(1), batch.next_obs["achieved_goal"].argmax(1)
    assert set(goal) == {0, 1, 2, 3}
    np.testing.assert_equal(batch.next_obs["desired_goal"], batch.obs["desired_goal"])
    np.testing.assert_equal(batch.discount == 0, reached == goal)
    going = batch.discount > 0
    assert batch.reward[going] == approx(-(1 - batch.discount[going]) / 0.1, abs=1e-5)
    assert set(np.float64(batch.reward[~going]).round(3)) == set([0, -1, -1.9][:n_step])


def test_what_would_teach_wrong_values_is_refused():
    with pytest.raises(rl.UsageError, match="achieved_goal and desired_goal"):
        trained("CartPole-v1", 100)
    with pytest.raises(rl.UsageError, match="compute_reward gives"):
        trained(lambda: gym.wrappers.TransformReward(Line(), lambda reward: 2 * reward), 100)
