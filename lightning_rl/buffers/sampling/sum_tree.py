"""A sum tree and a min tree over the same leaves."""

import numba
import numpy as np

_SUM, _MIN = 0, 1


class SumTree:
    """Holds one priority a slot, for any capacity. Priority 0 marks a slot that cannot be drawn.

    Node 1 is the root, node i has children 2i and 2i + 1, and slot s is node capacity + s. A
    parent is always recomputed from its children, in float64, so rounding cannot build up and the
    leaves alone are the tree's whole state.
    """

    def __init__(self, capacity: int) -> None:
        self._nodes = np.zeros((2 * capacity, 2))
        self.priorities = self._nodes[capacity:, _SUM]
        self.count = 0

    @property
    def total(self) -> float:
        return float(self._nodes[1, _SUM])

    def set(self, slots: np.ndarray, priorities: np.ndarray) -> None:
        """Set `priorities` [B] at `slots` [B]. Of a repeated slot, the last one counts."""
        self.count += _set(self._nodes, slots, priorities)

    def replace(self, cleared: np.ndarray, slots: np.ndarray, priority: float) -> None:
        """Set the `cleared` slots to 0, and then `slots` to `priority`."""
        self.count += _replace(self._nodes, cleared, slots, float(priority))

    def find(self, shares: np.ndarray, strata: int = 1) -> np.ndarray:
        """Return the slots [B] at which the running sum passes `shares` [B] of the total.

        With `strata`, share i is taken of the (i % strata)th of that many equal parts.
        """
        slots: np.ndarray = _find(self._nodes, shares, strata)
        return slots

    def weights(self, slots: np.ndarray, betas: np.ndarray, *, of_batch: bool) -> np.ndarray:
        """Return (smallest / priority) ** beta for `slots` [R * B] and `betas` [R], or else 0.

        The smallest priority is the tree's, or with `of_batch` that of the same B slots.
        """
        weights: np.ndarray = _weights(self._nodes, slots, betas, of_batch)
        return weights

    def rebuild(self, filled: int) -> None:
        """Recompute the parents after the first `filled` priorities were written directly."""
        self.count = _rebuild(self._nodes, filled)


@numba.njit(cache=True, inline="always")
def _recompute(nodes: np.ndarray, parent: int) -> None:
    nodes[parent, _SUM] = nodes[2 * parent, _SUM] + nodes[2 * parent + 1, _SUM]
    left, right = nodes[2 * parent, _MIN], nodes[2 * parent + 1, _MIN]
    nodes[parent, _MIN] = min(left, right) if left > 0 and right > 0 else max(left, right)


# `_set` and `_find` move the whole batch a level at a time, so that its cache misses overlap.
@numba.njit(cache=True)
def _set(nodes: np.ndarray, slots: np.ndarray, priorities: np.ndarray) -> int:
    at = slots + len(nodes) // 2
    gained = 0
    for i in range(len(at)):
        gained += int(priorities[i] > 0) - int(nodes[at[i], _SUM] > 0)
        nodes[at[i], _SUM] = nodes[at[i], _MIN] = priorities[i]
    deepest = len(nodes) - 1
    while deepest > 1:
        deepest //= 2
        last = 0
        for i in range(len(at)):
            at[i] //= 2
            if at[i] != last and at[i] > 0:
                _recompute(nodes, at[i])
                last = at[i]
    return gained


@numba.njit(cache=True)
def _replace(nodes: np.ndarray, cleared: np.ndarray, slots: np.ndarray, priority: float) -> int:
    priorities = np.full(len(cleared) + len(slots), priority)
    priorities[: len(cleared)] = 0
    gained: int = _set(nodes, np.concatenate((cleared, slots)), priorities)
    return gained


@numba.njit(cache=True)
def _find(nodes: np.ndarray, shares: np.ndarray, strata: int) -> np.ndarray:
    capacity = len(nodes) // 2
    mass = np.empty(len(shares))
    for i in range(len(shares)):
        mass[i] = (shares[i] + i % strata) / strata * nodes[1, _SUM]
    at = np.ones(len(shares), np.int64)
    shallowest = 1
    while shallowest < capacity:
        shallowest *= 2
        for i in range(len(at)):
            if at[i] < capacity:
                left = nodes[2 * at[i], _SUM]
                # Rounding may leave more mass than a subtree holds: never enter an empty one.
                go_right = (mass[i] >= left) & (nodes[2 * at[i] + 1, _SUM] > 0)
                mass[i] -= left * go_right
                at[i] = 2 * at[i] + go_right
    return at - capacity


@numba.njit(cache=True)
def _weights(nodes: np.ndarray, slots: np.ndarray, betas: np.ndarray, of_batch: bool) -> np.ndarray:
    capacity, size = len(nodes) // 2, len(slots) // len(betas)
    priorities, weights = np.empty(len(slots)), np.zeros(len(slots), np.float32)
    for row, beta in enumerate(betas):
        smallest = np.inf if of_batch else nodes[1, _MIN]
        for i in range(row * size, (row + 1) * size):
            priorities[i] = nodes[capacity + slots[i], _SUM]
            if priorities[i] > 0:
                smallest = min(smallest, priorities[i])
        for i in range(row * size, (row + 1) * size):
            if priorities[i] > 0:
                weights[i] = (smallest / priorities[i]) ** beta
    return weights


@numba.njit(cache=True)
def _rebuild(nodes: np.ndarray, filled: int) -> int:
    first = len(nodes) // 2
    last = first + filled - 1
    count = 0
    for leaf in range(first, last + 1):
        nodes[leaf, _MIN] = nodes[leaf, _SUM]
        count += nodes[leaf, _SUM] > 0
    while filled > 0 and last > 1:
        first, last = max(first // 2, 1), last // 2
        for parent in range(last, first - 1, -1):
            _recompute(nodes, parent)
    return count
