"""The encoder of aleju/mario-ai."""

import math
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_rl.networks.vision.images import as_images, image_shape, pixel_scale
from lightning_rl.networks.vision.transformer import (
    WHOLE_IMAGE,
    FixedWindow,
    SpatialTransformer,
    convolution,
)
from lightning_rl.settings import checks


class ThreeTowers(nn.Module):
    """Reads a Dict of the last actions, a stack of small frames, and the newest frame.

    The newest frame goes two ways: whole, and through a spatial transformer.

    Args:
        width: Scales the number of channels and units of every layer.
        actions, history, frame: The keys of the three parts.
        transformer: If false, the window never moves: the control for what it adds.
        window: Where the window starts: its scale, x and y, where the frame spans -1 to 1.
        light_stem: The newest frame's first layer strides and is as narrow as the others. The
            published one is four times as wide and pools, which is most of the network's cost.

    Examples:
        >>> encoder = {"class_path": rl.ThreeTowers, "init_args": {"width": 0.25}}
        >>> model = rl.BranchingDQN(encoder=encoder, hidden_sizes=[])
    """

    def __init__(
        self,
        space: gym.Space[Any],
        width: float = 1.0,
        actions: str = "action",
        history: str = "history",
        frame: str = "frame",
        transformer: bool = True,
        window: Sequence[float] = WHOLE_IMAGE,
        light_stem: bool = False,
    ) -> None:
        super().__init__()
        checks.number("width", width, low=0, above=True)
        self._keys = (actions, history, frame)
        if not isinstance(space, gym.spaces.Dict) or set(space) != set(self._keys):
            raise ValueError(f"it needs a Dict with the keys {self._keys}, not {space}")
        past, newest = (image_shape(key, space[key], "auto") for key in (history, frame))
        if past is None or newest is None:
            raise ValueError(f"{history!r} and {frame!r} must be images")
        self._past = (past, pixel_scale(space[history]))
        self._newest = (newest, pixel_scale(space[frame]))

        def size(published: int) -> int:
            return max(1, round(published * width))

        def tower(inputs: int, *layers: tuple[int, int, int]) -> nn.Sequential:
            stack = nn.Sequential()
            for outputs, kernel, stride in layers:
                stack.append(convolution(inputs, size(outputs), kernel, stride))
                inputs = size(outputs)
            return stack

        self.actions = nn.Linear(math.prod(space[actions].shape or ()), size(32))
        self.history = tower(past.channels, (64, 3, 1), (64, 5, 2), (64, 5, 4))
        if checks.flag("light_stem", light_stem):
            self.stem = tower(newest.channels, (64, 5, 2), (64, 3, 1))
            stem = (size(64), math.ceil(newest.height / 2), math.ceil(newest.width / 2))
        else:
            first = tower(newest.channels, (256, 5, 1))
            self.stem = nn.Sequential(first, nn.MaxPool2d(2), tower(size(256), (64, 3, 1)))
            stem = (size(64), newest.height // 2, newest.width // 2)
        self.whole = tower(size(64), (64, 3, 2), (128, 3, 2), (128, 3, 2))
        self.transformer: nn.Module = FixedWindow(window)
        if checks.flag("transformer", transformer):
            self.transformer = SpatialTransformer(stem, size(32), size(128), window)
        self.focused = tower(size(64), (64, 3, 2), (32, 3, 1))

        def area(height: int, width: int, stride: int) -> int:
            return math.ceil(height / stride) * math.ceil(width / stride)

        joined = size(32) + size(64) * area(past.height, past.width, 8)
        joined += size(128) * area(*stem[1:], 8) + size(32) * area(*stem[1:], 2)
        self.join = nn.Linear(joined, size(512))

    def forward(self, obs: dict[str, Tensor]) -> Tensor:
        actions, history, frame = (obs[key] for key in self._keys)
        stem = self.stem(as_images(frame, *self._newest))
        towers = [
            F.leaky_relu(self.actions(actions.flatten(1).float()), 0.2),
            self.history(as_images(history, *self._past)),
            self.whole(stem),
            self.focused(self.transformer(stem)),
        ]
        return F.leaky_relu(self.join(torch.cat([x.flatten(1) for x in towers], dim=1)), 0.2)
