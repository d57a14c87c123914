"""Between a table's columns and the arrays of a space."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from lightning_rl.core.actions import action_parts, discrete_counts
from lightning_rl.core.errors import UsageError
from lightning_rl.logged.columns import Columns
from lightning_rl.logged.tables.names import Label
from lightning_rl.logged.tables.schema import Column, leaf_name
from lightning_rl.logged.tables.settings import KEY
from lightning_rl.logged.tables.table import Series

NUMBERS, CATEGORIES = "numbers", "categories"
# An action with no more whole values than this is a code or a switch, with nothing between them.
_MOST_CODES = 8


def inferred_space(columns: list[Series], rows: np.ndarray | None = None) -> Any:
    """Return the space of observations, or that of the actions that were taken in `rows`."""
    counts, starts, bounds = [], [], []
    for series in columns:
        taken = None if rows is None else series.values[rows]
        if labels := series.labels or (None if taken is None else _codes(taken)):
            counts.append(len(labels))
            starts.append(int(labels[0]) if _are_consecutive(labels) else 0)
        else:
            bounds.append((-np.inf, np.inf) if taken is None else (taken.min(), taken.max()))
    parts: dict[str, Any] = {}
    if len(counts) == 1:
        parts[CATEGORIES] = Discrete(counts[0], start=starts[0])
    elif counts:
        parts[CATEGORIES] = MultiDiscrete(counts, start=starts)
    if bounds:
        parts[NUMBERS] = Box(*np.array(bounds, np.float32).T)
    return Dict(parts) if len(parts) > 1 else parts.popitem()[1]


def laid_out(
    role: str, columns: list[Series], space: Any, rows: np.ndarray, *, may_order: bool
) -> list[Column]:
    """Give each column its place in `space`.

    An environment gives its values a meaning, so only without one `may_order` be true: labels then
    take the values in any order that the user has not given.
    """
    entries = list(_entries(space))
    if len(entries) != len(columns):
        raise UsageError(
            f"{KEY}.{role} names {len(columns)} column(s), but the space {space} has "
            f"{len(entries)} entries."
        )
    names, keys = [x.name for x in columns], list(space) if isinstance(space, Dict) else []
    if len(keys) == len(names) and set(keys) == set(names):
        entries = [entries[keys.index(name)] for name in names]
    elif set(keys) == {NUMBERS, CATEGORIES}:
        entries = _by_kind(columns, entries, rows)
    return [
        _placed(series, rows, *entry, may_order=may_order)
        for series, entry in zip(columns, entries, strict=True)
    ]


def arrays_of(
    field: str, columns: list[Series], layout: list[Column], space: Any, rows: np.ndarray
) -> Columns:
    """Return the arrays [M, ...] of `rows`, under names such as `observations.numbers`."""
    arrays = {}
    for path, part, _ in action_parts(space):
        flat = np.empty((len(rows), math.prod(part.shape)), np.float32)
        for series, column in zip(columns, layout, strict=True):
            if column.leaf == leaf_name(path):
                flat[:, column.index] = _in_space(series, column, rows)
        arrays[leaf_name((field, *path))] = flat.reshape(len(rows), *part.shape)
    return arrays


def _entries(space: Any) -> Iterator[tuple[str, int, range | None]]:
    """Yield each entry's leaf and index, and its values if it is discrete."""
    for path, part, _ in action_parts(space):
        size, counts = math.prod(part.shape), discrete_counts(part)
        starts = np.broadcast_to(getattr(part, "start", 0), part.shape).ravel().tolist()
        for k in range(size):
            yield leaf_name(path), k, range(starts[k], starts[k] + counts[k]) if counts else None


def _by_kind(columns: list[Series], entries: list[Any], rows: np.ndarray) -> list[Any]:
    """Undo `inferred_space`. Columns of codes are categories, if the space has room for them."""
    numbers, categories = ([x for x in entries if x[0] == key] for key in (NUMBERS, CATEGORIES))
    has_codes = len(categories) > sum(bool(x.labels) for x in columns)
    kinds = [bool(x.labels or (has_codes and _codes(x.values[rows]))) for x in columns]
    if sum(kinds) != len(categories):
        raise UsageError(
            f"The space has {len(categories)} categories, and the table {sum(kinds)}. Name them in "
            f"{KEY}.categories."
        )
    return [(categories if is_category else numbers).pop(0) for is_category in kinds]


def _placed(
    series: Series,
    rows: np.ndarray,
    leaf: str,
    index: int,
    values: range | None,
    *,
    may_order: bool,
) -> Column:
    name, unit, labels = series.name, series.unit, series.labels
    if values is None:
        if labels is not None and set(map(type, labels)) != {bool}:
            raise UsageError(
                f"{name!r} holds the labels {labels}, but its space has a number there."
            )
        return Column(name, unit, leaf, index)
    found: list[Any] = labels or np.unique(series.values[rows]).tolist()
    if all(type(x) in (int, float) and x in values for x in found) and not series.is_ordered:
        labels = list(values)
    elif labels is None and may_order:
        labels = _codes(series.values[rows])
    elif not (may_order or series.is_ordered or labels == [False, True]):
        labels = None
    if labels is None or len(labels) != len(values):
        raise UsageError(
            f"{name!r} holds {found[:20]}, but its space has {values[0]} to {values[-1]}. "
            f"Give the label of each, in order, as {KEY}.categories: {{{name}: [...]}}."
        )
    return Column(name, unit, leaf, index, labels, values.start)


def _in_space(series: Series, column: Column, rows: np.ndarray) -> np.ndarray:
    values: np.ndarray = series.values[rows]
    if series.labels is not None:
        labels = column.labels or [False, True]
        of_labels = np.array([labels.index(x) + column.start for x in series.labels], np.float32)
        return np.asarray(of_labels[values.astype(np.int32)])
    if column.labels is None:
        return values
    codes = np.array(column.labels)
    places = np.searchsorted(codes, values).clip(max=len(codes) - 1)
    if (is_new := codes[places] != values).any():
        raise UsageError(f"{series.name!r} holds {values[is_new][0]:g}, which is none of {codes}.")
    return np.asarray(places + column.start)


def _codes(values: np.ndarray) -> list[Label] | None:
    """Return the few whole numbers that are all there is in `values`."""
    for part in (values[:1000], values):  # Most columns are ruled out by the first.
        if len(found := np.unique(part)) > _MOST_CODES or (found % 1).any():
            return None
    return list(map(int, found))


def _are_consecutive(labels: list[Any]) -> bool:
    return type(labels[0]) is int and labels == list(range(labels[0], labels[0] + len(labels)))
