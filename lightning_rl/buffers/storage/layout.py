"""Trees of arrays as rows of bytes, so that one compiled kernel serves every dtype and shape."""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from lightning_rl.core import nested
from lightning_rl.core.errors import UsageError

_BYTE = np.dtype(np.uint8)


@dataclass(frozen=True)
class Leaf:
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @cached_property
    def nbytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape)

    def as_bytes(self, batch: Any, rows: int, name: str) -> np.ndarray:
        array = np.asarray(batch)
        is_exact = array.dtype is self.dtype
        if array.shape != (rows, *self.shape) or not (is_exact or _fits(array, self.dtype)):
            raise UsageError(
                f"{name} is {array.dtype} {list(array.shape)}, but this buffer takes "
                f"{self.dtype} {[rows, *self.shape]}: the first axis is over environments."
            )
        return np.ndarray((rows, self.nbytes), _BYTE, np.ascontiguousarray(array, self.dtype))


class Layout:
    """Where each leaf of a tree lies in a row. `name` is what errors call the tree."""

    def __init__(self, name: str, tree: nested.Tree) -> None:
        self._name = name
        self._tree = tree
        self.leaves: list[Leaf] = nested.leaves(tree)
        self._offsets = [0, *accumulate(leaf.nbytes for leaf in self.leaves)]
        self.nbytes = self._offsets[-1]

    @classmethod
    def of(cls, name: str, batch: nested.Tree) -> "Layout":
        """Return the layout of one row of `batch`, a tree of [M, ...]."""
        for path, leaf in nested.named_leaves(batch, name):
            if np.asarray(leaf).dtype.kind not in "biuf" or np.ndim(leaf) == 0:
                raise UsageError(f"{path} is not an array of numbers with one row per environment.")
        arrays = nested.map_leaves(np.asarray, batch)
        return cls(name, nested.map_leaves(lambda x: Leaf(x.dtype, x.shape[1:]), arrays))

    def pack(self, batch: nested.Tree, rows: int) -> np.ndarray:
        """Return a tree of [rows, ...] as bytes [rows, nbytes]."""
        if isinstance(self._tree, Leaf):
            return self._tree.as_bytes(batch, rows, self._name)
        if not self.leaves and (batch is None or (isinstance(batch, dict) and not batch)):
            return _no_bytes(rows)
        columns: list[np.ndarray] = []
        self._collect(self._tree, batch, rows, self._name, columns)
        if len(columns) == 1:
            return columns[0]
        return np.concatenate(columns, axis=1) if columns else _no_bytes(rows)

    def _collect(self, tree: Any, batch: Any, rows: int, path: str, columns: list[Any]) -> None:
        if isinstance(tree, Leaf):
            columns.append(tree.as_bytes(batch, rows, path))
        elif _keys(tree) != _keys(batch) or (tree is None) != (batch is None):
            raise UsageError(f"{path} must have the same parts at every add, but they changed.")
        else:
            for key in _keys(tree):
                self._collect(tree[key], batch[key], rows, f"{path}[{key!r}]", columns)

    def unpack(self, rows: np.ndarray) -> nested.Tree:
        """Return contiguous bytes [M, nbytes] as a tree of [M, ...]."""
        if isinstance(self._tree, Leaf):
            return np.ndarray((len(rows), *self._tree.shape), self._tree.dtype, rows)
        arrays = [
            rows[:, start : start + leaf.nbytes]
            .copy()
            .view(leaf.dtype)
            .reshape(len(rows), *leaf.shape)
            for leaf, start in zip(self.leaves, self._offsets, strict=False)
        ]
        return nested.with_leaves(self._tree, arrays)

    def offset_of(self, key: str) -> int:
        """Return where the entry `key` of a dict starts in a row."""
        keys = _keys(self._tree)
        before = [self._tree[x] for x in keys[: keys.index(key)]]
        return sum(leaf.nbytes for tree in before for leaf in nested.leaves(tree))

    def to_plain(self) -> Any:
        """Return the layout with each leaf as a list: its dtype, then its shape."""
        return nested.map_leaves(lambda leaf: [leaf.dtype.str, *leaf.shape], self._tree)

    @classmethod
    def from_plain(cls, name: str, plain: Any) -> "Layout":
        return cls(name, nested.map_leaves(lambda x: Leaf(np.dtype(x[0]), tuple(x[1:])), plain))


@cache
def _no_bytes(rows: int) -> np.ndarray:
    return np.empty((rows, 0), _BYTE)


def _keys(tree: Any) -> list[Any]:
    if isinstance(tree, dict):
        return nested.sorted_keys(tree)
    return list(range(len(tree))) if isinstance(tree, tuple) else []


def _fits(array: np.ndarray, dtype: np.dtype[Any]) -> bool:
    """Floats may be rounded to the buffer's; whole numbers must stay what they are."""
    if array.dtype.kind not in "biuf":
        return False
    with np.errstate(invalid="ignore"):
        return dtype.kind == "f" or np.array_equal(array, array.astype(dtype))
