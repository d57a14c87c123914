"""A team's value, from its agents' own."""

import torch.nn.functional as F
from torch import Tensor, nn

from lightning_rl.networks.mlp import MLP


class Mixer(nn.Module):
    """A layer whose weights are made from the state, and are never negative (Rashid et al., 2018).

    So the team's value rises with each agent's, and each one's best action is the team's best.
    """

    def __init__(self, features: int, agents: int, size: int) -> None:
        super().__init__()
        self._parts = [agents * size, size, size, 1]
        self.weights = MLP(features, [2 * size], sum(self._parts), layer_norm=True)

    def forward(self, state: Tensor, q: Tensor) -> Tensor:
        """Mix K sets of the agents' values `q` [B, K, A] into [B, K], in `state` [B, features]."""
        first, bias, second, offset = self.weights.forward(state).split(self._parts, dim=1)
        first = first.abs().unflatten(1, (q.shape[2], -1))
        hidden = F.elu((q[..., None] * first[:, None]).mean(dim=2) + bias[:, None])
        mixed: Tensor = (hidden * second.abs()[:, None]).mean(dim=2) + offset
        return mixed
