"""Which row follows which."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from lightning_rl.core.errors import UsageError
from lightning_rl.logged.tables.settings import KEY

# Rows that are this many usual steps apart have a gap between them.
_GAP = 1.5
_MEASURED_STEPS = 1_000_000


@dataclass
class Order:
    """The rows by episode, and in each by time.

    Attributes:
        rows: [M] their places in the table, or None if it is in that order already.
        is_last: [M] whether a row is its episode's last.
        has_gap: [M] whether the next row of its episode comes too late.
        period: the usual time between rows.
        repeats: how many rows were left out as copies of another.
    """

    rows: np.ndarray | None
    is_last: np.ndarray
    has_gap: np.ndarray
    period: float | None = None
    repeats: int = 0

    def apply(self, values: np.ndarray) -> np.ndarray:
        return values if self.rows is None else values[self.rows]

    def original(self, row: int) -> int:
        return row if self.rows is None else int(self.rows[row])


def find_order(
    episodes: np.ndarray,
    times: np.ndarray | None,
    *,
    file_rows: Sequence[int],
    columns: Sequence[np.ndarray],
    longest_step: float | None,
    place: Callable[[int], str],
) -> Order:
    """An episode goes on from one file to another only if its times do."""
    if times is None:
        rows, episodes, _ = _sorted(_by_file(episodes, file_rows), np.arange(len(episodes)))
        return Order(rows, np.append(np.diff(episodes) != 0, True), np.zeros(len(episodes), bool))
    for is_by_file in (False, True):
        rows, keys, moments = _sorted(
            _by_file(episodes, file_rows) if is_by_file else episodes, times
        )
        repeats = np.flatnonzero((keys[1:] == keys[:-1]) & (moments[1:] == moments[:-1]))
        pairs = np.array([repeats, repeats + 1])
        pairs = pairs if rows is None else rows[pairs]
        # By their bits, since NaN is not equal to itself.
        differ = np.any([np.not_equal(*x.view(np.int32)[pairs]) for x in columns], axis=0)
        if not differ.any():
            break
    else:
        first, second = pairs[:, differ.argmax()].tolist()
        raise UsageError(
            f"In {place(first)} and {place(second)}, one episode has the same time twice, with "
            f"other values. If they are different runs, name the column that says so as "
            f"{KEY}.episode. If clocks went back or seconds were lost, export fuller times."
        )
    if len(repeats):
        rows = np.arange(len(keys)) if rows is None else rows
        rows, keys, moments = (np.delete(x, repeats) for x in (rows, keys, moments))
    goes_on, waits = keys[1:] == keys[:-1], np.diff(moments)
    measured = waits[:_MEASURED_STEPS][goes_on[:_MEASURED_STEPS]]
    period = float(np.quantile(measured, 0.5, method="lower")) if len(measured) else None
    has_gap = goes_on & (waits > (longest_step or _GAP * (period or np.inf)))
    return Order(rows, np.append(~goes_on, True), np.append(has_gap, False), period, len(repeats))


def _by_file(episodes: np.ndarray, file_rows: Sequence[int]) -> np.ndarray:
    if len(file_rows) == 1:
        return episodes
    offsets = np.repeat(np.arange(len(file_rows)) * (int(episodes.max()) + 1), file_rows)
    return np.unique(offsets + episodes, return_inverse=True)[1]


def _sorted(
    episodes: np.ndarray, times: np.ndarray
) -> tuple[np.ndarray | None, np.ndarray, np.ndarray]:
    """Return the rows' order, or None; and in that order their episodes and times."""
    starts = np.full(episodes.max() + 1, times.max())
    np.minimum.at(starts, episodes, times)
    keys = starts.argsort(kind="stable").argsort().astype(np.int32)[episodes]
    if np.all((keys[1:] > keys[:-1]) | ((keys[1:] == keys[:-1]) & (times[1:] >= times[:-1]))):
        return None, keys, times
    rows = np.lexsort((times, keys))
    return rows, keys[rows], times[rows]
