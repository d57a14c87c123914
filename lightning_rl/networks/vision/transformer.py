"""A spatial transformer (Jaderberg et al., 2015) that zooms and shifts, but does not rotate."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lightning_rl.core.errors import UsageError
from lightning_rl.networks.mlp import in_float32
from lightning_rl.settings import checks

WHOLE_IMAGE = (1.0, 0.0, 0.0)


def convolution(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Sequential:
    """A padded convolution, batch norm and LeakyReLU. A side of n becomes ceil(n / stride)."""
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.LeakyReLU(0.2, inplace=True),
    )


class Locator(nn.Module):
    """Maps [B, C, H, W] to windows [B, 3]: scale, x and y, where the image spans -1 to 1.

    At first every window is `start`.
    """

    picks_window = True  # So that pictures of the inputs frame it.

    def __init__(
        self, shape: tuple[int, int, int], channels: int, hidden: int, start: Sequence[float]
    ) -> None:
        super().__init__()
        inputs, height, width = shape
        self.layers = nn.Sequential(
            convolution(inputs, channels, 5, 2),
            convolution(channels, channels, 5, 2),
            nn.Flatten(),
            nn.Linear(channels * -(-height // 4) * -(-width // 4), hidden),
            nn.LeakyReLU(0.2),
            nn.Linear(hidden, hidden),
            nn.LeakyReLU(0.2),
            nn.Dropout(0.25),
        )
        self.last = nn.Linear(hidden, 3)
        with torch.no_grad():
            self.last.weight.zero_()
            self.last.bias.copy_(_checked(start))

    def forward(self, x: Tensor) -> Tensor:
        return in_float32(self.last, self.layers(x))


class SpatialTransformer(nn.Module):
    """Maps [B, C, H, W] to the window of it that its locator picks, at the same size.

    Args:
        window: Where it starts: its scale, x and y, where the image spans -1 to 1.

    Examples:
        >>> windows = rl.SpatialTransformer((3, 32, 32))(torch.rand(2, 3, 32, 32))
    """

    def __init__(
        self,
        shape: tuple[int, int, int],
        channels: int = 32,
        hidden: int = 128,
        window: Sequence[float] = WHOLE_IMAGE,
    ) -> None:
        super().__init__()
        self.locator = Locator(shape, channels, hidden, window)

    def forward(self, x: Tensor) -> Tensor:
        return sample_window(x, self.locator(x))


class FixedWindow(nn.Module):
    """Maps [B, C, H, W] to the same window of each image, at the same size."""

    window: Tensor

    def __init__(self, window: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("window", _checked(window), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return sample_window(x, self.window.expand(len(x), 3))


def _checked(window: Sequence[float]) -> Tensor:
    if not isinstance(window, list | tuple) or len(window) != len(WHOLE_IMAGE):
        raise UsageError(f"window={window!r} is not allowed. Give [scale, x, y].")
    scale = checks.number("the window's scale", window[0], low=0, above=True)
    centre = [checks.number("the window's x or y", x, low=-1, high=1) for x in window[1:]]
    return torch.tensor([scale, *centre])


def sample_window(x: Tensor, window: Tensor) -> Tensor:
    """Read `window` [B, 3] of `x` [B, C, H, W] bilinearly, with zeros outside the image.

    Without rotation that is one product for the rows and one for the columns. Unlike
    `grid_sample`, products have the same gradient every time on a GPU too.
    """
    scale, shift_x, shift_y = window.unbind(dim=1)
    rows, columns = _weights(x.shape[2], scale, shift_y), _weights(x.shape[3], scale, shift_x)
    pixels = x.movedim(1, 3)  # The channels stay innermost, where convolutions have them.
    pixels = (rows @ pixels.flatten(2)).view_as(pixels)
    return (columns[:, None] @ pixels).movedim(3, 1)


def _weights(size: int, scale: Tensor, shift: Tensor) -> Tensor:
    """Return [B, size, size]: how much of each input pixel each output pixel takes."""
    pixels, middle = torch.arange(size, device=scale.device), (size - 1) / 2
    position = (scale[:, None] * (pixels - middle) + middle * (1 + shift[:, None]))[:, :, None]
    below = position.detach().floor()
    beyond = position - below
    return (1 - beyond) * (pixels == below) + beyond * (pixels == below + 1)
