"""One agent's part in a policy of several, in that agent's own spaces."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_rl.algorithms.base import Algorithm
from lightning_rl.core import nested
from lightning_rl.core.actions import action_shape, discrete_counts
from lightning_rl.core.errors import UsageError
from lightning_rl.core.nested import Tree
from lightning_rl.core.records import Actions
from lightning_rl.core.spaces import AGENT, Spaces
from lightning_rl.envs.agents.seats import STATE, Seats
from lightning_rl.envs.reading.readers import BadOutput, observation_reader
from lightning_rl.training.agents.contestants import seats_of
from lightning_rl.training.learner import Learner
from lightning_rl.training.update.losses import LossSpec


class OneAgent(Algorithm):
    """It can be served and exported as the algorithm of a single agent is, but not trained."""

    whole: Learner
    _seats: Seats
    _seat: int
    _space_of_state: Any

    def __init__(self) -> None:
        super().__init__()
        self._state: Tree = None

    @classmethod
    def of(cls, whole: Algorithm, agent: str) -> "OneAgent":
        assert whole.spaces is not None
        self, seats = cls(), seats_of(whole)
        roster, seat = seats.roster, seats.names.index(agent)
        self.whole = whole.policies[roster.policy_numbers[seat]]
        self._seats, self._seat = seats, seat
        self._space_of_state = whole.spaces.observation.get(STATE)  # type: ignore[attr-defined]
        own = roster.observations[seat], roster.actions[seat]
        self.spaces = Spaces(*own, action_range=whole.spaces.action_range)
        self.has_action_masks = roster.has_masks and bool(discrete_counts(own[1]))
        for name in ("sequences", "state_size", "deterministic", "env_settings", "reward_scale"):
            setattr(self, name, getattr(whole, name))
        self.seen_ranges = whole.seen_ranges and whole.seen_ranges.part(seats.keys[seat])
        vars(self)["is_baseline"] = whole.is_baseline
        return self

    @contextmanager
    def showing(self, states: Any, rows: int) -> Iterator[None]:
        """Within this block, a central critic sees the `states` [rows, ...]."""
        self._state = None if self._space_of_state is None else self._read_states(states, rows)
        try:
            yield
        finally:
            self._state = None

    def _read_states(self, states: Any, rows: int) -> Tree:
        if states is None:
            raise UsageError(
                "This policy's critic sees the whole environment. Give its state too: env.state(), "
                "or if it has no state_space, all agents' observations, flattened and joined."
            )
        try:
            return self.tensors(observation_reader(self._space_of_state)(states, (rows,)))
        except (BadOutput, ValueError) as error:
            raise UsageError(f"The state does not fit the policy's critic: {error}.") from error

    def remember(self, obs: Tree, state: Tensor) -> tuple[Tree, Tensor]:
        return self.whole.remember(self._among_all(obs), state)

    def greedy(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        return self._own(self.whole.greedy(*self._inputs(obs, action_mask)))  # type: ignore[no-any-return]

    def draw(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        return self._own(self.whole.draw(*self._inputs(obs, action_mask)))  # type: ignore[no-any-return]

    def sampled_actions(
        self, rng: np.random.Generator, obs: Tree, action_mask: np.ndarray | None
    ) -> np.ndarray:
        inputs = nested.map_leaves(Tensor.numpy, self._inputs(*self.tensors((obs, action_mask))))
        return np.asarray(self._own(self.whole.sampled_actions(rng, *inputs)))

    def value(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        return self.whole.value(*self._inputs(obs, action_mask))

    def action_chances(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        assert self.spaces is not None
        chances = self.whole.action_chances(*self._inputs(obs, action_mask))
        return chances[:, : sum(discrete_counts(self.spaces.action))]

    def build(self, spaces: Spaces) -> None:
        raise NotImplementedError

    def act(self, obs: Tree, action_mask: Any, episode_start: Sequence[bool]) -> Actions:
        raise NotImplementedError

    def losses(self) -> dict[str, LossSpec]:
        raise NotImplementedError

    def _inputs(self, obs: Tree, mask: Tensor | None) -> tuple[Tree, Tensor | None]:
        """With a memory, `obs` is what `remember` has seen, and so is in the learner's form."""
        seen = obs if self.sequences is not None else self._among_all(obs)
        if (own := self._seats.own_actions) is None:
            return seen, None
        legal = torch.from_numpy(own[self._seat]).expand(nested.leaves(obs)[0].shape[0], -1)
        if mask is None:
            return seen, legal.contiguous()
        return seen, torch.cat([mask, legal[:, mask.shape[1] :]], dim=1)

    def _among_all(self, obs: Tree) -> Tree:
        rows, own = nested.leaves(obs)[0].shape[0], self._seats.keys[self._seat]
        blanks = {key: x for key, x in self._seats.blank.items() if key != own}
        others = nested.map_leaves(
            lambda x: torch.from_numpy(x).expand(rows, *x.shape).contiguous(),
            blanks | {AGENT: np.array(self._seat)},
        )
        return others | {own: obs} | ({} if self._state is None else {STATE: self._state})

    def _own(self, actions: Any) -> Any:
        assert self.spaces is not None
        shape = action_shape(self.spaces.action)
        own = actions.reshape(-1, self._seats.width)[:, : int(np.prod(shape))]
        return own.reshape(-1, *shape)
