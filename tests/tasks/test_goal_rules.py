"""Hindsight gives the task's own rewards and ends, however its rules are written, or refuses."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from pytest import approx

import lightning_rl as rl
from tests.support import runs
from tests.support.algorithms import small_dqn, small_sac
from tests.support.tiny_envs import Line, Tiny

both_kinds = pytest.mark.parametrize("continuous", [False, True], ids=["dqn", "sac"])
three_seeds = pytest.mark.parametrize("seed", range(3))


class Slider(Tiny):
    """Pays minus the distance to the goal. Coming within 0.05 of it ends the episode."""

    size = 1

    def __init__(self, continuous=False):
        super().__init__(10, continuous)
        self.observation_space = spaces.Dict(
            dict.fromkeys(Line.KEYS, spaces.Box(0, 1, (self.size,)))
        )

    def observe(self):
        if self.time == 0:
            self.place, self.goal = self.np_random.random((2, self.size), np.float32)
        return dict(zip(Line.KEYS, (self.place, self.place, self.goal), strict=True))

    def move(self, action):
        push = action if np.ndim(action) else 2 * action - 1
        self.place = np.clip(self.place + 0.09 * push, 0, 1, dtype=np.float32)
        return float(self.compute_reward(self.place, self.goal, {})), bool(self.ends())

    def ends(self):
        return np.abs(self.place - self.goal).sum() < 0.05

    def compute_reward(self, achieved, desired, info):
        return -np.abs(achieved - desired).sum(axis=-1)


class Docking(Slider):
    """In a plane, with a bell for a reward, and an end that looks at each axis alone."""

    size = 2

    def ends(self):
        return np.abs(self.place - self.goal).max() < 0.2

    def compute_reward(self, achieved, desired, info):
        return np.exp(-np.square(achieved - desired).sum(axis=-1))


class Parking(Slider):
    """A sparse reward, and an end that also needs an even step."""

    def ends(self):
        return self.compute_reward(self.place, self.goal, {}) == 0 and self.time % 2

    def compute_reward(self, achieved, desired, info):
        return -1.0 * (np.abs(achieved - desired).sum(axis=-1) > 0.1)


def relabelled(env, continuous=False, seed=0, steps=480, rows=200):
    """Return a minibatch in which every goal is new."""
    buffer = rl.PrioritizedReplayBuffer(1000, hindsight="future", hindsight_share=1)
    model = small_sac(n_step=1) if continuous else small_dqn(n_step=1, epsilon=1.0)
    settings = {"total_steps": steps, "warmup_steps": steps - 32, "buffer": buffer, "seed": seed}
    runs.train(model, lambda: env(continuous=continuous), **settings)
    return buffer.sample(rows)


def gaps(batch):
    return np.abs(batch.next_obs["achieved_goal"] - batch.obs["desired_goal"])


@three_seeds
@both_kinds
@pytest.mark.parametrize("env", [Slider, Docking, Parking])
def test_an_end_that_equal_rewards_do_not_explain_needs_its_rule(env, continuous, seed):
    with pytest.raises(rl.UsageError, match="Give the environment compute_terminated"):
        relabelled(env, continuous, seed, steps=960)


@both_kinds
def test_with_that_rule_a_new_goal_ends_the_episode_as_the_real_one_would(continuous):
    class Told(Slider):
        def compute_terminated(self, achieved, desired, info):
            return np.abs(achieved - desired).sum() < 0.05

    batch = relabelled(Told, continuous)
    np.testing.assert_equal(batch.discount == 0, gaps(batch)[:, 0] < 0.05)
    assert batch.reward == approx(-gaps(batch)[:, 0])


@three_seeds
@pytest.mark.parametrize("task", [Slider, Parking])
def test_a_crash_needs_no_rule_and_stays_even_if_one_falls_on_the_goal(task, seed):
    class Walled(task):
        def ends(self):
            return self.place[0] > 0.9

    batch = relabelled(Walled, seed=seed)
    np.testing.assert_equal(batch.discount == 0, batch.next_obs["achieved_goal"][:, 0] > 0.9)


class Endless(Slider):
    size = 3

    def ends(self):
        return False


@both_kinds
@pytest.mark.parametrize(
    "distance",
    [
        lambda a, b: sum(abs(a - b)),
        lambda a, b: abs(a[0] - b[0]) + abs(a[1] - b[1]) + abs(a[2] - b[2]),
    ],
    ids=["sum", "entries"],
)
def test_a_reward_for_one_pair_is_right_for_as_many_pairs_as_a_goal_is_long(distance, continuous):
    class OnePair(Endless):
        def compute_reward(self, achieved, desired, info):
            return -distance(achieved, desired)

    batch = relabelled(OnePair, continuous, steps=96, rows=3)
    assert batch.reward == approx(-gaps(batch).sum(axis=1), abs=1e-6)


def test_a_reward_for_batches_alone_works_and_is_given_batches():
    sizes = []

    class OnlyBatches(Endless):
        def move(self, action):
            return -float(np.abs(self.place - self.goal).sum()), False

        def compute_reward(self, achieved, desired, info):
            sizes.append(len(achieved))
            return -np.abs(achieved - desired).sum(axis=1)

    batch = relabelled(OnlyBatches, steps=96, rows=50)
    assert batch.reward == approx(-gaps(batch).sum(axis=1), abs=1e-6)
    assert sizes[-1] == 50


class FixedGoal(Endless):
    goal = np.full(3, 0.5, np.float32)

    def observe(self):
        super().observe()
        self.goal = FixedGoal.goal
        return dict(zip(Line.KEYS, (self.place, self.place, self.goal), strict=True))


class OwnDistance(FixedGoal):
    def compute_reward(self, achieved, desired, info):
        return super().compute_reward(achieved, self.goal, info)


class OwnPrize(FixedGoal):
    def compute_reward(self, achieved, desired, info):
        return float(np.array_equal(achieved, self.goal))


class OwnEnd(FixedGoal):
    def compute_terminated(self, achieved, desired, info):
        return np.array_equal(achieved, self.goal)


@both_kinds
@pytest.mark.parametrize("env", [OwnDistance, OwnPrize, OwnEnd])
def test_a_rule_that_ignores_its_goal_is_refused(env, continuous):
    with pytest.raises(rl.UsageError, match="the same answer whichever desired_goal it is given"):
        relabelled(env, continuous)


def test_a_rule_that_ends_what_the_task_does_not_is_refused():
    class Eager(Endless):
        def compute_terminated(self, achieved, desired, info):
            return np.abs(achieved - desired).sum() < 1

    with pytest.raises(rl.UsageError, match="the step did not terminate"):
        relabelled(Eager)


@pytest.mark.parametrize("padding", ["reset", "zero"])
def test_under_a_frame_stack_the_newest_frame_counts(padding):
    def stacked(continuous):
        return gym.wrappers.FrameStackObservation(Line(goals=[3]), 4, padding_type=padding)

    batch = relabelled(stacked)
    goal = batch.obs["desired_goal"][:, -1]
    is_reached = (batch.next_obs["achieved_goal"][:, -1] == goal).all(axis=1)
    assert set(goal.argmax(axis=1)) == {0, 1, 2, 3}
    np.testing.assert_equal(batch.reward, is_reached - 1.0)
    np.testing.assert_equal(batch.discount == 0, is_reached)
    for obs in (batch.obs, batch.next_obs):
        is_frame = obs["observation"].any(axis=2, keepdims=True)
        np.testing.assert_equal(obs["desired_goal"], is_frame * goal[:, None])
