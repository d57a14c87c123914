"""The ring of transitions and its compiled kernels. It deals in rows of bytes."""

from typing import NamedTuple

import numba
import numpy as np

ADDED, FREE_TAILS = 0, 1
NO_SEGMENT = NO_FLAG = -1


class Ring(NamedTuple):
    """Transition number t lies in slot t % C, and keeps only the state that it starts from.

    A segment is a run of one stream's transitions, each starting where the last one ended.
    The state that ends a segment lies in a row of `tails`.

    Attributes:
        states: [C, bytes] the observation and its action mask.
        records: [C, bytes] the action and the extra fields.
        rewards: [C, objectives].
        terminated: [C].
        successors: [C] the next transition's slot, or ~row for a row of `tails`.
        predecessors: [C] the slot before, which holds only if its successor is this one.
        tails: [T, bytes].
        free_tails: [T] a stack of unused rows of `tails`.
        waiting: [N] how many of a stream's newest transitions still lack steps of their
            n-step window, or NO_SEGMENT after an episode's end.
        ticks: [N] how many transitions each stream has added.
        recent: [N, n_step] the numbers of its newest ones, each at its tick % n_step.
        counters: [2] transitions ever added, and the height of the stack.
    """

    states: np.ndarray
    records: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    successors: np.ndarray
    predecessors: np.ndarray
    tails: np.ndarray
    free_tails: np.ndarray
    waiting: np.ndarray
    ticks: np.ndarray
    recent: np.ndarray
    counters: np.ndarray


@numba.njit(cache=True, inline="always")
def _copy(source: np.ndarray, row: int, target: np.ndarray, to: int) -> None:
    # Several times faster than a slice assignment, which numba does not vectorise.
    for i in range(source.shape[1]):
        target[to, i] = source[row, i]


@numba.njit(cache=True, inline="always")
def _equal(left: np.ndarray, right: np.ndarray) -> bool:
    difference = 0
    for i in range(len(left)):
        difference |= left[i] ^ right[i]
    return difference == 0


@numba.njit(cache=True)
def all_finite(rows: np.ndarray) -> bool:
    return bool(np.isfinite(rows).all())


@numba.njit(cache=True)
def all_below(numbers: np.ndarray, limit: int) -> bool:
    return bool(((numbers >= 0) & (numbers < limit)).all())


# These take a `Ring` as a plain tuple, whose type numba recognises in a fraction of the time.
@numba.njit(cache=True)
def write(
    arrays: tuple[np.ndarray, ...],
    states: np.ndarray,
    records: np.ndarray,
    rewards: np.ndarray,
    next_states: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    envs: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Add M transitions of the streams `envs` [M]. `ring.tails` must have M free rows.

    Returns the slots written, the slots whose windows became whole, and the ticks of those.
    """
    ring = Ring(*arrays)
    capacity, n_step, counters = len(ring.states), ring.recent.shape[1], ring.counters
    written = np.empty(len(states), np.int64)
    whole = np.empty(len(states) + ring.recent.size, np.int64)
    ticks = np.empty_like(whole)
    found = 0
    for row in range(len(states)):
        env, number = envs[row], counters[ADDED] + row
        slot, tick, recent = number % capacity, ring.ticks[env], ring.recent[env]
        if number >= capacity and ring.successors[slot] < 0:
            ring.free_tails[counters[FREE_TAILS]] = ~ring.successors[slot]
            counters[FREE_TAILS] += 1

        waiting, last = ring.waiting[env], recent[(tick - 1) % n_step]
        is_open, previous = waiting != NO_SEGMENT and number - last < capacity, last % capacity
        if is_open and _equal(ring.tails[~ring.successors[previous]], states[row]):
            tail = ~ring.successors[previous]
            ring.successors[previous], ring.predecessors[slot] = slot, previous
        else:
            for earlier in range(tick - waiting, tick):
                whole[found], ticks[found] = recent[earlier % n_step], earlier
                found += 1
            waiting = 0
            counters[FREE_TAILS] -= 1
            tail = ring.free_tails[counters[FREE_TAILS]]

        _copy(states, row, ring.states, slot)
        _copy(records, row, ring.records, slot)
        _copy(rewards, row, ring.rewards, slot)
        _copy(next_states, row, ring.tails, tail)
        ring.terminated[slot] = terminated[row]
        ring.successors[slot] = ~tail
        written[row], recent[tick % n_step], ring.ticks[env] = slot, number, tick + 1

        ended = terminated[row] or truncated[row]
        waiting += 1
        while waiting >= (1 if ended else n_step):
            waiting -= 1
            whole[found], ticks[found] = recent[(tick - waiting) % n_step], tick - waiting
            found += 1
        ring.waiting[env] = NO_SEGMENT if ended else waiting

    counters[ADDED] += len(states)
    kept = 0
    for i in range(found):
        if whole[i] >= counters[ADDED] - capacity:
            whole[kept], ticks[kept] = whole[i] % capacity, ticks[i]
            kept += 1
    return written, whole[:kept], ticks[:kept]


@numba.njit(cache=True)
def read(
    arrays: tuple[np.ndarray, ...], slots: np.ndarray, n_step: int, gamma: float, flag: int
) -> tuple[np.ndarray, ...]:
    """Return states, records, rewards, next states, discounts and numbers of windows [B].

    A window takes in a later step only if that has byte `flag` of its record set, or `NO_FLAG`.
    """
    ring = Ring(*arrays)
    size, capacity, newest = len(slots), len(ring.states), ring.counters[ADDED] - 1
    states = np.empty((size, ring.states.shape[1]), np.uint8)
    next_states = np.empty_like(states)
    records = np.empty((size, ring.records.shape[1]), np.uint8)
    rewards = np.zeros((size, ring.rewards.shape[1]), np.float32)
    discounts = np.empty(size, np.float32)
    numbers = np.empty(size, np.int64)
    ends = np.empty(size, np.int64)
    # One short loop for each array, so that its cache misses overlap.
    for i in range(size):
        at, discount = slots[i], 1.0
        numbers[i] = newest - (newest - at) % capacity
        for _ in range(n_step):
            for objective in range(rewards.shape[1]):
                rewards[i, objective] += discount * ring.rewards[at, objective]
            discount = 0.0 if ring.terminated[at] else discount * gamma
            at = ring.successors[at]
            if at < 0 or (flag != NO_FLAG and not ring.records[at, flag]):
                break
        ends[i], discounts[i] = at, discount
    for i in range(size):
        _copy(ring.states, slots[i], states, i)
    for i in range(size):
        _copy(ring.records, slots[i], records, i)
    for i in range(size):
        if ends[i] >= 0:
            _copy(ring.states, ends[i], next_states, i)
        else:
            _copy(ring.tails, ~ends[i], next_states, i)
    return states, records, rewards, next_states, discounts, numbers


@numba.njit(cache=True, inline="always")
def _neighbour(ring: Ring, slot: int, backward: bool) -> int:
    """Return the slot before or after in a segment, or a negative number if there is none."""
    if not backward:
        return int(ring.successors[slot])
    before = ring.predecessors[slot]
    return int(before) if ring.successors[before] == slot else -1


@numba.njit(cache=True)
def chains(
    arrays: tuple[np.ndarray, ...], slots: np.ndarray, length: int, backward: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return slots [B, length] that start at `slots`, and which of them are not padding."""
    ring = Ring(*arrays)
    found, valid = (
        np.empty((len(slots), length), np.int64),
        np.empty((len(slots), length), np.bool_),
    )
    for i in range(len(slots)):
        at = last = slots[i]
        for t in range(length):
            last = at if at >= 0 else last
            found[i, t], valid[i, t] = last, at >= 0
            at = _neighbour(ring, last, backward)
    return found, valid


@numba.njit(cache=True)
def walk(
    arrays: tuple[np.ndarray, ...], slots: np.ndarray, offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Go `offsets` [B] steps from `slots`, or to the segment's end. Return where, and how far."""
    ring = Ring(*arrays)
    reached, made = slots.copy(), np.zeros(len(slots), np.int64)
    for i in range(len(slots)):
        while made[i] < abs(offsets[i]):
            at = _neighbour(ring, reached[i], offsets[i] < 0)
            if at < 0:
                break
            reached[i], made[i] = at, made[i] + 1
    return reached, made


@numba.njit(cache=True)
def live_errors(
    numbers: np.ndarray, errors: np.ndarray, priorities: np.ndarray, added: int
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Return the slots and absolute `errors` of the transitions that can still be drawn.

    The flag says whether all `numbers` [B] have been added, and all `errors` [B] are finite.
    """
    capacity, count, is_sound = len(priorities), 0, True
    slots, sizes = np.empty_like(numbers), np.empty_like(errors)
    for i in range(len(numbers)):
        is_sound &= 0 <= numbers[i] < added and np.isfinite(errors[i])
        slots[count], sizes[count] = numbers[i] % capacity, abs(errors[i])
        count += numbers[i] >= added - capacity and priorities[slots[count]] > 0
    return slots[:count], sizes[:count], is_sound
