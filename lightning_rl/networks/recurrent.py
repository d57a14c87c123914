"""Memories after encoders."""

import itertools
from collections.abc import Collection, Iterable

import numpy as np
import torch
from torch import Tensor, nn

from lightning_rl.core.nested import Tree, map_leaves
from lightning_rl.networks.encoders import Encoder
from lightning_rl.networks.mlp import in_float32

CELLS = {"gru": nn.GRUCell, "lstm": nn.LSTMCell}
_ORIGINS = itertools.count()


class Recurrent(Encoder):
    """`step` and `unroll` turn observations into features, followed by the memory's own.

    To the layers after it, it is an encoder that is given what all `Memories` have seen, and hands
    its own part on.

    Args:
        kind: One of `CELLS`.
        horizon: The units start out forgetting over spans of up to this many steps (Tallec and
            Ollivier, 2018). Otherwise all would forget within a few, and no gradient reach further.
        privileged: For a critic, an encoder of the `secret` keys too. It gives the features, while
            the state goes without those keys, so that acting without them keeps it up to date.

    Attributes:
        origin: What it has in common with its copies.
        place: That of its part.
    """

    def __init__(
        self,
        encoder: Encoder,
        kind: str,
        size: int,
        horizon: int,
        privileged: Encoder | None = None,
        secret: Collection[str] = (),
    ) -> None:
        nn.Module.__init__(self)
        self.encoder, self.privileged, self._secret = encoder, privileged, set(secret)
        self.features = (privileged or encoder).features + size
        self.is_custom, self.has_arrays = encoder.is_custom, True
        self.origin, self.place = next(_ORIGINS), 0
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

    def forward(self, obs: Tree) -> Tensor:
        seen: Tensor = obs[self.place]
        return seen

    def for_layers(self, obs: Tree) -> Tensor:
        return self.forward(obs)

    def forward_arrays(self, obs: np.ndarray) -> np.ndarray:
        return np.asarray(obs[self.place])

    def step(self, obs: Tree, state: Tensor) -> tuple[Tensor | None, Tensor]:
        """Return what is seen [B, features] and the next state, from `state` [B, state_size].

        A critic sees nothing of an observation without its secret keys.
        """
        features = self.encoder(obs).float()
        state = in_float32(self._next_state, features, state)
        if self.privileged is not None:
            if not self._secret <= obs.keys():
                return None, state
            features = self.privileged(obs).float()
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
        obs = map_leaves(lambda x: x.flatten(0, 1), obs)
        features = self.encoder(obs).float().unflatten(0, restart.shape)
        later = in_float32(self._later_states, features, state, states, restart)
        if self.privileged is not None:
            features = self.privileged(obs).float().unflatten(0, restart.shape)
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


class Memories:
    """Every `Recurrent` of a `module`. What is *seen* is a tuple, with a part from each.

    Each has a slice of the state, but a copy, such as a target network's, shares its original's.
    It unrolls with its own weights, and between updates it sees what the original sees.

    Args:
        length, burn_in: Of the sequences that they learn from.
    """

    def __init__(self, module: nn.Module, length: int, burn_in: int) -> None:
        self.length, self.burn_in = length, burn_in
        self._members = [x for x in module.modules() if isinstance(x, Recurrent)]
        originals: dict[int, Recurrent] = {}
        for place, member in enumerate(self._members):
            member.place = place
            originals.setdefault(member.origin, member)
        self._originals = list(originals.values())
        self._slices = [list(originals).index(x.origin) for x in self._members]
        self.state_size = sum(x.state_size for x in self._originals)

    def step(self, obs: Tree, state: Tensor) -> tuple[Tree, Tensor]:
        pairs = zip(self._originals, state.chunk(len(self._originals), dim=1), strict=True)
        seen, states = zip(*[member.step(obs, own) for member, own in pairs], strict=True)
        return tuple([seen[k] for k in self._slices]), torch.cat(states, dim=1)

    def unroll(
        self, obs: Tree, states: Tensor, restart: Tensor, burn_in: int = 0
    ) -> tuple[Tensor, ...]:
        """`Recurrent.unroll`, for each."""
        parts = states.chunk(len(self._originals), dim=2)
        pairs = zip(self._members, self._slices, strict=True)
        return tuple([member.unroll(obs, parts[k], restart, burn_in) for member, k in pairs])

    def places_of(self, parameters: Iterable[Tensor]) -> list[int]:
        """Return those of the memories that have some of `parameters`."""
        wanted = set(map(id, parameters))
        return [x.place for x in self._members if wanted.intersection(map(id, x.parameters()))]
