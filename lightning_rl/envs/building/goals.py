"""The rules of a task with goals, by Gymnasium-Robotics' convention."""

import copy
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Tuple

from lightning_rl.core.errors import UsageError, describe
from lightning_rl.core.spaces import Spaces
from lightning_rl.envs.building.make import close_env, make_env
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.reading.batched import all_layers

_KEYS = ("achieved_goal", "desired_goal")
# Of the goals that a rule is tried on. An unbounded space's samples are all near 0.
_SAMPLE_SCALES = (1, 1, 1, 1, 10, 100, 1000)


class GoalRules:
    """Calls `compute_reward` and `compute_terminated` of an environment that is never stepped.

    Attributes:
        stacked_axes: how many leading axes wrappers have added to a goal, to stack past frames.
    """

    def __init__(self, config: EnvConfig, spaces: Spaces) -> None:
        _require_goals(spaces.observation)
        with ExitStack() as opened:
            opened.callback(close_env, env := make_env(config))
            reward, terminated = (
                next((getattr(x, name) for x in all_layers(env) if hasattr(x, name)), None)
                for name in ("compute_reward", "compute_terminated")
            )
        if reward is None:
            raise UsageError(
                f"data.buffer.hindsight needs compute_reward(achieved_goal, desired_goal, info), "
                f"which {config.name} does not have."
            )
        shown = spaces.observation["desired_goal"]  # type: ignore[index]
        self._space = _unstacked(shown, getattr(reward, "__self__", env.unwrapped))
        self.stacked_axes = len(shown.shape) - len(self._space.shape)
        self._reward = _Rule("compute_reward", reward, spaces.objectives)
        self._terminated = terminated and _Rule("compute_terminated", terminated, 1)
        self._is_tried = False

    def rewards(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        self._try_once(achieved[0], desired[0])
        return self._reward(achieved, desired).astype(np.float32)

    def terminations(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray | None:
        if not self._terminated:
            return None
        self._try_once(achieved[0], desired[0])
        return self._terminated(achieved, desired)[:, 0].astype(bool)

    def _try_once(self, achieved: np.ndarray, desired: np.ndarray) -> None:
        """It waits for a real pair, as a rule may make no sense of the space's samples."""
        if self._is_tried:
            return
        real, samples = np.array([desired, achieved]), _samples(self._space)
        if not _depends_on_goal(rewards := self._reward.try_on(real, samples)):
            if len(rewards) == len(real) and np.array_equal(achieved, desired):
                return  # One goal shows nothing.
            raise _ignores_goal("compute_reward")
        if self._terminated:
            ends = self._terminated.try_on(real, samples)
            # One that ignores it may tell of crashes alone, but the real goal is no crash.
            if not _depends_on_goal(ends) and ends[0].all() and not ends.all():
                raise _ignores_goal("compute_terminated")
        self._is_tried = True


class _Rule:
    """A function of goals that takes one pair of them, a batch of pairs, or either."""

    def __init__(self, name: str, function: Callable[..., Any], width: int) -> None:
        self._name, self._function, self._width = name, function, width
        self._answer = self._by_pair

    def __call__(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        """Return [M, width]."""
        try:
            return self._answer(achieved, desired)
        except Exception as error:
            raise UsageError(
                f"data.buffer.hindsight calls {self._name} with two goals and an empty info, on an "
                f"environment that was never reset. That raised {describe(error)}"
            ) from error

    def try_on(self, real: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """Return the answers [achieved, desired, width] for all pairs of these goals.

        From then on it is given batches, if that gave the same answers as each pair alone. The
        shape of its answer cannot tell: a sum over the wrong axis may have the right one.
        """
        with suppress(UsageError), np.errstate(all="ignore"):
            if np.isfinite(answers := self._compare(np.concatenate([real, samples]))).all():
                return answers
        return self._compare(real)

    def _compare(self, goals: np.ndarray) -> np.ndarray:
        achieved, desired = goals[np.indices((len(goals), len(goals))).reshape(2, -1)]
        self._answer = self._by_pair
        answers = self(achieved, desired).astype(np.float64)
        with suppress(Exception):
            if np.allclose(self._as_batch(achieved, desired), answers, rtol=1e-4, atol=1e-6):
                self._answer = self._as_batch
        return answers.reshape(len(goals), len(goals), -1)

    def _as_batch(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        answers = self._function(achieved, desired, np.full(len(achieved), {}))
        return np.reshape(answers, (len(achieved), self._width))

    def _by_pair(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        pairs = list(zip(achieved, desired, strict=True))
        try:
            return np.reshape([self._function(*x, {}) for x in pairs], (len(pairs), self._width))
        except Exception:
            with suppress(Exception):  # It may take nothing but batches.
                return np.concatenate([self._as_batch(x[None], y[None]) for x, y in pairs])
            raise


def _depends_on_goal(answers: np.ndarray) -> bool:
    return bool((answers != answers[:, :1]).any())


def _ignores_goal(name: str) -> UsageError:
    return UsageError(
        f"{name} gives the same answer whichever desired_goal it is given, so "
        "data.buffer.hindsight would learn wrong values. Let it read its argument, and not the "
        "environment's own goal."
    )


def _samples(space: Any) -> np.ndarray:
    (space := copy.deepcopy(space)).seed(0)
    if not (isinstance(space, Box) and space.dtype.kind == "f"):
        return np.array([space.sample() for _ in _SAMPLE_SCALES])
    return np.array([np.clip(x * space.sample(), space.low, space.high) for x in _SAMPLE_SCALES])


def _unstacked(shown: Any, owner: Any) -> Any:
    """Return the space of `owner`'s own goals, if those that are `shown` are stacks of them."""
    names = ("single_observation_space", "observation_space")
    parts = next((getattr(owner, name) for name in names if hasattr(owner, name)), None)
    own: Any = parts.get("desired_goal") if isinstance(parts, Dict) else None
    if own is None or own.shape is None or len(own.shape) >= len(shown.shape):
        return shown
    return own if shown.shape[len(shown.shape) - len(own.shape) :] == own.shape else shown


def _require_goals(space: Any) -> None:
    goals = [space.get(key) if isinstance(space, Dict) else None for key in _KEYS]
    are_arrays = not any(x is None or isinstance(x, Dict | Tuple) for x in goals)
    if not are_arrays or len({getattr(x, "shape", None) for x in goals}) > 1:
        raise UsageError(
            "data.buffer.hindsight needs a Dict observation with the arrays achieved_goal and "
            f"desired_goal, of one shape. It is {space}."
        )
