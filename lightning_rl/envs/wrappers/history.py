"""Observations that hold the recent past.

`history` is how many earlier steps show in an observation. A step whose `info` has one of the
flags `refill_on`, such as the end of a round, starts the past afresh as a reset does.
"""

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from lightning_rl import checks
from lightning_rl.envs.wrappers.base import Env, Info, PartWrapper, is_flagged


class FrameStack(PartWrapper):
    """Stacks `depth` frames along a new first axis, oldest first.

    Args:
        dilation: Steps between the frames of a stack.
        padding: What stands for the time before a start: its "first" frame, or "zeros".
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
        self._blank = checks.choice("padding", padding, ("first", "zeros")) == "zeros"
        self._refill_on = checks.names("refill_on", refill_on)
        self.history = (depth - 1) * self._dilation
        self._frames: deque[np.ndarray] = deque(maxlen=self.history + 1)
        given: Any = self.given_space
        low, high = (np.stack([bound] * depth) for bound in (given.low, given.high))
        if self._blank:
            low, high = np.minimum(low, np.zeros_like(low)), np.maximum(high, np.zeros_like(high))
        self.offer(Box(low, high, dtype=given.dtype))

    def begin(self, array: Any, info: Info) -> Any:
        self._frames.extend(
            [np.zeros_like(array) if self._blank else np.array(array)] * self.history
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
    """

    history = 1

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
