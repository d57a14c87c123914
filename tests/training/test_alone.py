"""One environment is stepped without rows, and must give the run that rows would."""

from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import lightning_rl as rl
from lightning_rl.training.collecting.alone import Alone
from tests.support import awkward_envs, runs, tiny_envs
from tests.support.algorithms import small_dqn


class Reused(tiny_envs.Tiny):
    """Doubles with spikes, in one array. Its actions count from 5, and it pays two rewards."""

    observation_space, reward_space = spaces.Box(-99, 99, (2, 2), float), spaces.Box(-9, 9, (2,))

    def __init__(self):
        super().__init__(limit=9)
        self.action_space, self.shown = spaces.Discrete(3, start=5), np.zeros((2, 2))

    def observe(self):
        self.shown[:] = self.np_random.standard_cauchy((2, 2))
        return self.shown

    def move(self, action):
        return np.array([action - 6, self.shown[0, 0] > 0], float), self.shown[1, 1] > 5


class Scalar(tiny_envs.Tiny):
    observation_space = spaces.Box(0, 1, ())

    def observe(self):
        return self.np_random.random(dtype=np.float32)


class GoesWrong(tiny_envs.Tiny):
    def __init__(self, shown):
        super().__init__(limit=7)
        self.shown, self.steps = shown, 0

    def observe(self):
        return self.shown if self.steps == 37 else super().observe()

    def move(self, action):
        self.steps += 1
        return 1.0, False


@pytest.fixture
def both_ways(monkeypatch):
    def run(train):
        rounds, play = [], Alone._play
        monkeypatch.setattr(Alone, "_play", lambda *given: rounds.append(play(*given)))
        alone = train("alone")
        assert rounds
        monkeypatch.setattr(rl.DQN, "acting_alone", lambda _: None)
        return alone, train("in_rows")

    return run


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("CartPole-v1", {}),
        ("CartPole-v1", {"longest_hold": 1, "dueling": False, "normalize_observations": False}),
        (Reused, {"normalize_layers": False}),
        (Reused, {}),
        (lambda: Scalar(limit=5), {"normalize_observations": False}),
        (awkward_envs.Chatty, {}),
    ],
)
def test_it_is_the_same_run(both_ways, env, settings):
    def train(name):
        epsilon = rl.Schedule(1.0, 0.1, steps=150)
        model = small_dqn(epsilon=epsilon, **settings)
        return runs.train(model, env, run_dir=name, total_steps=320, updates_per_round=1)

    alone, in_rows = both_ways(train)
    runs.assert_same_run(alone, in_rows)
    events = [[x.read_bytes() for x in run.glob("*.jsonl")] for run in (alone, in_rows)]
    assert events[0] == events[1]
    assert bool(events[0]) == (env is awkward_envs.Chatty)


@pytest.mark.parametrize(
    ("env", "kwargs"),
    [
        (awkward_envs.Flaky, {"at": 37}),
        (GoesWrong, {"shown": np.float32([np.nan])}),
        (GoesWrong, {"shown": np.ones(2, np.float32)}),
    ],
)
def test_a_failure_names_its_step_and_keeps_those_before_it(both_ways, env, kwargs):
    def train(name):
        with pytest.raises(rl.RunError, match="Environment 0 failed at step 37") as caught:
            runs.train(small_dqn(), rl.EnvConfig(env, kwargs=kwargs), run_dir=name)
        assert runs.clock(name)["steps"] == 36
        return str(caught.value), runs.weight_bytes(name), runs.episodes(Path(name))

    alone, in_rows = both_ways(train)
    assert alone == in_rows
