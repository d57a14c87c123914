"""Networks that supply targets."""

import copy
from typing import Any, Self

import torch
from torch import nn

from lightning_rl.system import torch_private

_CHANGED_BY_TRAINING = tuple(
    layer
    for name, layer in vars(nn).items()
    if isinstance(layer, type) and any(x in name for x in ("BatchNorm", "InstanceNorm", "Dropout"))
)


class Target(nn.Module):
    """A frozen copy of a network, always in evaluation mode.

    With `batch_statistics`, its batch normalisation does go by the minibatch during an update.
    """

    def __init__(self, source: nn.Module, *, batch_statistics: bool = False) -> None:
        super().__init__()
        self.network = copy.deepcopy(source).requires_grad_(False)
        self._trained = [
            x for x in self.modules() if batch_statistics and isinstance(x, nn.BatchNorm1d)
        ]
        self.eval()

    def forward(self, *inputs: Any) -> Any:
        return self.network(*inputs)

    def train(self, mode: bool = True) -> Self:
        super().train(False)
        for layer in self._trained:
            layer.train(mode)
        return self

    @torch.no_grad()
    def follow(self, source: nn.Module, tau: float = 1.0) -> None:
        """Move the weights a share `tau` of the way to `source`'s, and copy its statistics."""
        weights: list[torch.Tensor] = list(self.network.parameters())
        torch_private.lerp(weights, list(source.parameters()), tau)
        for mine, theirs in zip(self.network.buffers(), source.buffers(), strict=True):
            mine.copy_(theirs)


@torch.no_grad()
def predict(network: nn.Module, *inputs: Any) -> Any:
    """Call a network that is being trained, without gradients, dropout or batch statistics."""
    return predict_with_gradients(network, *inputs)


def predict_with_gradients(network: nn.Module, *inputs: Any) -> Any:
    layers = [m for m in network.modules() if isinstance(m, _CHANGED_BY_TRAINING) and m.training]
    for layer in layers:
        layer.training = False
    outputs = network(*inputs)
    for layer in layers:
        layer.training = True
    return outputs
