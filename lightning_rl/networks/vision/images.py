"""Telling images from other arrays, and encoding them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
import torch
from gymnasium.spaces import Box, MultiBinary
from torch import Tensor, nn

from lightning_rl.core import nested
from lightning_rl.core.errors import UsageError
from lightning_rl.core.spaces import leaf_spaces
from lightning_rl.settings import checks
from lightning_rl.system.transfers import is_on_host

CHANNEL_ORDERS = ("auto", "first", "last", "none")
_SMALLEST_SIDE = 5
_SMALLEST_NATURE_SIDE = 36
_MOST_LOOPED_CHANNELS = 8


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


def largest_image(space: Any, order: str) -> tuple[int, ImageShape] | None:
    """Return the image with the most pixels a frame: its place among the leaves, and its shape."""
    leaves = nested.named_leaves(leaf_spaces(space), "observation")
    shapes = enumerate(image_shape(name, leaf, order) for name, leaf in leaves)
    images = [(position, shape) for position, shape in shapes if shape is not None]
    return max(images, key=lambda image: image[1].height * image[1].width, default=None)


def pixel_scale(space: Any) -> float:
    """Return what brings bytes to the range from 0 to 1. Other values are left as they are."""
    is_bytes = isinstance(space, Box) and space.dtype == np.uint8
    return 1 / max(int(space.high.max()), 1) if is_bytes else 1.0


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


@dataclass(frozen=True)
class ImagePlan:
    """The layers that read an image.

    Attributes:
        convolutions: each one's channels, kernel and stride, or None to choose by the image's size.
        features: the width of a fully connected layer after them, if any.
        normalize: whether pixels are standardised before them, or "auto" to scale odd ranges.
        layer_norm: whether each layer is normalised before its ReLU.
    """

    convolutions: Sequence[Sequence[int]] | None = None
    features: int | None = None
    normalize: bool | str = False
    layer_norm: bool = False

    def __post_init__(self) -> None:
        for layer in self.convolutions or ():
            if not isinstance(layer, Sequence) or len(layer) != 3:
                raise UsageError(
                    f"model.convolutions holds {layer!r}. Give each layer as [channels, kernel, "
                    "stride], as in [[32, 8, 4], [64, 4, 2]]."
                )
            for size in layer:
                checks.count("model.convolutions", size)
        if self.features is not None:
            checks.count("model.image_features", self.features)
        checks.flag_or_auto("model.normalize_images", self.normalize)

    def convolutions_for(self, shape: ImageShape) -> Sequence[Sequence[int]]:
        """Those of Mnih et al. (2015), or for tiny grids that of Young and Tian (2019)."""
        if self.convolutions is not None:
            return self.convolutions
        if min(shape.height, shape.width) >= _SMALLEST_NATURE_SIDE:
            return [(32, 8, 4), (64, 4, 2), (64, 3, 1)]
        return [(16, 3, 1 if max(shape.height, shape.width) <= 16 else 2)]


def as_images(x: Tensor, shape: ImageShape, scale: float) -> Tensor:
    """Turn images in the environment's order and dtype into floats [B, C, H, W]."""
    x = x.movedim(-1, -3) if shape.channels_last else x
    x = x.reshape(-1, shape.channels, shape.height, shape.width)
    # Convolutions are fastest with the channels innermost, and torch is slow to put a few there.
    are_few = 1 < shape.channels <= _MOST_LOOPED_CHANNELS and not shape.channels_last
    if are_few and x.dtype == torch.uint8 and is_on_host(x):
        images = torch.empty_like(x, dtype=torch.float32, memory_format=torch.channels_last)
        planes, pixels = x.flatten(2).numpy(), images.permute(0, 2, 3, 1).flatten(1).numpy()
        _interleave(planes, pixels, tuple(range(shape.channels)), np.float32(scale))
        return images
    x = x.to(torch.float32, memory_format=torch.channels_last, copy=scale != 1)
    return x if scale == 1 else x.mul_(scale)


@numba.njit(cache=True)
def _interleave(
    planes: np.ndarray, pixels: np.ndarray, channels: tuple[int, ...], scale: np.float32
) -> None:
    """Scale `planes` [B, C, P] into `pixels` [B, P * C].

    A tuple's length is a constant to numba, which can then vectorise the loop.
    """
    count = len(channels)
    for row in range(len(planes)):
        source, target = planes[row], pixels[row]
        for pixel in range(source.shape[1]):
            for channel in range(count):
                target[pixel * count + channel] = np.float32(source[channel, pixel]) * scale


class ChannelNorm(nn.LayerNorm):
    """Normalises each pixel of [B, C, H, W] over its channels."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class ImageEncoder(nn.Module):
    """Unpadded convolutions with ReLU."""

    def __init__(self, shape: ImageShape, scale: float, plan: ImagePlan | None = None) -> None:
        super().__init__()
        self.shape = shape
        self.scale = scale
        plan = plan or ImagePlan()
        self.layers = nn.Sequential()
        inputs, sides = shape.channels, [shape.height, shape.width]
        for outputs, kernel, stride in (map(int, x) for x in plan.convolutions_for(shape)):
            if kernel > min(sides):
                raise UsageError(
                    f"model.convolutions={plan.convolutions} leave nothing of a {shape.height}x"
                    f"{shape.width} image. Use smaller kernels or strides, or fewer layers."
                )
            self.layers.append(nn.Conv2d(inputs, outputs, kernel, stride))
            self.layers.extend([ChannelNorm(outputs, 1e-6)] if plan.layer_norm else [])
            self.layers.append(nn.ReLU(inplace=not plan.layer_norm))
            inputs, sides = outputs, [(side - kernel) // stride + 1 for side in sides]
        self.layers.append(nn.Flatten())
        if plan.features is not None:
            self.layers.append(nn.Linear(inputs * math.prod(sides), int(plan.features)))
            self.layers.extend([nn.LayerNorm(int(plan.features), 1e-6)] if plan.layer_norm else [])
            self.layers.append(nn.ReLU())

    def forward(self, x: Tensor) -> Tensor:
        """Map images in the environment's order and dtype to [B, features]."""
        features: Tensor = self.layers(as_images(x, self.shape, self.scale))
        return features
