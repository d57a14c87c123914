"""A memory after an encoder."""

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from lightning_rl.core.nested import Tree, map_leaves
from lightning_rl.networks.encoders import Encoder
from lightning_rl.networks.mlp import in_float32

CELLS = {"gru": nn.GRUCell, "lstm": nn.LSTMCell}


class Recurrent(Encoder):
    """`step` and `unroll` turn observations into what is *seen*: their features, and the memory's.

    To the layers after it, it is an encoder that is given what is seen, and hands that on.

    Args:
        kind: One of `CELLS`.
        horizon: The units start out forgetting over spans of up to this many steps (Tallec and
            Ollivier, 2018). Otherwise all would forget within a few, and no gradient reach further.
    """

    def __init__(self, encoder: Encoder, kind: str, size: int, horizon: int) -> None:
        super().__init__(Box(-np.inf, np.inf, (encoder.features + size,)))
        self.encoder, self.is_custom = encoder, encoder.is_custom
        self.cell = CELLS[kind](encoder.features, size)
        self._size, self._is_lstm = size, kind == "lstm"
        self.state_size = 2 * size if self._is_lstm else size
        with torch.no_grad():
            self.cell.bias_hh.zero_()
            gates = self.cell.bias_ih.zero_().view(-1, size)
            nn.init.xavier_uniform_(self.cell.weight_ih, gain=2)
            for block in self.cell.weight_hh.split(size):
                nn.init.orthogonal_(block)
            gates[1] = torch.linspace(1, horizon, size).log()  # In both cells, the gate that keeps.
            if self._is_lstm:
                gates[0] = -gates[1]

    def step(self, obs: Tree, state: Tensor) -> tuple[Tensor, Tensor]:
        """Return what is seen [B, features] and the next state, from `state` [B, state_size]."""
        features = self.encoder(obs).float()
        state = in_float32(self._next_state, features, state)
        return torch.cat([features, state[:, : self._size]], dim=1), state

    def unroll(self, obs: Tree, states: Tensor, restart: Tensor, burn_in: int = 0) -> Tensor:
        """Return what is seen [B, T - burn_in, features] of `obs` [B, T, ...].

        The memory takes its state from `states` [B, T or 1, state_size] at the first step, and
        wherever `restart` [B, T] is set. The first `burn_in` steps get no gradients.
        """
        states = states.expand(-1, restart.shape[1], -1)
        state, inputs = states[:, 0], (obs, states, restart)
        if burn_in:
            with torch.no_grad():
                _, state = self._run(state, *map_leaves(lambda x: x[:, :burn_in], inputs))
        return self._run(state, *map_leaves(lambda x: x[:, burn_in:], inputs))[0]

    def _run(
        self, state: Tensor, obs: Tree, states: Tensor, restart: Tensor
    ) -> tuple[Tensor, Tensor]:
        features = self.encoder(map_leaves(lambda x: x.flatten(0, 1), obs))
        features = features.float().unflatten(0, restart.shape)
        later = in_float32(self._later_states, features, state, states, restart)
        return torch.cat([features, later[..., : self._size]], dim=2), later[:, -1]

    def _later_states(
        self, features: Tensor, state: Tensor, states: Tensor, restart: Tensor
    ) -> Tensor:
        later = []
        for x, stored, restarts in zip(
            *(x.unbind(1) for x in (features, states, restart[..., None])), strict=True
        ):
            later.append(state := self._next_state(x, torch.where(restarts, stored, state)))
        return torch.stack(later, dim=1)

    def _next_state(self, features: Tensor, state: Tensor) -> Tensor:
        if self._is_lstm:
            return torch.cat(self.cell(features, state.chunk(2, dim=1)), dim=1)
        following: Tensor = self.cell(features, state)
        return following
