"""Observations that hold the recent past.

`history_steps` is how many earlier steps show in an observation. A step whose `info` has one of the
flags `refill_on`, such as the end of a round, starts the past afresh as a reset does.
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, MultiBinary

from lightning_rl.core.actions import discrete_counts
from lightning_rl.envs.wrappers.base import (
    Env,
    Info,
    PartWrapper,
    ResetResult,
    StepResult,
    Wrapper,
    dict_parts,
    first_action,
    is_flagged,
)
from lightning_rl.envs.wrappers.dicts import one_hot_encoder
from lightning_rl.settings import checks

_PADDINGS = ("first", "zeros")


class FrameStack(PartWrapper):
    """Stacks `depth` frames along a new first axis, oldest first.

    Args:
        dilation: Steps between the frames of a stack.
        padding: What stands for the time before a start: its "first" frame, or "zeros".

    Examples:
        >>> env = rl.FrameStack(gym.make("CartPole-v1"), depth=4)
    """

    def __init__(
        self,
        env: Env,
        depth: int = 4,
        dilation: int = 1,
        padding: str = "first",
        refill_on: Sequence[str] = (),
        key: str | None = None,
    ) -> None:
        super().__init__(env, key)
        depth = checks.count("depth", depth)
        self._dilation = checks.count("dilation", dilation)
        self._blank = checks.choice("padding", padding, _PADDINGS) == "zeros"
        self._refill_on = checks.names("refill_on", refill_on)
        self.history_steps = (depth - 1) * self._dilation
        self._frames: deque[np.ndarray] = deque(maxlen=self.history_steps + 1)
        given: Any = self.given_space
        low, high = (np.stack([bound] * depth) for bound in (given.low, given.high))
        if self._blank:
            low, high = np.minimum(low, np.zeros_like(low)), np.maximum(high, np.zeros_like(high))
        self.offer(Box(low, high, dtype=given.dtype))

    def begin(self, array: Any, info: Info) -> Any:
        self._frames.extend(
            [np.zeros_like(array) if self._blank else np.array(array)] * self.history_steps
        )
        return self._push(array)

    def change(self, array: Any, info: Info) -> Any:
        return self.begin(array, info) if is_flagged(info, self._refill_on) else self._push(array)

    def _push(self, array: Any) -> np.ndarray:
        self._frames.append(np.array(array))  # The environment may reuse its own.
        return np.array(list(self._frames)[:: self._dilation])


class FrameDifference(PartWrapper):
    """Shows each frame minus the one before, and no change at a start.

    A uint8 frame stays one byte a pixel, as 128 + difference // 2. Any other becomes float32.

    Examples:
        >>> env = rl.FrameDifference(gym.make("CartPole-v1"))
    """

    history_steps = 1

    def __init__(self, env: Env, refill_on: Sequence[str] = (), key: str | None = None) -> None:
        super().__init__(env, key)
        self._refill_on = checks.names("refill_on", refill_on)
        given = self.given_space
        self._is_bytes = given.dtype == np.uint8
        if self._is_bytes:
            self.offer(Box(0, 255, given.shape, np.uint8))
        else:
            span = given.high.astype(np.float32) - given.low.astype(np.float32)
            self.offer(Box(-span, span))

    def begin(self, array: Any, info: Info) -> Any:
        self._previous = self._signed(array)
        return self.change(array, {})

    def change(self, array: Any, info: Info) -> Any:
        frame = self._signed(array)
        difference = frame - (frame if is_flagged(info, self._refill_on) else self._previous)
        self._previous = frame
        return (difference // 2 + 128).astype(np.uint8) if self._is_bytes else difference

    def _signed(self, array: Any) -> np.ndarray:
        return np.array(array, np.int16 if self._is_bytes else np.float32)


class ActionStack(Wrapper):
    """Adds the last `depth` actions to a Dict observation under `key`, oldest first.

    Discrete actions are one-hot, as [depth, C]. An observation that is no Dict goes under
    `observation_key`.

    Args:
        padding: What stands for the time before a start: the "first" actions, or "zeros".

    Examples:
        >>> env = rl.ActionStack(gym.make("CartPole-v1"), depth=2)
    """

    def __init__(
        self,
        env: Env,
        depth: int = 8,
        padding: str = "first",
        refill_on: Sequence[str] = (),
        key: str = "action",
        observation_key: str = "frame",
    ) -> None:
        super().__init__(env)
        self.history_steps = depth = checks.count("depth", depth)
        self._refill_on, self._key = checks.names("refill_on", refill_on), key
        is_dict = isinstance(env.observation_space, Dict)
        self._observation_key = None if is_dict else observation_key
        parts = dict_parts(env) if is_dict else {observation_key: env.observation_space}
        if key in parts:
            raise ValueError(f"the observation already has {key!r}. Choose another key")
        space = env.action_space
        self._encode: Callable[[Any], np.ndarray]
        if isinstance(space, Box):
            self._encode = lambda action: np.ravel(action).astype(np.float32)
            low, high = (np.tile(self._encode(x), (depth, 1)) for x in (space.low, space.high))
            parts[key] = Box(np.minimum(low, 0), np.maximum(high, 0))
        else:
            self._encode = one_hot_encoder(space)
            parts[key] = MultiBinary([depth, sum(discrete_counts(space))])
        self.observation_space = Dict(parts)
        is_blank = checks.choice("padding", padding, _PADDINGS) == "zeros"
        idle = self._encode(first_action(env))
        self._start = np.tile(np.zeros_like(idle) if is_blank else idle, (depth, 1))

    def reset(self, **kwargs: Any) -> ResetResult:
        obs, info = self.env.reset(**kwargs)
        self._actions = self._start
        return self._with_actions(obs), info

    def step(self, action: Any) -> StepResult:
        latest = np.vstack((self._actions[1:], self._encode(action)))
        obs, reward, terminated, truncated, info = self.env.step(action)
        self._actions = self._start if is_flagged(info, self._refill_on) else latest
        return self._with_actions(obs), reward, terminated, truncated, info

    def _with_actions(self, obs: Any) -> dict[str, Any]:
        parts = obs if self._observation_key is None else {self._observation_key: obs}
        return {**parts, self._key: self._actions.copy()}
