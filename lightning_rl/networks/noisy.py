"""Layers with learned, factorised Gaussian noise on their weights (Fortunato et al., 2018)."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from lightning_rl.networks.lookup import is_index, linear
from lightning_rl.networks.loops import SPIKE_INPUTS
from lightning_rl.networks.mlp import in_float32, standardized
from lightning_rl.networks.spikes import with_spike_inputs


def draw_noise(rng: np.random.Generator, rows: int, size: int) -> np.ndarray:
    """Return factors [rows, size] for noisy layers: the signed roots of normal numbers."""
    normal = rng.standard_normal((rows, size), np.float32)
    factors: np.ndarray = np.copysign(np.sqrt(np.abs(normal)), normal)
    return factors


class NoisyLinear(nn.Linear):
    """The noise is an input, so that the caller's generator decides it, and none is the mean."""

    def __init__(self, inputs: int, outputs: int, sigma: float) -> None:
        super().__init__(inputs, outputs)
        self.weight_sigma = nn.Parameter(torch.full_like(self.weight, sigma / inputs**0.5))
        self.bias_sigma = nn.Parameter(torch.full_like(self.bias, sigma / inputs**0.5))
        self.noise_size = inputs + outputs

    def forward(self, x: Tensor, noise: Tensor | None = None) -> Tensor:
        """Map [B, inputs] to [B, outputs], under `noise` [1 or B, noise_size]."""
        mean = linear(x, self.weight, self.bias)
        if noise is None:
            return mean
        # The same as adding sigma * outer(out, in) to the weights, without making that matrix.
        noise_in, noise_out = noise.split([self.in_features, self.out_features], dim=1)
        if is_index(x):
            factor = noise_in.expand(len(x), -1).gather(1, x[:, None])
            spread = factor * linear(x, self.weight_sigma, None) + self.bias_sigma
        else:
            spread = linear(x * noise_in, self.weight_sigma, self.bias_sigma)
        return mean.addcmul(noise_out, spread)


class NoisyMLP(nn.Module):
    """An `MLP` of noisy layers, whose noise starts at the scale `sigma`."""

    def __init__(
        self,
        inputs: int,
        hidden_sizes: Sequence[int],
        outputs: int,
        sigma: float,
        *,
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        self._layer_norm = layer_norm and bool(hidden_sizes)
        inputs += self._layer_norm * SPIKE_INPUTS
        layers = [NoisyLinear(*pair, sigma) for pair in pairwise([inputs, *hidden_sizes, outputs])]
        self.layers = nn.ModuleList(layers)
        self._sizes = [layer.noise_size for layer in layers]
        self.noise_size = sum(self._sizes)

    def forward(self, x: Tensor, noise: Tensor | None = None) -> Tensor:
        parts = [None] * len(self._sizes) if noise is None else noise.split(self._sizes, dim=1)
        x = with_spike_inputs(x) if self._layer_norm else x
        *hidden, last = self.layers
        for layer, part in zip(hidden, parts, strict=False):
            x = layer(x, part)
            x = torch.relu(standardized(x) if self._layer_norm else x)
        return in_float32(last, x, parts[-1])
