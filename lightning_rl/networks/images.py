"""Telling images from other arrays, and encoding them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box, MultiBinary
from torch import Tensor, nn

from lightning_rl.errors import UsageError

CHANNEL_ORDERS = ("auto", "first", "last", "none")
_SMALLEST_SIDE = 5
_SMALLEST_NATURE_SIDE = 36


@dataclass(frozen=True)
class ImageShape:
    channels: int
    height: int
    width: int
    channels_last: bool


def image_shape(name: str, space: Any, order: str) -> ImageShape | None:
    """Return how `space` is an image, or None if it should be read as a flat vector.

    An image is [C, H, W] or [H, W, C], a stack of those, or a large uint8 [H, W].
    """
    shape = space.shape
    if order == "none" or not isinstance(space, Box | MultiBinary):
        return None
    if len(shape) == 2 and space.dtype == np.uint8 and min(shape) >= _SMALLEST_NATURE_SIDE:
        return ImageShape(1, shape[0], shape[1], channels_last=False)
    if len(shape) not in (3, 4) or sorted(shape[-3:])[1] < _SMALLEST_SIDE:
        return None
    first, middle, last = shape[-3:]
    stack = math.prod(shape[:-3])
    if (_guess_order(name, shape) if order == "auto" else order) == "last":
        found = ImageShape(stack * last, first, middle, channels_last=True)
    else:
        found = ImageShape(stack * first, middle, last, channels_last=False)
    return found if min(found.height, found.width) >= _SMALLEST_SIDE else None


def _guess_order(name: str, shape: tuple[int, ...]) -> str:
    """Two equal sides are the height and width; otherwise the channels are the short end."""
    first, middle, last = shape[-3:]
    if first == middle != last or (middle != last and last < min(first, middle)):
        return "last"
    if middle == last != first or first < min(middle, last):
        return "first"
    raise UsageError(
        f"{name} has shape {shape}, whose channels could be first or last. Set model.channels to "
        "first or last, or to none to read it as a flat vector."
    )


class ImageEncoder(nn.Module):
    """The convolutions of Mnih et al. (2015), or for tiny grids those of Young and Tian (2019)."""

    def __init__(self, shape: ImageShape, scale: float) -> None:
        super().__init__()
        self.shape = shape
        self.scale = scale
        if min(shape.height, shape.width) >= _SMALLEST_NATURE_SIDE:
            plan = [(32, 8, 4), (64, 4, 2), (64, 3, 1)]
        else:
            plan = [(16, 3, 1 if max(shape.height, shape.width) <= 16 else 2)]
        self.layers = nn.Sequential()
        inputs = shape.channels
        for outputs, kernel, stride in plan:
            self.layers.extend([nn.Conv2d(inputs, outputs, kernel, stride), nn.ReLU()])
            inputs = outputs

    def forward(self, x: Tensor) -> Tensor:
        """Map images in the environment's order and dtype to [B, features]."""
        shape = self.shape
        x = x.movedim(-1, -3) if shape.channels_last else x
        x = x.reshape(-1, shape.channels, shape.height, shape.width).float() * self.scale
        features: Tensor = self.layers(x)
        return features.flatten(1)
