"""K networks of one shape and with weights of their own, run as one."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from lightning_rl.core.nested import Tree, map_leaves
from lightning_rl.networks.encoders import Encoder
from lightning_rl.networks.lookup import batched_linear
from lightning_rl.networks.loops import SPIKE_INPUTS
from lightning_rl.networks.mlp import in_float32, standardized
from lightning_rl.networks.q_network import dueling_sum
from lightning_rl.networks.spikes import with_spike_inputs
from lightning_rl.system import torch_private


class BatchedMLP(nn.Module):
    """Maps [K, B, inputs] to float32 [K, B, outputs]. Each member starts as `nn.Linear` does."""

    def __init__(
        self,
        members: int,
        inputs: int,
        hidden_sizes: Sequence[int],
        outputs: int,
        *,
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        self._layer_norm = layer_norm and bool(hidden_sizes)
        inputs += self._layer_norm * SPIKE_INPUTS

        def uniform(fan_in: int, *shape: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(members, *shape).uniform_(-1, 1) * fan_in**-0.5)

        sizes = list(pairwise([inputs, *hidden_sizes, outputs]))
        self.weights = nn.ParameterList(uniform(i, i, o) for i, o in sizes)
        self.biases = nn.ParameterList(uniform(i, 1, o) for i, o in sizes)
        # Walking a `ParameterList` takes longer than a small layer's arithmetic.
        self._lists = tuple(map(torch_private.live_parameters, (self.weights, self.biases)))

    def forward(self, x: Tensor, further: Tensor | None = None) -> Tensor:
        """One-hot inputs may be indices [K, B], with the `further` inputs [K, B, rest] apart."""
        layers: list[Any] = list(zip(*(part.values() for part in self._lists), strict=True))
        if further is not None:
            weight, bias = layers[0]
            rest = in_float32(batched_linear, further, weight[:, -further.shape[2] :], bias)
            layers[0] = (weight, rest)
        x = with_spike_inputs(x) if self._layer_norm else x
        *hidden, last = layers
        for weight, bias in hidden:
            x = batched_linear(x, weight, bias)
            x = torch.relu_(standardized(x) if self._layer_norm else x)
        return in_float32(batched_linear, x, *last)


class Ensemble(nn.Module):
    """Each member is an encoder and an MLP. Encoders with weights run one after another.

    With `dueling`, a member's outputs are V + A - mean(A), as in `QNetwork`. With `one_encoder`,
    all members share the first's.
    """

    def __init__(
        self,
        members: int,
        make_encoder: Callable[[], Encoder],
        hidden_sizes: Sequence[int],
        outputs: int,
        *,
        dueling: bool = False,
        layer_norm: bool = False,
        one_encoder: bool = False,
    ) -> None:
        super().__init__()
        first = make_encoder()
        is_shared = one_encoder or not first.state_dict()
        others = [] if is_shared else [make_encoder() for _ in range(members - 1)]
        self.encoders = nn.ModuleList([first, *others])
        self._encoders = [first, *others]
        self.head = BatchedMLP(
            members, first.features, hidden_sizes, outputs + dueling, layer_norm=layer_norm
        )
        self.members, self.dueling = members, dueling

    def forward(self, obs: Tree, apart: bool = False) -> Tensor:
        """Return [B, K, outputs] for `obs` [B, ...], or if `apart` for each one's [B, K, ...]."""
        outputs = self.head.forward(self._features(obs, apart)).transpose(0, 1)
        return dueling_sum(outputs, dim=2) if self.dueling else outputs

    def _features(self, obs: Tree, apart: bool) -> Tensor:
        """Return [K, B, features], or indices [K, B]."""
        first, *others = self._encoders
        if others:
            inputs = [_column(obs, k) if apart else obs for k in range(self.members)]
            return torch.stack([f(x) for f, x in zip(self._encoders, inputs, strict=True)])
        if not apart:
            features = first.for_layers(obs)
            return features.expand(self.members, *features.shape)
        features = first.for_layers(map_leaves(lambda x: x.flatten(0, 1), obs))
        return features.reshape(-1, self.members, *features.shape[1:]).transpose(0, 1)

    def member_state(self, k: int) -> dict[str, Tensor]:
        """Return views of one member's weights, under the names that a `QNetwork` gives them."""
        encoder = self._encoders[k % len(self._encoders)]
        state: dict[str, Tensor] = encoder.state_dict(prefix="encoder.")
        for depth, (weight, bias) in enumerate(
            zip(self.head.weights, self.head.biases, strict=True)
        ):
            state[f"head.layers.{depth}.weight"] = weight.detach()[k].T
            state[f"head.layers.{depth}.bias"] = bias.detach()[k, 0]
        return state

    def load_member(self, k: int, state: Mapping[str, Tensor]) -> None:
        for name, view in self.member_state(k).items():
            view.copy_(state[name])


def _column(obs: Tree, k: int) -> Tree:
    return map_leaves(lambda x: x[:, k], obs)
