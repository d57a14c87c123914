"""A crash in an evaluation changes no score, and costs no point of a curve."""

import numpy as np
import pytest

import lightning_rl as rl
from tests.support import runs
from tests.support.algorithms import small_dqn
from tests.support.tiny_envs import Tiny


class Fragile(Tiny):
    """Every episode earns -5. With `crashes`, those numbered in `crash_in` fail midway."""

    episodes, crash_in = 0, ()

    def __init__(self, crashes=False, render_mode=None):
        super().__init__(limit=5)
        self.crashes = crashes

    def move(self, action):
        if self.crashes and self.time == 2:
            Fragile.episodes += 1
            if Fragile.episodes in Fragile.crash_in:
                raise RuntimeError("the solver diverged")
        return -1.0, False

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)


@pytest.fixture
def crash_in(monkeypatch):
    def plan(*episodes):
        monkeypatch.setattr(Fragile, "episodes", 0)
        monkeypatch.setattr(Fragile, "crash_in", episodes)

    return plan


def train(run_dir, max_restarts=0, **evaluation):
    changes = {"kwargs": {"crashes": True}}
    evaluator = rl.Evaluator(64, 1, env=changes, deterministic=True, **evaluation)
    env = rl.EnvConfig(Fragile, max_restarts=max_restarts)
    settings = {"total_steps": 192, "run_dir": run_dir, "ckpt_path": "last"}
    return runs.train(small_dqn(), env, callbacks=[evaluator], **settings)


def test_an_episode_that_crashes_is_played_again(crash_in):
    crash_in(1, 3)  # The first evaluation, and its video.
    run = train("run", max_restarts=1, video=True)
    assert runs.curves(run)["eval/return"] == [(64, -5), (128, -5), (192, -5)]
    assert runs.clock(run, "best.ckpt")["steps"] == 192

    policy, env = rl.load_policy(run / "last.ckpt"), {"kwargs": {"crashes": True}}
    crash_in(2)
    assert policy.record("a.npz", range(3), env=env).returns == [-5] * 3
    assert len(np.load("a.npz")["rewards"]) == 15
    crash_in(2, 3)
    with pytest.raises(rl.RunError, match=r"seed 1.*used up"):
        policy.score(range(3), env=env)


@pytest.mark.parametrize("evaluation", [1, 2, 3])
def test_an_evaluation_that_failed_is_made_up_by_the_resume(evaluation, crash_in):
    crash_in(evaluation)
    with pytest.raises(rl.RunError, match="solver diverged"):
        train("run")
    train("run")
    runs.assert_same_run(train("run"), train("whole"))
    assert len(runs.curves("run")["eval/return"]) == 3


def test_no_seeds_give_no_score():
    policy = rl.load_policy(runs.ROOT / "checkpoints/pretrained/ppo_cartpole.ckpt")
    with pytest.raises(rl.UsageError, match="at least one seed"):
        policy.score([])
