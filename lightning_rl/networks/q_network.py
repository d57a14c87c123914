"""Action values from observations."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lightning_rl.core.nested import Tree
from lightning_rl.networks.encoders import Encoder
from lightning_rl.networks.loops import best_output
from lightning_rl.networks.mlp import MLP
from lightning_rl.networks.noisy import NoisyMLP


def dueling_sum(outputs: Tensor, dim: int) -> Tensor:
    """Return V + A - mean(A), where along `dim` V comes first and then each action's A."""
    value, advantage = outputs.split_with_sizes([1, outputs.shape[dim] - 1], dim)
    return value + advantage - advantage.mean(dim=dim, keepdim=True)


class QNetwork(nn.Module):
    """Maps observations to values [B, actions].

    Args:
        dueling: Q = V + A - mean(A), with the mean over a state's actions (Wang et al., 2016).
        separate_streams: V has hidden layers of its own, where otherwise it shares those of A.
        noisy_sigma: If set, the layers after the encoder are noisy, at first on this scale.
        support: If set, each action has a distribution over these returns [Z], and Q is its mean.
        quantiles: If set, each action instead has this many quantiles of its return.
        own_mean: With either, Q is one more output, and not the distribution's mean.
        layer_norm: Each hidden layer is standardised before its ReLU.
    """

    support: Tensor | None

    def __init__(
        self,
        encoder: Encoder,
        hidden_sizes: Sequence[int],
        actions: int,
        *,
        dueling: bool,
        separate_streams: bool = False,
        noisy_sigma: float | None = None,
        support: Tensor | None = None,
        quantiles: int | None = None,
        own_mean: bool = False,
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.dueling = dueling
        self.register_buffer("support", support, persistent=False)
        self._has_quantiles, self._own_mean = quantiles is not None, own_mean
        self._atoms = own_mean + ((quantiles or 1) if support is None else len(support))

        def stream(rows: int) -> Any:
            sizes = (encoder.features, hidden_sizes, rows * self._atoms)
            if noisy_sigma is None:
                return MLP(*sizes, layer_norm=layer_norm)
            return NoisyMLP(*sizes, noisy_sigma, layer_norm=layer_norm)

        is_split = dueling and separate_streams
        self.value_head = stream(1) if is_split else None
        self.head = stream(actions + (dueling and not is_split))
        self._streams: list[Any] = [self.value_head, self.head] if is_split else [self.head]
        self._noise_sizes = [getattr(stream, "noise_size", 0) for stream in self._streams]
        self.noise_size = sum(self._noise_sizes)
        self._layer_norm = layer_norm
        is_plain = self._atoms == 1 and noisy_sigma is None and not is_split
        self._quick_features = encoder.forward_arrays
        self._quick = self.head.forward_arrays if encoder.has_arrays and is_plain else None

    def forward(self, obs: Tree, noise: Tensor | None = None) -> Tensor:
        """`noise` [1 or B, noise_size] is for noisy layers, which without it use their means."""
        if self._own_mean:
            return self._combined(self._outputs(obs, noise)[:, self._atoms - 1 :: self._atoms])
        if self.support is not None:
            return self.mean_of(self.log_probabilities(obs, noise).exp())
        if self._has_quantiles:
            return self.by_atom(obs, noise).mean(dim=2)
        return self._combined(self._outputs(obs, noise))

    def by_atom(self, obs: Tree, noise: Tensor | None = None) -> Tensor:
        """Return each action's quantiles, or its logits over the support: [B, actions, Z].

        With `own_mean`, Q follows them.
        """
        return self._combined(self._outputs(obs, noise).unflatten(1, (-1, self._atoms)))

    def log_probabilities(self, obs: Tree, noise: Tensor | None = None) -> Tensor:
        """Return each action's distribution [B, actions, Z] over the support."""
        return self.by_atom(obs, noise).log_softmax(dim=2)

    def mean_of(self, probabilities: Tensor) -> Tensor:
        """Return the means [...] of distributions [..., Z]."""
        assert self.support is not None
        return (probabilities * self.support).sum(dim=-1)

    def preferences(self, obs: Tree) -> np.ndarray | None:
        """`forward` for arrays, if there is a quick way. With `dueling`, only the order is Q's."""
        if self._quick is None or (features := self._quick_features(obs)) is None:
            return None
        outputs: np.ndarray | None = self._quick(features)
        return outputs[:, 1:] if self.dueling and outputs is not None else outputs

    def chooser(self) -> Callable[[np.ndarray], int] | None:
        """Return one compiled call from a lone array of floats to its best action, if one does."""
        if self._quick is None or (layers := self.head.as_arrays(1)) is None:
            return None
        if (moments := self.encoder.for_loops()) is None and not self.encoder.only_flattens:
            return None
        return partial(best_output, moments, layers, self._layer_norm, int(self.dueling))

    def _outputs(self, obs: Tree, noise: Tensor | None) -> Tensor:
        features = self.encoder.for_layers(obs)
        if noise is None:
            outputs = [stream.forward(features) for stream in self._streams]
        else:
            pairs = zip(self._streams, noise.split(self._noise_sizes, dim=1), strict=True)
            outputs = [stream(features, part) for stream, part in pairs]
        return torch.cat(outputs, dim=1) if len(outputs) > 1 else outputs[0]

    def _combined(self, outputs: Tensor) -> Tensor:
        return dueling_sum(outputs, dim=1) if self.dueling else outputs


class BranchingQNetwork(nn.Module):
    """Maps observations to the values [B, sum(counts)] of each branch's actions.

    With `dueling`, the branches share a V, and each has its own mean advantage taken off.
    """

    def __init__(
        self,
        encoder: Encoder,
        hidden_sizes: Sequence[int],
        counts: Sequence[int],
        *,
        dueling: bool,
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = MLP(
            encoder.features, hidden_sizes, sum(counts) + dueling, layer_norm=layer_norm
        )
        self.dueling = dueling
        self._counts = list(counts)

    def forward(self, obs: Tree) -> Tensor:
        return self.from_features(self.encoder.for_layers(obs))

    def from_features(self, features: Tensor) -> Tensor:
        outputs = self.head.forward(features)
        if not self.dueling:
            return outputs
        value, *advantages = torch.split(outputs, [1, *self._counts], dim=1)
        return value + torch.cat([x - x.mean(dim=1, keepdim=True) for x in advantages], dim=1)
