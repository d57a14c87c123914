"""The residual image encoder of IMPALA."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
from torch import Tensor, nn
from torch.nn.utils import parametrizations

from lightning_rl.networks.vision.images import as_images, image_shape, pixel_scale
from lightning_rl.settings import checks

_LARGEST_SIDE = 6


class Impala(nn.Module):
    """Stages of a convolution, a max-pool and two residual blocks (Espeholt et al., 2018).

    The defaults are those of Beyond The Rainbow (Clark et al., 2025), which also pools the result
    down to at most 6x6. On Atari that is about 50 times the Nature CNN's arithmetic.

    Args:
        widths: The channels of each stage.
        spectral_norm: Keep each residual convolution from stretching its input.
        channels: Where the image has its channels: "auto", "first" or "last".

    Examples:
        >>> model = rl.DQN(encoder={"class_path": rl.Impala, "init_args": {"widths": [16, 32]}})
    """

    def __init__(
        self,
        space: gym.Space[Any],
        widths: Sequence[int] = (32, 64, 64),
        spectral_norm: bool = True,
        channels: str = "auto",
    ) -> None:
        super().__init__()
        checks.choice("channels", channels, ("auto", "first", "last"))
        shape = image_shape("observation", space, channels)
        if shape is None:
            raise ValueError(f"it needs an observation that is one image, not {space}")
        self._image = (shape, pixel_scale(space))
        self.layers = nn.Sequential()
        inputs, side = shape.channels, max(shape.height, shape.width)
        for width in checks.counts("widths", widths):
            self.layers.extend([nn.Conv2d(inputs, width, 3, padding=1), nn.MaxPool2d(3, 2, 1)])
            self.layers.extend([_Residual(width, spectral_norm) for _ in range(2)])
            inputs, side = width, (side + 1) // 2
        while side > _LARGEST_SIDE:
            self.layers.append(nn.MaxPool2d(3, 2, 1))
            side = (side + 1) // 2
        self.layers.extend([nn.ReLU(), nn.Flatten()])

    def forward(self, obs: Tensor) -> Tensor:
        features: Tensor = self.layers(as_images(obs, *self._image))
        return features


class _Residual(nn.Sequential):
    def __init__(self, width: int, spectral_norm: bool) -> None:
        super().__init__()
        for _ in range(2):
            layer = nn.Conv2d(width, width, 3, padding=1)
            self.append(nn.ReLU())
            self.append(parametrizations.spectral_norm(layer) if spectral_norm else layer)

    def forward(self, input: Tensor) -> Tensor:
        change: Tensor = super().forward(input)
        return input + change
