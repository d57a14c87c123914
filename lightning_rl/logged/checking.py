"""From logged columns to `Steps`. What does not fit the spaces is refused by row and field."""

import difflib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Tuple

from lightning_rl.core import nested
from lightning_rl.core.actions import (
    action_encoder,
    action_parts,
    action_shape,
    discrete_counts,
    from_parts,
    real_bounds,
)
from lightning_rl.core.entities import Entities, lacks_flags
from lightning_rl.core.errors import UsageError
from lightning_rl.core.records import Steps
from lightning_rl.core.spaces import Spaces
from lightning_rl.logged.columns import (
    ACTIONS,
    LEARNING_REWARDS,
    MASKS,
    MEANINGS,
    NEXT_MASKS,
    NEXT_OBSERVATIONS,
    OBSERVATIONS,
    REWARDS,
    TERMINATIONS,
    TRUNCATIONS,
    Columns,
    is_field,
)


def as_steps(columns: Columns, spaces: Spaces, mask_key: str | None = None) -> Steps:
    """The actions become an algorithm's, and the rewards [M, objectives].

    Without columns of masks, those under the observations' `mask_key` count. Any learning rewards
    are among the extras.
    """
    if mask_key is not None and not columns.keys() & {MASKS, NEXT_MASKS}:
        columns = columns | _masks_in_observations(_Table(columns), spaces.observation, mask_key)
    table = _Table(columns)
    obs, next_obs = (
        table.members(x, spaces.observation) for x in (OBSERVATIONS, NEXT_OBSERVATIONS)
    )
    action = _actions(table, spaces)
    reward = table.numbers(REWARDS, (spaces.objectives,), np.float32)
    terminated, truncated = (table.numbers(name, (), bool) for name in (TERMINATIONS, TRUNCATIONS))
    # Rows that do not follow on from each other must not share an n-step return.
    truncated = truncated | (_jumps(obs, next_obs) & ~terminated)
    masks: Any = (None, None)
    if columns.keys() & {MASKS, NEXT_MASKS}:
        masks = _masks(table, discrete_counts(spaces.action), action, terminated)
    steps = Steps(obs, action, reward, next_obs, terminated, truncated, *masks)
    if LEARNING_REWARDS in columns:
        steps.extras[LEARNING_REWARDS] = table.numbers(LEARNING_REWARDS, reward.shape[1:], "f")
    return steps


def signals_of(columns: Columns, names: Sequence[str]) -> np.ndarray:
    """Return [M, names]."""
    table = _Table(columns)
    return np.column_stack([table.numbers(name, (), np.float32) for name in names])


def require_same_bounds(stated: Any, wanted: Any) -> None:
    """Refuse logs whose action space has other bounds, as nothing says if they were rescaled."""
    theirs = {part.path: part.space for part in action_parts(stated)}
    for path, ours, _ in action_parts(wanted):
        logged = theirs.get(path)
        if not (isinstance(logged, Box) and isinstance(ours, Box) and logged.shape == ours.shape):
            continue
        is_bounded = np.array(real_bounds(logged)) & np.array(real_bounds(ours))
        if not np.isclose([logged.low, logged.high], [ours.low, ours.high])[is_bounded].all():
            raise UsageError(
                f"It states the actions {logged}, but the run's are {ours}. If they were rescaled, "
                "put gymnasium.wrappers.RescaleAction with the dataset's bounds into "
                "data.env.wrappers. If they are in the environment's units, give them as arrays."
            )


class _Table:
    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        self.rows = len(np.atleast_1d(self._column(REWARDS)))
        if not self.rows:
            raise UsageError("It has no rows.")

    def members(self, name: str, space: Any) -> nested.Tree:
        """Return the tree of columns [M, ...] that `space` describes."""
        if isinstance(space, Dict):
            return {key: self.members(f"{name}.{key}", part) for key, part in space.items()}
        if isinstance(space, Tuple):
            return tuple(self.members(f"{name}.{k}", part) for k, part in enumerate(space))
        if isinstance(space, Entities):
            return self._entities(name, space)
        values = self.numbers(name, space.shape, space.dtype)
        if not isinstance(space, Box):
            low = getattr(space, "start", 0)
            high = low + np.reshape(discrete_counts(space), space.shape) - 1
            _refuse(name, values, (values < low) | (values > high), f"outside the space {space}")
        return values

    def numbers(self, name: str, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        """Return [M, *shape]. A row that is one number may have an axis for it, or none."""
        values, wanted = self._column(name), (self.rows, *shape)
        if values.dtype.kind not in "biuf":
            raise UsageError(f"{name} holds {values.dtype}, not numbers.")
        is_lone = shape in ((), (1,)) and values.shape in ((self.rows,), (self.rows, 1))
        if values.shape != wanted and not is_lone:
            raise UsageError(
                f"{name} has shape {list(values.shape)}, but needs {list(wanted)}: each row of "
                f"shape {list(shape)}, and as many rows as {REWARDS}."
            )
        values = values.reshape(wanted)
        with np.errstate(all="ignore"):
            cast = values.astype(dtype, copy=False)
        if cast.dtype.kind == "f":
            _refuse(name, values, ~np.isfinite(cast), f"not finite in {cast.dtype}")
        elif cast is not values:
            _refuse(name, values, cast != values, f"not a value of {cast.dtype}")
        return cast

    def _entities(self, name: str, space: Entities) -> np.ndarray:
        """They may be padded to another length than the run's."""
        shape = self._column(name).shape
        slots = shape[1] if len(shape) == 3 else space.limit
        values = self.numbers(name, (slots, 1 + space.features), np.float32)
        flags, limit = values[..., 0], f"data.env.max_entities={space.limit}"
        _refuse(
            name, flags, lacks_flags(values), "where an entity starts with 1 and padding with 0"
        )
        beyond = flags[:, space.limit :]
        _refuse(name, beyond, beyond != 0, f"which marks an entity beyond {limit}")
        return np.pad(values[:, : space.limit], [(0, 0), (0, max(0, space.limit - slots)), (0, 0)])

    def _column(self, name: str) -> np.ndarray:
        if name not in self._columns:
            raise UsageError(f"It has no '{name}'. {self._advice(name)}")
        return self._columns[name]

    def _advice(self, missing: str) -> str:
        """A column that has a meaning of its own is no misspelling of another."""
        field = missing.split(".")[0]
        others = [x for x in self._columns if not is_field(x) or x.split(".")[0] == field]
        if nearest := difflib.get_close_matches(missing, others, n=1):
            return f"Rename '{nearest[0]}', if that is it."
        meaning = MEANINGS.get(field, "its value at each step")
        return f"Add it, with {meaning}. It has: {', '.join(sorted(self._columns))}."


def _actions(table: _Table, spaces: Spaces) -> np.ndarray:
    parts = []
    for path, space, _ in action_parts(spaces.action):
        parts.append(values := table.members(name := ".".join(map(str, (ACTIONS, *path))), space))
        if isinstance(space, Box):
            is_outside = (values < space.low) | (values > space.high)
            _refuse(name, values, is_outside, f"outside the space {space}")
    actions = from_parts(spaces.action, iter(parts))
    encoded: np.ndarray = action_encoder(spaces.action, spaces.action_range)(actions)
    if isinstance(spaces.action, Box | Dict | Tuple):
        return encoded.reshape(table.rows, -1).astype(np.float32)
    return encoded.astype(np.int64).reshape(-1, *action_shape(spaces.action))


def _masks(
    table: _Table, counts: list[int], action: np.ndarray, terminated: np.ndarray
) -> Iterator[np.ndarray]:
    starts = np.cumsum([0, *counts[:-1]])
    mask, next_mask = (table.numbers(name, (sum(counts),), bool) for name in (MASKS, NEXT_MASKS))
    chosen = action.reshape(table.rows, -1)[:, : len(counts)].astype(np.int64)
    is_legal = np.take_along_axis(mask, starts + chosen, axis=1)
    _refuse(ACTIONS, chosen, ~is_legal, f"an action that {MASKS} forbids")
    next_mask = next_mask | terminated[:, None]
    has_action = np.logical_or.reduceat(next_mask, starts, axis=1)
    _refuse(NEXT_MASKS, has_action, ~has_action, "for every action, though the episode goes on")
    yield from (mask, next_mask)


def _masks_in_observations(table: _Table, space: Any, key: str) -> Columns:
    def flags(field: str) -> np.ndarray:
        parts = nested.leaves(table.members(f"{field}.{key}", space[key]))
        return np.hstack([part.reshape(table.rows, -1) for part in parts])

    return {MASKS: flags(OBSERVATIONS), NEXT_MASKS: flags(NEXT_OBSERVATIONS)}


def _jumps(obs: nested.Tree, next_obs: nested.Tree) -> np.ndarray:
    """Return [M]: whether the following row starts elsewhere, or there is none."""
    pairs = zip(nested.leaves(obs), nested.leaves(next_obs), strict=True)
    differ = [(now[1:] != then[:-1]).any(axis=tuple(range(1, now.ndim))) for now, then in pairs]
    return np.append(np.any(differ, axis=0), True)


def _refuse(name: str, values: np.ndarray, is_wrong: np.ndarray, why: str) -> None:
    if is_wrong.any():
        place = np.unravel_index(is_wrong.argmax(), is_wrong.shape)
        raise UsageError(f"In row {place[0]} (counted from 0), {name} has {values[place]}, {why}.")
