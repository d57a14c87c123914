"""The rules of a task with goals, by Gymnasium-Robotics' convention."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
from gymnasium.spaces import Dict, Tuple

from lightning_rl.envs.batched import all_layers
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.make import close_env, make_env
from lightning_rl.errors import UsageError, describe
from lightning_rl.spaces import Spaces

_KEYS = ("achieved_goal", "desired_goal")


class GoalRules:
    """Calls `compute_reward` and `compute_terminated` of an environment that is never stepped."""

    def __init__(self, config: EnvConfig, spaces: Spaces) -> None:
        _require_goals(spaces.observation)
        self._objectives = spaces.objectives
        with ExitStack() as opened:
            opened.callback(close_env, env := make_env(config))
            reward, self._terminated = (
                next((getattr(x, name) for x in all_layers(env) if hasattr(x, name)), None)
                for name in ("compute_reward", "compute_terminated")
            )
        if reward is None:
            raise UsageError(
                f"data.buffer.hindsight needs compute_reward(achieved_goal, desired_goal, info), "
                f"which {config.name} does not have."
            )
        self._reward = reward

    def rewards(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        return _for_each(self._reward, achieved, desired, self._objectives).astype(np.float32)

    def terminations(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray | None:
        if self._terminated is None:
            return None
        return _for_each(self._terminated, achieved, desired, 1)[:, 0].astype(bool)


def _for_each(rule: Callable[..., Any], achieved: Any, desired: Any, width: int) -> np.ndarray:
    """Return [M, width]. Many such rules take only one pair, or give one answer for a batch."""
    rows = len(achieved)
    with suppress(Exception):
        return np.reshape(rule(achieved, desired, np.full(rows, {})), (rows, width))
    try:
        answers = [rule(*pair, {}) for pair in zip(achieved, desired, strict=True)]
        return np.reshape(answers, (rows, width))
    except Exception as error:
        raise UsageError(
            f"data.buffer.hindsight calls {rule.__name__} with two goals and an empty info, on an "
            f"environment that was never reset. That raised {describe(error)}"
        ) from error


def _require_goals(space: Any) -> None:
    goals = [space.get(key) if isinstance(space, Dict) else None for key in _KEYS]
    are_arrays = not any(x is None or isinstance(x, Dict | Tuple) for x in goals)
    if not are_arrays or len({getattr(x, "shape", None) for x in goals}) > 1:
        raise UsageError(
            "data.buffer.hindsight needs a Dict observation with the arrays achieved_goal and "
            f"desired_goal, of one shape. It is {space}."
        )
