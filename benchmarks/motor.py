"""A task whose best return under a limit, and whose policies' values, are known exactly."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

STEPS = 10


class Motor(gym.Env):
    """It starts cool, and runs ten steps. It shows whether it is hot, and the step's number.

    Slow pays 1 when cool and 0 when hot, and cools it. Fast pays 3. It heats a cool motor with
    chance 1/2; a hot one stays hot, at a `wear` of 1. With a limit of 2 the best return is 23.85.
    If `continuous`, an action above 0 is fast.
    """

    def __init__(self, continuous: bool = False) -> None:
        self.observation_space = Box(0, STEPS, (2,))
        self.action_space = Box(-1, 1, (1,)) if continuous else Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.is_hot, self.time = False, 0
        return np.float32([0, 0]), {}

    def step(self, action: Any) -> Any:
        is_fast = np.asarray(action).item() > 0
        reward, wear = 3.0 if is_fast else float(not self.is_hot), float(is_fast and self.is_hot)
        self.is_hot = is_fast and (self.is_hot or self.np_random.random() < 0.5)
        self.time += 1
        return (
            np.float32([self.is_hot, self.time]),
            reward,
            self.time == STEPS,
            False,
            {"wear": wear},
        )


def logs_of(
    fast_when_cool: float, fast_when_hot: float, episodes: int, seed: int
) -> dict[str, Any]:
    """Return the steps of a controller that goes fast with these chances."""
    motor, rng, rows = Motor(), np.random.default_rng([seed, 1]), []
    motor.reset(seed=seed)
    for _ in range(episodes):
        obs, _ = motor.reset()
        for _ in range(STEPS):
            action = int(rng.random() < (fast_when_hot if motor.is_hot else fast_when_cool))
            next_obs, reward, has_ended, _, info = motor.step(action)
            rows.append((obs, action, reward, next_obs, has_ended, False, info["wear"]))
            obs = next_obs
    names = "observations actions rewards next_observations terminations truncations wear"
    return dict(zip(names.split(), map(np.array, zip(*rows, strict=True)), strict=True))


def exact_score(policy: Any) -> tuple[float, float]:
    """Return a policy's expected return and wear, from its chances of going fast."""
    hot, total, wear = 0.0, 0.0, 0.0
    policy.reset(seed=0)
    for time in range(STEPS):
        actions = policy.act_batch(np.float32([[0, time], [1, time]]).repeat(5000, axis=0))
        if_cool, if_hot = (actions.reshape(2, -1) > 0).mean(axis=1)
        total += (1 - hot) * (1 + 2 * if_cool) + hot * 3 * if_hot
        wear += hot * if_hot
        hot = (1 - hot) * if_cool / 2 + hot * if_hot
    return total, wear
