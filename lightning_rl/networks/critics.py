"""Values of continuous actions."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lightning_rl.nested import Tree
from lightning_rl.networks.encoders import Encoder
from lightning_rl.networks.ensemble import BatchedMLP


class TwinCritics(nn.Module):
    """Two MLPs on one encoder, from observations and actions [B, actions] to [2, B, outputs]."""

    def __init__(
        self, encoder: Encoder, actions: int, hidden_sizes: Sequence[int], outputs: int
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.heads = BatchedMLP(2, encoder.features + actions, hidden_sizes, outputs)

    def forward(self, obs: Tree, action: Tensor) -> Tensor:
        inputs = torch.cat([self.encoder.forward(obs), action], dim=1)
        return self.heads.forward(inputs.expand(2, -1, -1))
