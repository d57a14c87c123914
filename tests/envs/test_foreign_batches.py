"""Simulators that are a batch without being a Gymnasium `VectorEnv`."""

import sys

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize

import lightning_rl as rl
from lightning_rl.core import nested
from tests.support import foreign_batches, runs
from tests.support.algorithms import small_dqn, small_sac
from tests.support.foreign_batches import CLOCK, LikeIsaacLab, LikeManiSkillsWrapper, Rows


class Watch(rl.Listener):
    """Keeps the ends of episodes, as (last observation, terminated), and doubles the pay."""

    def __init__(self):
        self.ends, self.steps = set(), []

    def on_ready(self, trainer):
        trainer.envs.set_attr("pay", 2 * trainer.envs.get_attr("pay")[0])

    def on_steps(self, trainer, steps):
        self.steps.append(steps)
        last = nested.leaves(steps.next_obs)[0][:, -1]
        for row in np.flatnonzero(steps.terminated | steps.truncated):
            self.ends.add(None if steps.terminated[row] else last[row].item())


def train(model, env, **kwargs):
    callbacks = [watch := Watch(), rl.Evaluator(48, 3)]
    run = runs.train(model, env, callbacks=callbacks, total_steps=96, **kwargs)
    return run, watch, {(x["length"], x["return"]) for x in runs.episodes(run)}


class Counter(gym.Env):
    """Shows its steps in an array that it reuses. Action 1 ends it, and is legal at step 1 only."""

    observation_space, action_space, pay = CLOCK, gym.spaces.Discrete(2), 1.0

    def __init__(self):
        self.clock = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        self.clock[:] = 0
        return self.clock, {}

    def step(self, action):
        assert self.action_masks()[action]
        self.clock += 1
        return self.clock, self.pay, action == 1, self.clock[0] == 4, {"is_success": action == 1}

    def action_masks(self):
        return [True, self.clock[0] == 1]


@pytest.mark.parametrize("stacked", [False, True])
def test_a_vec_env_keeps_its_time_limits_masks_and_reports(stacked):
    def make(num_envs):
        venv = make_vec_env(Counter, num_envs)
        return VecFrameStack(venv, 2) if stacked else venv

    run, watch, episodes = train(small_dqn(), rl.EnvConfig(make, 4))
    assert (watch.ends, episodes) == ({None, 4}, {(2, 4), (4, 8)})
    assert {(x["length"], x["success_rate"]) for x in runs.episodes(run)} == {(2, 1), (4, 0)}


def test_a_vec_env_in_processes_gives_the_same_run():
    def weights(**kwargs):
        env = rl.EnvConfig(
            lambda: make_vec_env("CartPole-v1", 2, **kwargs),
            schedules={"gravity": rl.Schedule(1, 30, steps=50)},
        )
        return runs.weight_bytes(runs.train(small_dqn(), env, total_steps=96))

    apart = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}
    assert weights() == weights(**apart)


def test_vec_normalize_is_refused():
    with pytest.raises(rl.UsageError, match=r"VecNormalize.*model.normalize_observations"):
        runs.train(small_dqn(), lambda: VecNormalize(make_vec_env("CartPole-v1", 2)))


def test_one_vec_env_cannot_serve_training_and_evaluation(caplog):
    venv = make_vec_env(Counter, 2)
    with pytest.raises(rl.UsageError, match="The same DummyVecEnv"):
        train(small_dqn(), lambda: venv)


@pytest.mark.parametrize(("is_recent", "last"), [(True, 4), (False, 3)])
def test_isaac_labs_time_limits_never_bootstrap_from_the_next_episode(is_recent, last, caplog):
    env = rl.EnvConfig(LikeIsaacLab, 4, {"is_recent": is_recent})
    _, watch, episodes = train(small_sac(), env)
    assert (watch.ends, episodes) == ({None, last}, {(2, 4), (4, 8)})
    assert ("one step before it" in caplog.text) != is_recent


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize("source", ["PushRows-v1", LikeManiSkillsWrapper])
def test_maniskills_rows_are_reset_one_by_one(source, vectorized, monkeypatch):
    monkeypatch.setitem(gym.registry, "PushRows-v1", foreign_batches.MANISKILL_SPEC)
    monkeypatch.setitem(sys.modules, "mani_skill.stand_in", foreign_batches)
    run, watch, episodes = train(small_sac(), rl.EnvConfig(source, 4, vectorized=vectorized))
    assert (watch.ends, episodes) == ({None, 4}, {(2, 4), (4, 8)})
    assert {(x["length"], x["success_rate"]) for x in runs.episodes(run)} == {(2, 1), (4, 0)}
    assert rl.load_policy(run / "last.ckpt").score(range(2)).returns == [2, 4]


def test_another_such_batch_must_name_its_mode():
    with pytest.raises(rl.UsageError, match=r"Rows is a batch of 3 .*\['autoreset_mode'\]"):
        runs.train(small_sac(), lambda: Rows(3))
