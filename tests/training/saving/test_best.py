import gymnasium as gym
import numpy as np
import pytest

import lightning_rl as rl
from lightning_rl.cli.main import main
from tests.support import runs
from tests.support.algorithms import small_dqn


def test_a_score_from_longer_episodes_does_not_stay_the_best_for_ever():
    line = ["fit", *runs.SHORT, "--run_dir", "run", "--ckpt_path", "last", "--data.total_steps"]
    assert main([*line, "128"]) == main([*line, "256", "--evaluation.max_episode_steps", "3"]) == 0
    old, new = (
        runs.checkpoint("run", x)["lightning_rl"] for x in ("best.changed.ckpt", "best.ckpt")
    )
    assert old["eval_return"] > new["eval_return"] == 3
    assert new["clock"]["steps"] == 256


class Wages(gym.Env):
    """Pays `wage` at each of its steps, whatever is done."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)
    wage = 0

    def __init__(self, length=2):
        self.length = length

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        return np.zeros(1, np.float32), self.wage, False, self.time == self.length, {}


@pytest.mark.parametrize(("last", "is_said"), [(50, True), (95, False), (120, False)])
def test_a_run_that_ends_clearly_below_its_best_says_so(last, is_said, caplog, monkeypatch):
    wages = iter([10, 100, last, 0])

    class Economy(rl.Listener):
        def on_evaluation(self, trainer, score):
            monkeypatch.setattr(Wages, "wage", next(wages))

    runs.train(small_dqn(), Wages, total_steps=128, callbacks=[rl.Evaluator(32, 5), Economy()])
    assert caplog.text.count("scored 100, clearly below this run's best, 200") == is_said
    assert ("clearly below" in caplog.text) == is_said


@pytest.mark.parametrize(
    ("length", "thousands"), [(10, range(5, 45, 5)), (1400, [5, 10, 15, 20, 25, 35, 40])]
)
def test_long_evaluations_become_rarer_as_a_run_grows(length, thousands):
    def run(steps):
        env = rl.EnvConfig("CartPole-v1", num_envs=250, vectorized=True)
        long = {"id": "CartPole-v1", "vectorized": False, "num_envs": 1, "wrappers": [Endless]}
        given = {"total_steps": steps, "steps_per_round": 1000, "updates_per_round": 1}
        given["callbacks"] = [rl.Evaluator(episodes=1, max_episode_steps=length, env=long)]
        return runs.train(small_dqn(), env, run_dir="run", ckpt_path="last", **given)

    run(25_000)
    assert [step // 1000 for step, _ in runs.curves(run(40_000))["eval/return"]] == list(thousands)


class Endless(gym.Wrapper):
    def step(self, action):
        return self.observation_space.low.clip(0, 0), 1, False, False, {}
