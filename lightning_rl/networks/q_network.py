"""Action values from observations."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor, nn

from lightning_rl.nested import Tree
from lightning_rl.networks.encoders import Encoder
from lightning_rl.networks.mlp import MLP


class QNetwork(nn.Module):
    """Maps observations to values [B, actions].

    With `dueling`, Q = V + A - mean(A), with the mean over a state's actions (Wang et al., 2016).
    """

    def __init__(
        self, encoder: Encoder, hidden_sizes: Sequence[int], actions: int, *, dueling: bool
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = MLP(encoder.features, hidden_sizes, actions + dueling)
        self.dueling = dueling
        self._quick = self.head.forward_arrays if encoder.is_identity else None

    def forward(self, obs: Tree) -> Tensor:
        outputs = self.head.forward(self.encoder.forward(obs))
        if not self.dueling:
            return outputs
        value, advantage = outputs[:, :1], outputs[:, 1:]
        return value + advantage - advantage.mean(dim=1, keepdim=True)

    def preferences(self, obs: Tree) -> np.ndarray | None:
        """For arrays, return scores [N, actions] in the order of Q, if there is a quick way to."""
        outputs = self._quick(obs) if self._quick else None
        return outputs[:, 1:] if self.dueling and outputs is not None else outputs
