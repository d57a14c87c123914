"""Values of continuous actions."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lightning_rl.core.nested import Tree
from lightning_rl.networks.encoders import Encoder
from lightning_rl.networks.ensemble import BatchedMLP
from lightning_rl.networks.lookup import is_index
from lightning_rl.networks.unit_norm import UnitNormNetwork


class TwinCritics(nn.Module):
    """Two MLPs on one encoder, from observations and actions [B, actions] to [2, B, outputs]."""

    def __init__(
        self, encoder: Encoder, actions: int, hidden_sizes: Sequence[int], outputs: int
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.heads = BatchedMLP(2, encoder.features + actions, hidden_sizes, outputs)

    def forward(self, obs: Tree, action: Tensor) -> Tensor:
        features = self.encoder.for_layers(obs)
        if is_index(features):
            return self.heads.forward(features.expand(2, -1), action.expand(2, -1, -1))
        return self.heads.forward(torch.cat([features, action], dim=1).expand(2, -1, -1))


class UnitNormCritics(nn.Module):
    """`TwinCritics` with FlashSAC's networks. Each has batch statistics of its own."""

    def __init__(
        self, encoder: Encoder, actions: int, width: int, blocks: int, outputs: int
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self._heads = [
            UnitNormNetwork(encoder.features + actions, width, blocks, outputs) for _ in range(2)
        ]
        self.heads = nn.ModuleList(self._heads)

    def forward(self, obs: Tree, action: Tensor) -> Tensor:
        inputs = torch.cat([self.encoder(obs), action], dim=1)
        return torch.stack([head(inputs) for head in self._heads])

    def project(self) -> None:
        for head in self._heads:
            head.project()
