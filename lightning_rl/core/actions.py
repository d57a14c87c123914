"""Between an algorithm's actions and the members of an environment's action space.

An algorithm counts discrete actions from 0 and gives continuous ones in [-1, 1]. For a Dict or
Tuple, its action is one float vector: the discrete parts, then the continuous, each in their order.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from operator import add, getitem
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from lightning_rl.core.errors import UsageError

# Environments write the largest number of a dtype, or the like, for no bound at all.
_LARGEST_REAL_BOUND, _LARGEST_BOUND_BY_DEFAULT = 1e9, 1e18
_HALF_OPEN_WIDTH = 10
# What every action without two finite bounds had, before `action_range` was a setting.
FIRST_ACTION_RANGE = [-1, 1]


class Part(NamedTuple):
    """A leaf of an action space, the keys that lead to it, and its place in the vector."""

    path: tuple[Any, ...]
    space: Any
    columns: slice


def is_mixed(space: gym.Space[Any]) -> bool:
    return isinstance(space, Dict | Tuple)


def action_parts(space: gym.Space[Any]) -> list[Part]:
    leaves, start = list(_leaves(space)), 0
    columns = {}
    for path, leaf in sorted(leaves, key=lambda pair: isinstance(pair[1], Box)):
        columns[path] = slice(start, start := start + math.prod(leaf.shape or ()))
    return [Part(path, leaf, columns[path]) for path, leaf in leaves]


def from_parts(space: gym.Space[Any], values: Iterator[Any]) -> Any:
    """Return a tree like `space`, which holds a value for each of its `action_parts`."""
    if isinstance(space, Dict):
        return {key: from_parts(part, values) for key, part in space.items()}
    if isinstance(space, Tuple):
        return tuple(from_parts(part, values) for part in space)
    return next(values)


def action_shape(space: gym.Space[Any]) -> tuple[int, ...]:
    """Return the shape of an algorithm's action."""
    if is_mixed(space):
        return (len(discrete_counts(space)) + continuous_count(space),)
    return space.shape or ()


def continuous_count(space: gym.Space[Any]) -> int:
    return sum(math.prod(leaf.shape) for _, leaf in _leaves(space) if isinstance(leaf, Box))


def discrete_counts(space: gym.Space[Any]) -> list[int]:
    """Return the number of discrete actions in each branch of a space; a Box has none."""
    if isinstance(space, Discrete):
        return [int(space.n)]
    if isinstance(space, MultiDiscrete):
        return [int(n) for n in space.nvec.ravel()]
    if isinstance(space, MultiBinary):
        return [2] * int(np.prod(space.shape))
    if is_mixed(space):
        return [n for _, leaf in _leaves(space) for n in discrete_counts(leaf)]
    return []


def uniform_actions(
    rng: np.random.Generator, space: gym.Space[Any], rows: int, mask: np.ndarray | None
) -> np.ndarray:
    """Return an algorithm's actions [rows, ...], each of the legal ones as likely."""
    counts = discrete_counts(space)
    scores = (1 + rng.random((rows, sum(counts)))) * (1 if mask is None else mask)
    discrete = [x.argmax(axis=1) for x in np.hsplit(scores, np.cumsum(counts, dtype=int))[:-1]]
    continuous = rng.uniform(-1, 1, (continuous_count(space), rows)).astype(np.float32)
    return np.column_stack([*discrete, *continuous]).reshape(rows, *action_shape(space))


def joined_mask(mask: Any, space: gym.Space[Any], rows: tuple[int, ...] = ()) -> Any:
    """Turn a mask shaped like a Dict or Tuple into one array. A part without one is all legal."""
    if isinstance(mask, np.ndarray) or not (is_mixed(space) and isinstance(mask, Mapping | tuple)):
        return mask
    pieces = []
    for path, leaf in _leaves(space):
        piece: Any = mask
        for key in path:
            piece = piece.get(key) if isinstance(piece, Mapping) else piece and piece[key]
        if size := sum(discrete_counts(leaf)):
            if isinstance(piece, tuple | list) and np.ndim(piece[0]) > len(rows):
                piece = np.concatenate(piece, axis=-1)  # It has an array for each branch.
            pieces.append(np.ones((*rows, size)) if piece is None else piece)
    return np.concatenate(pieces, axis=-1)


def _leaves(space: gym.Space[Any], path: tuple[Any, ...] = ()) -> Iterator[tuple[Any, Any]]:
    if isinstance(space, Dict | Tuple):
        for key, part in space.items() if isinstance(space, Dict) else enumerate(space):
            yield from _leaves(part, (*path, key))
    else:
        yield path, space


def action_decoder(
    space: gym.Space[Any], action_range: Any = None, *, batched: bool = False
) -> Callable[[Any], Any]:
    """Return the function that turns an algorithm's action into a member of `space`.

    With `batched`, it takes and returns arrays of [N, ...].
    """
    shape = (-1,) * batched + (space.shape or ())
    if isinstance(space, Discrete) and not batched:
        start = int(space.start)
        return lambda action: int(action) + start
    if isinstance(space, Discrete | MultiDiscrete | MultiBinary):
        offset = getattr(space, "start", 0)
        return lambda action: (np.asarray(action).reshape(shape) + offset).astype(space.dtype)
    if isinstance(space, Box):
        return _box_decoder(space, action_range, shape)
    if is_mixed(space) and (parts := action_parts(space)):
        return _mixed_decoder(space, parts, action_range, batched)
    raise UsageError(
        f"The action space is {space}, which no algorithm can act in. Use Discrete, "
        "MultiDiscrete, MultiBinary, Box, or a Dict or Tuple of them."
    )


def real_bounds(space: Box, largest: float = _LARGEST_REAL_BOUND) -> tuple[np.ndarray, np.ndarray]:
    """Return flags of the entries that have a bound below, and of those that have one above."""
    low, high = (np.abs(x.astype(np.float64)) < largest for x in (space.low, space.high))
    return low, high


def middle_and_reach(space: Box, action_range: Any = None) -> tuple[np.ndarray, np.ndarray]:
    """Return what an algorithm's 0 stands for, and how far from that its 1 lies.

    An action that lacks a bound takes `action_range`. Without that it starts from the bound that
    it has, or else lies around 0.
    """
    low, high = space.low.astype(np.float64), space.high.astype(np.float64)
    has_low, has_high = real_bounds(space)
    if action_range is None:
        has_low, has_high = real_bounds(space, _LARGEST_BOUND_BY_DEFAULT)
        bound = np.where(has_low, low, np.where(has_high, high, 0))
        width = np.maximum(np.abs(bound), _HALF_OPEN_WIDTH)
        action_range = (
            np.select([has_low, has_high], [bound, bound - width], -1),
            np.select([has_low, has_high], [bound + width, bound], 1),
        )
    low, high = (
        np.where(has_low & has_high, own, given)
        for own, given in zip((low, high), action_range, strict=True)
    )
    return (high + low) / 2, (high - low) / 2


def action_encoder(space: gym.Space[Any], action_range: Any = None) -> Callable[[Any], Any]:
    """Return the inverse of a batched `action_decoder`, which refuses what is not in `space`."""

    def encode_parts(actions: Any) -> np.ndarray:
        pieces = []
        for path, part, _ in sorted(action_parts(space), key=lambda x: x.columns.start):
            try:
                values = reduce(getitem, path, actions)
            except LookupError:
                values = None
            if isinstance(actions, np.ndarray) or not isinstance(values, np.ndarray):
                raise UsageError(f"The actions lack the part {list(path)} of the space {space}.")
            pieces.append(action_encoder(part, action_range)(values).reshape(len(values), -1))
        return np.hstack(pieces, dtype=np.float32)

    def encode(actions: np.ndarray) -> np.ndarray:
        members = actions.reshape(-1, *(space.shape or ()))
        low: Any = getattr(space, "low", getattr(space, "start", 0))
        if isinstance(space, Box):
            middle, reach = middle_and_reach(space, action_range)
            high, encoded = space.high, (members - middle) / np.where(reach > 0, reach, 1)
        else:
            counts = np.array(discrete_counts(space)).reshape(space.shape or ())
            high, encoded = low + counts - 1, members - low
        members = members.astype(space.dtype)
        if (outside := members[~((low <= members) & (members <= high))]).size:
            raise UsageError(f"The action {outside[0]} is outside the space {space}.")
        return np.reshape(encoded, actions.shape)

    return encode_parts if is_mixed(space) else encode


def _mixed_decoder(
    space: gym.Space[Any], parts: list[Part], action_range: Any, batched: bool
) -> Callable[[Any], Any]:
    if isinstance(space, Tuple) and not batched and all(isinstance(x, Discrete) for x in space):
        starts = [int(part.space.start) for part in parts]  # As at every move of a board game.
        return lambda action: tuple(map(add, map(int, np.asarray(action).tolist()), starts))
    decoders = [action_decoder(part.space, action_range, batched=batched) for part in parts]

    def decode(action: Any) -> Any:
        pieces = (
            np.asarray(action)[..., part.columns].reshape((-1,) * batched + part.space.shape)
            for part in parts
        )
        return from_parts(space, (f(x) for f, x in zip(decoders, pieces, strict=True)))

    return decode


def _box_decoder(space: Box, action_range: Any, shape: tuple[int, ...]) -> Callable[[Any], Any]:
    middle, reach = middle_and_reach(space, action_range)
    whole = not np.issubdtype(space.dtype, np.floating)

    def decode(action: Any) -> Any:
        scaled = middle + reach * np.reshape(action, shape)
        scaled = np.clip(np.rint(scaled) if whole else scaled, space.low, space.high)
        return np.asarray(scaled, space.dtype)

    return decode
