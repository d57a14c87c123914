"""Cutting off an episode that gets nowhere."""

import math
from typing import Any

from lightning_rl.core.errors import suggest
from lightning_rl.envs.wrappers.base import Env, ResetResult, StepResult, Wrapper
from lightning_rl.settings import checks


class StallLimit(Wrapper):
    """Truncates an episode once `metric` has reached no new high for `steps` steps.

    The last state's value still counts, as after any time limit.

    Args:
        metric: A number in `info["episode_metrics"]` or in `info`, given at every step.

    Examples:
        >>> env = rl.MountainCar(gym.make("MountainCar-v0"))
        >>> env = rl.StallLimit(env, "highest_position", steps=100)
    """

    def __init__(self, env: Env, metric: str, steps: int) -> None:
        super().__init__(env)
        self._metric, self._steps = metric, checks.count("steps", steps)

    def reset(self, **kwargs: Any) -> ResetResult:
        self._highest, self._stalled = -math.inf, 0
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> StepResult:
        obs, reward, terminated, truncated, info = self.env.step(action)
        numbers = info | info.get("episode_metrics", {})
        if self._metric not in numbers:
            hint = suggest(self._metric, numbers)
            raise ValueError(f"StallLimit found no {self._metric!r} in info. {hint}")
        value = float(numbers[self._metric])
        self._stalled = 0 if value > self._highest else self._stalled + 1
        self._highest = max(self._highest, value)
        return obs, reward, terminated, truncated or self._stalled >= self._steps, info
