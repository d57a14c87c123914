"""FlashSAC's residual network, whose weights are kept at a fixed norm."""

import torch
from torch import Tensor, nn

from lightning_rl.networks.mlp import in_float32

_EXPANSION = 4
_NORMALISATIONS = (nn.BatchNorm1d, nn.RMSNorm)


class UnitNormNetwork(nn.Module):
    """Maps [B, inputs] to float32 [B, outputs]. Call `project` after each change to its weights."""

    def __init__(self, inputs: int, width: int, blocks: int, outputs: int) -> None:
        super().__init__()
        self.inputs = nn.BatchNorm1d(inputs, momentum=0.01)
        self.embedding = nn.Linear(inputs, width, bias=False)
        inner = _EXPANSION * width
        self.blocks = nn.ModuleList(
            nn.Sequential(*_layer(width, inner), *_layer(inner, width)) for _ in range(blocks)
        )
        self.head = nn.Sequential(nn.RMSNorm(width, 1e-6), last := nn.Linear(width, outputs))
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.orthogonal_(layer.weight)
        nn.init.zeros_(last.bias)
        self.project()

    def forward(self, x: Tensor) -> Tensor:
        x = self.embedding(self.inputs(x.float()))
        for block in self.blocks:
            x = x + block(x)
        return in_float32(self.head, x)

    @torch.no_grad()
    def project(self) -> None:
        """Give each unit's weights norm 1, and each normalisation's the root of its width."""
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                layer.weight.mul_((layer.weight.square().sum(dim=1, keepdim=True) + 1e-16).rsqrt())
            elif isinstance(layer, _NORMALISATIONS):
                parts: list[Tensor] = list(layer.parameters())
                factor = torch.stack(parts).square().sum(dim=0).mean().rsqrt()
                for part in parts:
                    part.mul_(factor)


def _layer(inputs: int, outputs: int) -> list[nn.Module]:
    linear = nn.Linear(inputs, outputs, bias=False)
    return [linear, nn.BatchNorm1d(outputs, momentum=0.01), nn.ReLU()]
