"""Tasks that need a memory or hindsight, and controllers whose logs stand in for a user's."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Cue(gym.Env):
    """Shows one of two signs, and then nothing for `delay` steps. Naming it then pays 1, or -1."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)

    def __init__(self, delay: int = 20) -> None:
        self.delay = delay

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.time, self.cue = 0, int(self.np_random.integers(2))
        return np.float32([2 * self.cue - 1, 0]), {}

    def step(self, action: Any) -> Any:
        is_asked, self.time = self.time == self.delay, self.time + 1
        reward = is_asked * (1.0 if action == self.cue else -1.0)
        return np.float32([0, self.time == self.delay]), reward, is_asked, False, {}


def cartpole_without_velocities() -> gym.Env:
    space = spaces.Box(-np.inf, np.inf, (2,))
    return gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda x: x[::2], space)


def pendulum_without_velocity() -> gym.Env:
    space = spaces.Box(-1, 1, (2,))
    return gym.wrappers.TransformObservation(gym.make("Pendulum-v1"), lambda x: x[:2], space)


class Bits(gym.Env):
    """An action flips a bit. Each of at most `bits` steps costs 1, until all match the goal."""

    def __init__(self, bits: int = 20) -> None:
        keys = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = spaces.Dict({key: spaces.MultiBinary(bits) for key in keys})
        self.action_space, self.bits = spaces.Discrete(bits), bits

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.time, (self.state, self.goal) = 0, self.np_random.integers(2, size=(2, self.bits))
        return self._observation(), {}

    def step(self, action: Any) -> Any:
        self.time += 1
        self.state[action] ^= 1
        reward = float(self.compute_reward(self.state, self.goal, {}))
        info = {"is_success": reward == 0}
        return self._observation(), reward, reward == 0, self.time == self.bits, info

    def compute_reward(self, achieved: np.ndarray, desired: np.ndarray, info: Any) -> Any:
        return -(achieved != desired).any(axis=-1).astype(np.float32)

    def _observation(self) -> dict[str, np.ndarray]:
        state, goal = self.state.astype(np.int8), self.goal.astype(np.int8)
        return {"observation": state, "achieved_goal": state, "desired_goal": goal}


def swing_up(obs: np.ndarray) -> np.ndarray:
    """Pumps a pendulum's energy up to that of standing, and then balances it."""
    cos, sin, speed = obs
    if cos > 0.85:
        return np.float32([np.clip(-10 * np.arctan2(sin, cos) - 2 * speed, -2, 2)])
    return np.float32([np.clip(speed * (15 * (1 - cos) - speed**2 / 2), -2, 2)])


def rock(obs: np.ndarray) -> int:
    """Pushes a mountain car the way that it is going."""
    return 2 * int(obs[1] >= 0)


class KeepsCue:
    """Names the sign that it last saw, but only when `Cue` asks."""

    def __call__(self, obs: np.ndarray) -> int:
        if obs[0]:
            self.sign = int(obs[0] > 0)
        return self.sign if obs[1] else 0


def as_columns(rows: list[tuple[Any, ...]]) -> dict[str, np.ndarray]:
    """Turn steps, each with these fields in order, into a dataset's arrays."""
    keys = (
        "observations",
        "actions",
        "rewards",
        "next_observations",
        "terminations",
        "truncations",
    )
    return dict(zip(keys, map(np.array, zip(*rows, strict=True)), strict=True))


def write_logs(path: Path, task: Any, rule: Callable, episodes: int, at_random: float) -> float:
    """Log `rule`, with a share of its actions taken `at_random`, and return its mean return."""
    env = gym.make(task) if isinstance(task, str) else task()
    rng, rows = np.random.default_rng(0), []
    env.action_space.seed(0)
    for episode in range(episodes):
        obs, ends = env.reset(seed=1000 + episode)[0], [False]
        while not any(ends):
            action = env.action_space.sample() if rng.random() < at_random else rule(obs)
            next_obs, reward, *ends, _ = env.step(action)
            rows.append((obs, action, reward, next_obs, *ends))
            obs = next_obs
    np.savez(path, **as_columns(rows))
    return sum(row[2] for row in rows) / episodes
