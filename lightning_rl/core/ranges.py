"""The range of each observation entry in training, by which a served policy knows a strange one."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box

from lightning_rl.core import nested
from lightning_rl.core.actions import discrete_counts
from lightning_rl.core.spaces import Spaces, leaf_spaces

# "Well outside" is by more than this share of the range that was seen.
_MARGIN = 0.25
_ROUNDING = 1e-6
# A larger array, such as an image, counts as one entry.
_MOST_ENTRIES = 512
_LARGEST = float(np.finfo(np.float32).max)


class Leaf(NamedTuple):
    """One array of an observation. `key` is its keys joined by dots, or empty if it is alone.

    A matrix, such as a stack of readings or a set of entities, has an entry for each column.
    """

    key: str
    space: Any

    @property
    def is_whole(self) -> bool:
        return len(self.space.shape) > 2 or math.prod(self.space.shape[-1:]) > _MOST_ENTRIES

    @property
    def entries(self) -> int:
        return 1 if self.is_whole else math.prod(self.space.shape[-1:])


def leaves_of(space: Any) -> list[Leaf]:
    """Return them in the order of `nested.leaves`."""

    def walk(tree: nested.Tree, path: tuple[Any, ...]) -> Iterator[Leaf]:
        if isinstance(tree, dict | tuple):
            for key in nested.sorted_keys(tree) if isinstance(tree, dict) else range(len(tree)):
                yield from walk(tree[key], (*path, key))
        else:
            yield Leaf(".".join(map(str, path)), tree)

    return list(walk(leaf_spaces(space), ()))


@dataclass
class SeenRanges:
    """Each entry's lowest and highest value so far.

    Attributes:
        ends: by each leaf's key, [2, entries]. Before any step the lowest is inf.
        names: what the environment calls the entries of a vector observation.
    """

    ends: dict[str, np.ndarray]
    names: Sequence[str] = ()

    @classmethod
    def for_run(cls, spaces: Spaces, earlier: "SeenRanges | None" = None) -> "SeenRanges":
        """A run whose weights are not new widens their `earlier` ranges."""
        ends = {}
        for leaf in leaves_of(spaces.observation):
            nothing = np.array([[np.inf], [-np.inf]]).repeat(leaf.entries, axis=1)
            known = earlier.ends.get(leaf.key, nothing) if earlier else nothing
            ends[leaf.key] = known.copy() if known.shape == nothing.shape else nothing
        return cls(ends, spaces.names.observations)

    def take_in(self, obs: nested.Tree) -> None:
        """`obs` is a tree of [M, ...]."""
        for (low, high), values in zip(self.ends.values(), nested.leaves(obs), strict=True):
            if values.size:
                rows = values.reshape(-1, len(low))
                np.minimum(low, rows.min(axis=0), out=low)
                np.maximum(high, rows.max(axis=0), out=high)

    def part(self, key: str) -> "SeenRanges":
        """Return those of what a Dict observation has under `key`."""
        own = {k: x for k, x in self.ends.items() if f"{k}.".startswith(f"{key}.")}
        return SeenRanges({k[len(key) + 1 :]: x for k, x in own.items()})

    def to_plain(self) -> dict[str, Any] | None:
        if not all(np.isfinite(x).all() for x in self.ends.values()):
            return None
        return {"ends": {k: x.tolist() for k, x in self.ends.items()}, "names": list(self.names)}

    @classmethod
    def from_plain(cls, plain: dict[str, Any] | None) -> "SeenRanges | None":
        if plain is None:
            return None
        return cls({key: np.array(x) for key, x in plain["ends"].items()}, plain["names"])


def familiar_ends(leaf: Leaf, seen: SeenRanges | None) -> np.ndarray:
    """Return [2, entries] in float32: beyond these an entry is unfamiliar.

    Where nothing was recorded, the space's own bounds stand in. An infinity is always beyond.
    """
    space = leaf.space
    if seen is not None:
        low, high = seen.ends[leaf.key]
    elif isinstance(space, Box):
        low, high = (x.astype(float).reshape(-1, leaf.entries) for x in (space.low, space.high))
        low, high = low.min(axis=0).clip(-_LARGEST), high.max(axis=0).clip(max=_LARGEST)
    else:
        low = np.broadcast_to(getattr(space, "start", 0), space.shape).reshape(-1, leaf.entries)
        high = low + np.reshape(discrete_counts(space), low.shape) - 1
        low, high = low.min(axis=0), high.max(axis=0)
    margin = _MARGIN * (high - low) + _ROUNDING * np.abs(high) if isinstance(space, Box) else 0
    return np.array(np.clip([low - margin, high + margin], -_LARGEST, _LARGEST), np.float32)
