"""Mountain Car with a reward for each of several objectives."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lightning_rl.envs.wrappers.base import Env, ResetResult, StepResult, Wrapper, learning_reward
from lightning_rl.settings import checks

_PER_OBJECTIVE = float | Sequence[float]


class MountainCar(Wrapper):
    """Sets where the car starts and what is learned from, and reports its `highest_position`.

    Logged returns stay the game's own. A reward here is one number, or one for each objective.

    Args:
        start: The first position. By default it is drawn from -0.6 to -0.4.
        goal_reward: If set, it replaces the reward of the step that reaches the goal.
        goal_bonus: Added to the reward of that step.
        position_weight: The position times this is added to every reward.

    Examples:
        >>> env = rl.MountainCar(gym.make("MountainCar-v0"), start=-0.5, goal_bonus=10)
    """

    def __init__(
        self,
        env: Env,
        start: float | None = None,
        goal_reward: _PER_OBJECTIVE | None = None,
        goal_bonus: _PER_OBJECTIVE = 0.0,
        position_weight: _PER_OBJECTIVE = 0.0,
    ) -> None:
        super().__init__(env)
        car: Any = env.unwrapped
        if not hasattr(car, "goal_position"):
            raise ValueError("it needs mo-mountaincar-v0 or MountainCar-v0")
        self._shape = car.reward_space.shape if hasattr(car, "reward_space") else ()
        if start is not None:
            checks.number("start", start, low=car.min_position, high=car.goal_position)
        self._start = start
        self._goal = None if goal_reward is None else self._reward("goal_reward", goal_reward)
        self._bonus = self._reward("goal_bonus", goal_bonus)
        self._position_weight = self._reward("position_weight", position_weight)

    def reset(self, *, seed: int | None = None, options: Any = None) -> ResetResult:
        fixed = {} if self._start is None else {"low": self._start, "high": self._start}
        obs, info = self.env.reset(seed=seed, options=fixed | (options or {}))
        self._highest = self._position
        return obs, info

    def step(self, action: Any) -> StepResult:
        obs, reward, terminated, truncated, info = self.env.step(action)
        learned, position = learning_reward(reward, info), self._position
        if terminated:
            learned = (learned if self._goal is None else self._goal) + self._bonus
        self._highest = max(self._highest, position)
        ours = {
            "learning_reward": learned + position * self._position_weight,
            "episode_metrics": {"highest_position": self._highest},
        }
        return obs, reward, terminated, truncated, info | ours

    @property
    def _position(self) -> float:
        return float(vars(self.unwrapped)["state"][0])

    def _reward(self, name: str, value: _PER_OBJECTIVE) -> np.ndarray:
        if np.shape(value) not in ((), self._shape):
            raise ValueError(f"{name}={value} must be one number, or one for each objective")
        numbers = [checks.number(name, x) for x in np.ravel(value).tolist()]
        return np.broadcast_to(np.reshape(numbers, np.shape(value)), self._shape).copy()
