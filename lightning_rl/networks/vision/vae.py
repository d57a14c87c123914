"""A variational autoencoder of screens (Kingma and Welling, 2014)."""

from itertools import pairwise
from typing import Any

import gymnasium as gym
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_rl.core import nested
from lightning_rl.core.errors import UsageError
from lightning_rl.core.spaces import leaf_spaces
from lightning_rl.networks.mlp import in_float32
from lightning_rl.networks.vision.images import as_images, largest_image, pixel_scale
from lightning_rl.networks.vision.transformer import convolution

_SIDE = 128
_CHANNELS = (1, 8, 16, 32, 64)


class ScreenVAE(nn.Module):
    """Encodes the last channel of an observation's largest image: of a stack, the newest frame."""

    def __init__(self, space: gym.Space[Any], channels: str, hidden: int, latent: int) -> None:
        super().__init__()
        if (found := largest_image(space, channels)) is None:
            raise UsageError(f"model.vae=True, but {space} has no image. Set it to false.")
        self._leaf, self._shape = found
        self._scale = pixel_scale(nested.leaves(leaf_spaces(space))[self._leaf])
        self.encoder = nn.Sequential(
            *(convolution(inputs, outputs, 5, 2) for inputs, outputs in pairwise(_CHANNELS)),
            nn.Flatten(),
            nn.Linear(_CHANNELS[-1] * (_SIDE // 16) ** 2, hidden),
            nn.LeakyReLU(0.2),
        )
        self.code = nn.Linear(hidden, 2 * latent)
        self.decoder = nn.Sequential(nn.Linear(latent, hidden), nn.LeakyReLU(0.2))
        self.pixels = nn.Linear(hidden, (_SIDE // 2) ** 2)

    def screen_of(self, obs: nested.Tree) -> Tensor:
        """Return the screens [B, 1, 128, 128], from 0 to 1."""
        images = as_images(nested.leaves(obs)[self._leaf], self._shape, self._scale)
        return F.interpolate(images[:, -1:].clamp(0, 1), (_SIDE, _SIDE))

    def forward(self, screen: Tensor, noise: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """Return the logits of the rebuilt screens, and the code's mean and log-variance [B, L].

        Without `noise` [B, L], the mean is decoded.
        """
        mean, log_variance = in_float32(self.code, self.encoder(screen)).chunk(2, dim=1)
        code = mean if noise is None else mean + noise * (0.5 * log_variance).exp()
        half = in_float32(self.pixels, self.decoder(code)).reshape(-1, 1, _SIDE // 2, _SIDE // 2)
        return F.interpolate(half, scale_factor=2), mean, log_variance
