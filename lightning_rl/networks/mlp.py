"""Fully connected layers."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_rl.networks import loops
from lightning_rl.networks.lookup import is_index, linear
from lightning_rl.networks.loops import NORM_EPS, SPIKE_INPUTS
from lightning_rl.networks.spikes import with_spike_inputs
from lightning_rl.system import torch_private

# Up to this many multiplications, torch spends longer on dispatching than a plain loop on them.
_LARGEST_LOOPED_PASS = 200_000
_SMALLEST_TANH_BY_SIGMOID = 8192
ACTIVATIONS = {"relu": torch.relu, "tanh": torch.tanh}


def in_float32(layer: Callable[..., Tensor], x: Tensor, *others: Any) -> Tensor:
    """Call a last layer outside of mixed precision, where bf16 would round 300.9 to 300."""
    if torch.is_autocast_enabled("cuda" if x.is_cuda else "cpu"):
        with torch.autocast(x.device.type, enabled=False):
            return layer(x if is_index(x) else x.float(), *others)
    return layer(x, *others)


def standardized(x: Tensor) -> Tensor:
    """Layer normalisation, with no weights of its own."""
    return F.layer_norm(x, x.shape[-1:], eps=NORM_EPS)


class _TanhBySigmoid(torch.autograd.Function):
    """On a CPU, torch's tanh of a large batch takes twice as long as its sigmoid form."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.mark_dirty(x.mul_(2).sigmoid_().mul_(2).sub_(1))
        ctx.save_for_backward(x)
        return x

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return torch.ops.aten.tanh_backward(gradient, *ctx.saved_tensors)


def _tanh_in_place(x: Tensor) -> Tensor:
    is_plain = torch.compiler.is_compiling() or x.dtype != torch.float32 or x.ndim != 2
    if is_plain or not x.is_cpu or x.numel() < _SMALLEST_TANH_BY_SIGMOID:
        return torch.tanh(x)
    return cast(Tensor, _TanhBySigmoid.apply(x))


_IN_PLACE: dict[Any, Callable[[Tensor], Tensor]] = {
    torch.relu: torch.relu_,
    torch.tanh: _tanh_in_place,
}


class MLP(nn.Module):
    """Maps [B, inputs] to [B, outputs] through hidden layers. The outputs are always float32.

    One-hot inputs may be given as their indices [B]. With `layer_norm`, each hidden layer is
    standardised before its activation.
    """

    def __init__(
        self,
        inputs: int,
        hidden_sizes: Sequence[int],
        outputs: int,
        activation: Callable[[Tensor], Tensor] = torch.relu,
        *,
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        layer_norm = layer_norm and bool(hidden_sizes)
        sizes = list(pairwise([inputs + layer_norm * SPIKE_INPUTS, *hidden_sizes, outputs]))
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in sizes)
        self._activation, self._layer_norm = activation, layer_norm
        # On small inputs, calling a layer and looking up its weights cost more than its arithmetic.
        self._weights = [torch_private.live_parameters(layer) for layer in self.layers]
        self._additions = [x for layer in self.layers for x in torch_private.live_additions(layer)]
        self._products = [i * o for i, o in sizes]
        self._can_loop = activation in ACTIVATIONS.values()
        self._addresses: list[int] = []
        self._arrays: loops.Layers = ()

    def forward(self, x: Tensor) -> Tensor:
        x = with_spike_inputs(x) if self._layer_norm else x
        if any(self._additions):
            return self._call_layers(x)
        *hidden, last = self._weights
        activation = _IN_PLACE.get(self._activation, self._activation)
        for layer in hidden:
            x = linear(x, layer["weight"], layer["bias"])
            x = activation(standardized(x) if self._layer_norm else x)
        return in_float32(linear, x, last["weight"], last["bias"])

    def _call_layers(self, x: Tensor) -> Tensor:
        """The way that hooks and parametrizations need."""
        *hidden, last = self.layers
        if is_index(x):
            x = F.one_hot(x, cast(nn.Linear, self.layers[0]).in_features).float()
        for layer in hidden:
            x = self._activation(standardized(layer(x)) if self._layer_norm else layer(x))
        return in_float32(last, x)

    def forward_arrays(self, x: np.ndarray) -> np.ndarray | None:
        """`forward` for a few rows, as a compiled loop; None if torch would be faster."""
        looks_up, is_tanh = x.ndim == 1, self._activation is torch.tanh
        if (layers := self.as_arrays(len(x), looks_up=looks_up)) is None:
            return None
        if looks_up:
            weight, bias = layers[0]
            x = np.ascontiguousarray(weight.T[x] + bias)
            loops.activate(x, is_tanh, self._layer_norm)
        outputs: np.ndarray = loops.through(x, layers[looks_up:], is_tanh, self._layer_norm)
        return outputs

    def as_arrays(self, rows: int, *, looks_up: bool = False) -> loops.Layers | None:
        """Return views of the weights, if a loop is the quick way for so many rows."""
        weights = self._weights
        is_small = 0 < rows * sum(self._products[looks_up:]) <= _LARGEST_LOOPED_PASS
        if any(self._additions) or not (
            is_small and self._can_loop and weights[0]["weight"].is_cpu
        ):
            return None
        # They hold until a copy or a move replaces the weights' memory.
        addresses = [layer["weight"].data_ptr() for layer in weights]
        if addresses != self._addresses:
            if not all(layer["weight"].is_contiguous() for layer in weights):
                return None
            self._addresses = addresses
            self._arrays = tuple(
                (layer["weight"].detach().numpy(), layer["bias"].detach().numpy())
                for layer in weights
            )
        return self._arrays


class LayerNormMLP(nn.Sequential):
    """An `MLP` whose hidden layers are normalised before their ReLU."""

    def __init__(
        self, inputs: int, hidden_sizes: Sequence[int], outputs: int, *, spike_inputs: bool
    ) -> None:
        super().__init__()
        self._spike_inputs = spike_inputs
        sizes = [inputs + spike_inputs * SPIKE_INPUTS, *hidden_sizes]
        for before, after in pairwise(sizes):
            self.extend([nn.Linear(before, after), nn.LayerNorm(after, 1e-6), nn.ReLU()])
        self.append(nn.Linear(sizes[-1], outputs))

    def forward(self, input: Tensor) -> Tensor:
        *hidden, last = self
        input = with_spike_inputs(input) if self._spike_inputs else input
        for layer in hidden:
            input = layer(input)
        return in_float32(last, input)


def initialize_orthogonally(network: nn.Module, last_gain: float) -> None:
    """Give each layer orthogonal weights and no bias. All but the last have the gain of ReLU."""
    layers = [layer for layer in network.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    for layer in layers:
        nn.init.orthogonal_(layer.weight, last_gain if layer is layers[-1] else 2**0.5)
        nn.init.zeros_(cast(Tensor, layer.bias))
