"""Self-play's earlier copies of the learner, and the episodes against them."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from lightning_rl.core.seeds import spawn_seed
from lightning_rl.core.tensor_codec import from_plain, to_plain
from lightning_rl.training.agents.casting import Cast, Casting
from lightning_rl.training.agents.contestants import trained
from lightning_rl.training.learner import Learner

# How far one episode moves a copy's win rate.
_FORGETTING = 0.02
# A copy that always loses is still met now and then, in case the learner forgets how to beat it.
_LEAST_WEIGHT = 0.02


@dataclass
class Copy:
    """The learner as it was served at one step, and its recent `win_rate` against today's."""

    learner: Learner
    win_rate: float = 0.5
    is_retired: bool = False

    @property
    def steps(self) -> int:
        return self.learner.clock.steps


class Pool(Casting):
    """In a share of the episodes, one side is the learner's and the others are one copy's.

    A copy is drawn by the square of its win rate (Vinyals et al., 2019), and plays by draws.
    """

    def __init__(self, learner: Learner, seed: int) -> None:
        super().__init__(learner, seed)
        self._rng = np.random.default_rng(spawn_seed(seed, "pool"))
        self._sides = learner.agents.sides(self.seats.names)
        self._copies: dict[str, Copy] = {}

    @property
    def copies(self) -> dict[str, Copy]:
        """Oldest first. Those that are retired only finish their episodes."""
        return {name: x for name, x in self._copies.items() if not x.is_retired}

    def cast(self, table: int) -> Cast:
        cast = super().cast(table)
        if self._rng.random() >= self.learner.agents.pool_share or not (copies := self.copies):
            return cast
        weights = np.array([x.win_rate**2 + _LEAST_WEIGHT for x in copies.values()])
        name = list(copies)[self._rng.choice(len(copies), p=weights / weights.sum())]
        own = self._sides[self._rng.integers(len(self._sides))]
        return [None if seat in own else player or name for seat, player in enumerate(cast)]

    def on_result(self, cast: Cast, returns: Sequence[float]) -> None:
        if name := next((x for x in cast if x in self._copies), None):
            theirs, ours = (np.mean(returns, where=[x == y for x in cast]) for y in (name, None))
            rival, points = self._copies[name], (1 + float(np.sign(theirs - ours))) / 2
            rival.win_rate += _FORGETTING * (points - rival.win_rate)

    def before_collect(self) -> None:
        agents, steps = self.learner.agents, self.learner.clock.steps
        every, newest = agents.pool_every_steps, next(reversed(self._copies.values()), None)
        if newest is None or steps // every > newest.steps // every:
            with self.learner.served():
                self._add(Copy(self._frozen()))
        while len(copies := list(self.copies.values())) > agents.pool_size:
            copies[least_missed([x.steps for x in copies])].is_retired = True
        for name in [name for name, x in self._copies.items() if x.is_retired]:
            if not any(name in cast for cast in self.seated):
                del self._copies[name], self.players[name]

    def state_dict(self) -> dict[str, Any]:
        copies = [
            {
                "weights": dict(x.learner.state_dict()),
                "clock": asdict(x.learner.clock),
                "win_rate": x.win_rate,
                "is_retired": x.is_retired,
            }
            for x in self._copies.values()
        ]
        return super().state_dict() | {"copies": copies, "draws": to_plain(self._rng)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for saved in state["copies"]:
            learner = self._frozen()
            learner.load_state_dict(saved["weights"])
            learner.clock.restore(saved["clock"], keep_budget=False)
            self._add(Copy(learner, saved["win_rate"], saved["is_retired"]))
        self._rng = from_plain(state["draws"])
        super().load_state_dict(state)

    def _frozen(self) -> Learner:
        return copy.deepcopy(self.learner).requires_grad_(False).eval()

    def _add(self, new: Copy) -> None:
        name, seed = f"step {new.steps}", int(self._rng.integers(2**63))
        self._copies[name] = new
        self.players[name] = trained(new.learner, seed, deterministic=False)


def least_missed(steps: Sequence[int]) -> int:
    """Return the place of the copy whose loss leaves the shortest gap, so all eras stay in play."""
    if len(steps) < 3:
        return 0
    return 1 + int(np.argmin(np.subtract(steps[2:], steps[:-2])))
