"""An environment's spaces, their plain form for checkpoints, and actions within them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from lightning_rl import nested
from lightning_rl.errors import UsageError

LEAF_SPACES = (Box, Discrete, MultiDiscrete, MultiBinary)
# Environments write the largest number of a dtype, or the like, for no bound at all.
_LARGEST_REAL_BOUND, _LARGEST_BOUND_BY_DEFAULT = 1e9, 1e18
_HALF_OPEN_WIDTH = 10
# What every action without two finite bounds had, before `action_range` was a setting.
FIRST_ACTION_RANGE = [-1, 1]


@dataclass(frozen=True)
class Spaces:
    """What an algorithm knows of its environment.

    Attributes:
        objectives: the length of its reward.
        history_steps: how many earlier steps its wrappers show in an observation.
        batch_size: the environments of a batched simulator, or None for a single one.
        action_range: `EnvConfig.action_range`.
        finds_masks: whether its masks come from elsewhere than `info`.
    """

    observation: gym.Space[Any]
    action: gym.Space[Any]
    objectives: int = 1
    history_steps: int = field(default=0, compare=False)
    batch_size: int | None = field(default=None, compare=False)
    action_range: Any = field(default=None, compare=False)
    finds_masks: bool = field(default=False, compare=False)

    def to_plain(self) -> dict[str, Any]:
        return {
            "observation": _to_plain(self.observation),
            "action": _to_plain(self.action),
            "objectives": self.objectives,
        }

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Spaces":
        return cls(
            _from_plain(plain["observation"]), _from_plain(plain["action"]), plain["objectives"]
        )


def leaf_spaces(space: gym.Space[Any], name: str = "observation") -> nested.Tree:
    """Return `space` as a tree of its leaf spaces, refusing any that is not a fixed array."""
    if isinstance(space, Dict) and len(space):
        return {key: leaf_spaces(part, f"{name}[{key!r}]") for key, part in space.items()}
    if isinstance(space, Tuple) and len(space):
        return tuple(leaf_spaces(part, f"{name}[{i}]") for i, part in enumerate(space))
    if isinstance(space, LEAF_SPACES):
        return space
    raise UsageError(
        f"The space of {name} is {space}, which no algorithm can read. Use Box, Discrete, "
        "MultiDiscrete, MultiBinary, or a Dict or Tuple of them; gymnasium.wrappers."
        "FilterObservation in data.env.wrappers drops a key."
    )


def example_observation(space: gym.Space[Any]) -> nested.Tree:
    """Return an observation with the shapes and dtypes of `space`."""
    return nested.map_leaves(
        lambda leaf: np.full(leaf.shape, getattr(leaf, "start", 0), leaf.dtype), leaf_spaces(space)
    )


def choice_counts(space: gym.Space[Any]) -> list[int]:
    """Return the number of choices in each branch of a discrete space; a Box has none."""
    if isinstance(space, Discrete):
        return [int(space.n)]
    if isinstance(space, MultiDiscrete):
        return [int(n) for n in space.nvec.ravel()]
    if isinstance(space, MultiBinary):
        return [2] * int(np.prod(space.shape))
    return []


def action_decoder(
    space: gym.Space[Any], action_range: Any = None, *, batched: bool = False
) -> Callable[[Any], Any]:
    """Return the function that turns an algorithm's action into a member of `space`.

    Algorithms count choices from 0 and give a Box's values in [-1, 1]; see `middle_and_reach`.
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
    raise UsageError(
        f"The action space is {space}, which no algorithm can act in. Use Discrete, "
        "MultiDiscrete, MultiBinary or Box, if need be through an action wrapper."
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

    def encode(actions: np.ndarray) -> np.ndarray:
        members = actions.reshape(-1, *(space.shape or ()))
        low: Any = getattr(space, "low", getattr(space, "start", 0))
        if isinstance(space, Box):
            middle, reach = middle_and_reach(space, action_range)
            high, encoded = space.high, (members - middle) / np.where(reach > 0, reach, 1)
        else:
            counts = np.array(choice_counts(space)).reshape(space.shape or ())
            high, encoded = low + counts - 1, members - low
        members = members.astype(space.dtype)
        if (outside := members[~((low <= members) & (members <= high))]).size:
            raise UsageError(f"The action {outside[0]} is outside the space {space}.")
        return np.reshape(encoded, actions.shape)

    return encode


def _box_decoder(space: Box, action_range: Any, shape: tuple[int, ...]) -> Callable[[Any], Any]:
    middle, reach = middle_and_reach(space, action_range)
    whole = not np.issubdtype(space.dtype, np.floating)

    def decode(action: Any) -> Any:
        scaled = middle + reach * np.reshape(action, shape)
        scaled = np.clip(np.rint(scaled) if whole else scaled, space.low, space.high)
        return np.asarray(scaled, space.dtype)

    return decode


def _to_plain(space: gym.Space[Any]) -> dict[str, Any]:
    if isinstance(space, Dict):
        return {"kind": "Dict", "spaces": {key: _to_plain(part) for key, part in space.items()}}
    if isinstance(space, Tuple):
        return {"kind": "Tuple", "spaces": [_to_plain(part) for part in space]}
    plain: dict[str, Any] = {"dtype": str(space.dtype), "shape": list(space.shape or ())}
    if isinstance(space, Box):
        return plain | {"kind": "Box", "low": _bound(space.low), "high": _bound(space.high)}
    if isinstance(space, Discrete):
        return plain | {"kind": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, MultiDiscrete):
        counts, start = space.nvec.tolist(), space.start.tolist()
        return plain | {"kind": "MultiDiscrete", "n": counts, "start": start}
    return plain | {"kind": "MultiBinary"}


def _bound(values: np.ndarray) -> Any:
    """An image's bound is one number, not a hundred thousand."""
    unique = np.unique(values)
    return unique.item() if len(unique) == 1 else values.tolist()


def _from_plain(plain: dict[str, Any]) -> gym.Space[Any]:
    kind = plain["kind"]
    if kind == "Dict":
        return Dict([(key, _from_plain(part)) for key, part in plain["spaces"].items()])
    if kind == "Tuple":
        return Tuple([_from_plain(part) for part in plain["spaces"]])
    shape, dtype = tuple(plain["shape"]), np.dtype(plain["dtype"]).type
    if kind == "Box":
        low, high = (np.full(shape, plain[side], dtype) for side in ("low", "high"))
        return Box(low, high, shape, dtype)
    if kind == "Discrete":
        return Discrete(plain["n"], start=plain["start"], dtype=dtype)
    if kind == "MultiDiscrete":
        return MultiDiscrete(plain["n"], start=plain["start"], dtype=dtype)
    return MultiBinary(shape[0] if len(shape) == 1 else shape)
