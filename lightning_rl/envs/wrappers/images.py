"""Changes to single images of [H, W] or [H, W, C]. Each takes a `key` for a Dict observation."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from gymnasium.spaces import Box

from lightning_rl.envs.wrappers.base import Env, Info, PartWrapper
from lightning_rl.settings import checks

_INTERPOLATIONS = {
    "area": cv2.INTER_AREA,
    "linear": cv2.INTER_LINEAR,
    "cubic": cv2.INTER_CUBIC,
    "nearest": cv2.INTER_NEAREST,
}
_MOST_CHANNELS = 32

# On frames this small, OpenCV's threads only take cores from torch and from other workers.
cv2.setNumThreads(1)


class _ImageWrapper(PartWrapper):
    def __init__(self, env: Env, key: str | None) -> None:
        super().__init__(env, key)
        shape = self.given_space.shape
        if len(shape) < 2 or len(shape) > 3 or max(shape[2:], default=1) > _MOST_CHANNELS:
            raise ValueError(
                f"it needs an image of [H, W] or [H, W, C], not {shape}. Put it before any stack"
            )

    def offer_shape(self, *shape: int) -> None:
        given: Any = self.given_space
        self.offer(Box(given.low.min(), given.high.max(), shape, given.dtype))

    def require_opencv_dtype(self) -> None:
        if self.given_space.dtype not in (np.uint8, np.uint16, np.float32):
            raise ValueError(f"it needs uint8, uint16 or float32, not {self.given_space.dtype}")


class Crop(_ImageWrapper):
    """Drops this many pixels from each edge.

    Examples:
        >>> import ale_py
        >>> env = gym.make("ALE/Pong-v5")
        >>> env = rl.Crop(env, top=34, bottom=16)
    """

    def __init__(
        self,
        env: Env,
        top: int = 0,
        bottom: int = 0,
        left: int = 0,
        right: int = 0,
        key: str | None = None,
    ) -> None:
        super().__init__(env, key)
        edges = {"top": top, "bottom": bottom, "left": left, "right": right}
        top, bottom, left, right = (checks.count(name, x, low=0) for name, x in edges.items())
        height, width, *channels = self.given_space.shape
        if top + bottom >= height or left + right >= width:
            raise ValueError(f"that leaves nothing of a {height}x{width} image")
        self._window = (slice(top, height - bottom), slice(left, width - right))
        self.offer_shape(height - top - bottom, width - left - right, *channels)

    def change(self, array: Any, info: Info) -> Any:
        return array[self._window]


class Grey(_ImageWrapper):
    """Turns [H, W, 3] into [H, W]. `weights` of red, green and blue replace those of BT.601.

    Examples:
        >>> import ale_py
        >>> env = gym.make("ALE/Pong-v5")
        >>> env = rl.Grey(env)
    """

    def __init__(
        self, env: Env, weights: Sequence[float] | None = None, key: str | None = None
    ) -> None:
        super().__init__(env, key)
        self.require_opencv_dtype()
        if self.given_space.shape[2:] != (3,):
            raise ValueError(f"it needs an RGB image of [H, W, 3], not {self.given_space.shape}")
        if weights is not None and len(weights) != 3:
            raise ValueError("weights must be three numbers, for red, green and blue")
        self._weights = weights and np.array([[checks.number("weights", x) for x in weights]])
        self.offer_shape(*self.given_space.shape[:2])

    def change(self, array: Any, info: Info) -> Any:
        if self._weights is None:
            return cv2.cvtColor(array, cv2.COLOR_RGB2GRAY)
        return cv2.transform(array, np.asarray(self._weights))


class Resize(_ImageWrapper):
    """Scales to `size`, a side or [height, width], by "area", "linear", "cubic" or "nearest".

    Examples:
        >>> import ale_py
        >>> env = gym.make("ALE/Pong-v5")
        >>> env = rl.Resize(env, size=84)
    """

    def __init__(
        self,
        env: Env,
        size: int | Sequence[int] = 84,
        interpolation: str = "area",
        key: str | None = None,
    ) -> None:
        super().__init__(env, key)
        self.require_opencv_dtype()
        self._shape = (*height_and_width(size), *self.given_space.shape[2:])
        self._how = _INTERPOLATIONS[checks.choice("interpolation", interpolation, _INTERPOLATIONS)]
        self.offer_shape(*self._shape)

    def change(self, array: Any, info: Info) -> Any:
        height, width, *_ = self._shape
        return cv2.resize(array, (width, height), interpolation=self._how).reshape(self._shape)


def height_and_width(size: int | Sequence[int]) -> tuple[int, int]:
    sides = size if isinstance(size, Sequence) else (size, size)
    if len(sides) != 2:
        raise ValueError(f"size={size!r} must be one side, or [height, width]")
    return checks.count("size", sides[0]), checks.count("size", sides[1])
