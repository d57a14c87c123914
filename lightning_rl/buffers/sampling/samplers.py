"""How errors become priorities, and priorities become draws (Schaul et al., 2016)."""

from collections.abc import Mapping
from typing import Any

import numba
import numpy as np

from lightning_rl.buffers.sampling.sum_tree import SumTree

# Keeps the sum of any number of priorities finite.
_LARGEST_ERROR = 1e100


class ProportionalSampler:
    """Draws slot i in proportion to (|error_i| + epsilon) ** alpha."""

    def __init__(
        self, capacity: int, *, alpha: float, epsilon: float, initial_priority: float, seed: int
    ) -> None:
        self.tree = SumTree(capacity)
        self.alpha = alpha
        self.epsilon = epsilon
        self.max_priority = initial_priority
        self.rng = np.random.default_rng(seed)
        self.batches = 0

    def replace(self, overwritten: np.ndarray, admitted: np.ndarray) -> None:
        """Forget the `overwritten` slots, then give the `admitted` ones the top priority."""
        self.tree.replace(overwritten, admitted, self.max_priority if self.alpha else 1.0)

    def update(self, slots: np.ndarray, errors: np.ndarray) -> None:
        """Take the absolute `errors` [B] of admitted `slots` [B]."""
        priorities, largest = _priorities(errors, float(self.epsilon), float(self.alpha))
        self.max_priority = max(self.max_priority, largest)
        self.tree.set(slots, priorities)

    def draw(self, count: int, batch_size: int, *, stratified: bool) -> np.ndarray:
        """Return slots [count * batch_size]. Each minibatch is stratified on its own."""
        self.batches += count
        return self.tree.find(self.rng.random(count * batch_size), batch_size if stratified else 1)

    def state(self) -> dict[str, Any]:
        return {
            "max_priority": self.max_priority,
            "rng": self.rng.bit_generator.state,
            "batches": self.batches,
        }

    def load_state(self, state: Mapping[str, Any]) -> None:
        self.max_priority = state["max_priority"]
        self.rng.bit_generator.state = state["rng"]
        self.batches = state["batches"]

    def arrays(self, filled: int) -> dict[str, np.ndarray]:
        """Return views of the large part of the state, to save from and to load into."""
        return {"priorities": self.tree.priorities[:filled]}


class RankSampler(ProportionalSampler):
    """Draws slot i in proportion to rank_i ** -alpha; the largest error and new slots rank first.

    Ranks are recomputed once a sixteenth of the slots have changed. Until then a new error is
    ranked among those of the last sort.
    """

    def __init__(self, capacity: int, **settings: Any) -> None:
        super().__init__(capacity, **{**settings, "initial_priority": 1.0})
        self._errors = np.zeros(capacity)
        self._sorted_errors = np.zeros(0)
        self._changes = 0

    def replace(self, overwritten: np.ndarray, admitted: np.ndarray) -> None:
        super().replace(overwritten, admitted)
        self._errors[admitted] = np.inf
        self._changes += len(admitted)

    def update(self, slots: np.ndarray, errors: np.ndarray) -> None:
        self._errors[slots] = errors
        self._changes += len(slots)
        self._rank(slots)

    def draw(self, count: int, batch_size: int, *, stratified: bool) -> np.ndarray:
        if 16 * self._changes >= self.tree.count:
            slots = np.flatnonzero(self.tree.priorities)
            self._sorted_errors = np.sort(self._errors[slots])
            self._changes = 0
            self._rank(slots)
        return super().draw(count, batch_size, stratified=stratified)

    def _rank(self, slots: np.ndarray) -> None:
        not_larger = np.searchsorted(self._sorted_errors, self._errors[slots], side="right")
        self.tree.set(slots, (1.0 + len(self._sorted_errors) - not_larger) ** -self.alpha)

    def state(self) -> dict[str, Any]:
        return super().state() | {"changes": self._changes, "sorted": len(self._sorted_errors)}

    def load_state(self, state: Mapping[str, Any]) -> None:
        super().load_state(state)
        self._changes = state["changes"]
        self._sorted_errors = np.zeros(state["sorted"])

    def arrays(self, filled: int) -> dict[str, np.ndarray]:
        errors = {"errors": self._errors[:filled], "sorted_errors": self._sorted_errors}
        return super().arrays(filled) | errors


@numba.njit(cache=True)
def _priorities(errors: np.ndarray, epsilon: float, alpha: float) -> tuple[np.ndarray, float]:
    priorities = (np.minimum(errors, _LARGEST_ERROR) + epsilon) ** alpha
    return priorities, priorities.max() if len(priorities) else 0.0


SAMPLERS: dict[str, type[ProportionalSampler]] = {
    "proportional": ProportionalSampler,
    "rank": RankSampler,
}
