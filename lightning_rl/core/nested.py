"""Trees of arrays: a leaf, or dicts and tuples of trees. None is an empty tree.

Dict keys are walked in sorted order, so the order in which they were written never matters.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

Tree: TypeAlias = Any


def sorted_keys(mapping: Any) -> list[Any]:
    return sorted(mapping.keys(), key=str)


def map_leaves(function: Callable[[Any], Any], tree: Tree) -> Tree:
    if isinstance(tree, dict):
        return {key: map_leaves(function, tree[key]) for key in sorted_keys(tree)}
    if isinstance(tree, tuple):
        return tuple([map_leaves(function, branch) for branch in tree])
    return None if tree is None else function(tree)


def leaves(tree: Tree) -> list[Any]:
    if isinstance(tree, dict):
        tree = tuple([tree[key] for key in sorted_keys(tree)])
    elif not isinstance(tree, tuple):
        return [] if tree is None else [tree]
    found = []
    for branch in tree:
        if isinstance(branch, (dict, tuple)):
            found += leaves(branch)
        elif branch is not None:
            found.append(branch)
    return found


def named_leaves(tree: Tree, name: str) -> Iterator[tuple[str, Any]]:
    """Yield each leaf with its path, such as `obs['camera'][0]`."""
    if isinstance(tree, dict | tuple):
        for key in sorted_keys(tree) if isinstance(tree, dict) else range(len(tree)):
            yield from named_leaves(tree[key], f"{name}[{key!r}]")
    elif tree is not None:
        yield name, tree


def with_leaves(tree: Tree, new_leaves: Sequence[Any]) -> Tree:
    """Return a tree shaped like `tree` that holds `new_leaves`."""
    remaining = iter(new_leaves)
    return map_leaves(lambda _: next(remaining), tree)


def join(trees: Sequence[Tree], combine: Callable[[Any], Any] = np.array) -> Tree:
    """Combine the leaves of like trees; by default, stack them along a new first axis."""
    first = trees[0]
    if isinstance(first, dict):
        return {key: join([tree[key] for tree in trees], combine) for key in first}
    if isinstance(first, tuple):
        return tuple([join(branches, combine) for branches in zip(*trees, strict=True)])
    return None if first is None else combine(trees)


def take_rows(tree: Tree, rows: Any) -> Tree:
    return map_leaves(lambda leaf: np.asarray(leaf)[rows], tree)


def with_rows(tree: Tree, rows: Any, new: Tree) -> Tree:
    """Return a copy of a tree of arrays, whose `rows` are those of the like tree `new`."""
    copies = [leaf.copy() for leaf in leaves(tree)]
    for copy, part in zip(copies, leaves(new), strict=True):
        copy[rows] = part
    return with_leaves(tree, copies)
