"""Logged steps as named arrays with a row for each step, in the environment's own units."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from lightning_rl import memory
from lightning_rl.errors import UsageError
from lightning_rl.nested import Tree

Columns = dict[str, np.ndarray]
OBSERVATIONS, ACTIONS, REWARDS = "observations", "actions", "rewards"
NEXT_OBSERVATIONS, TERMINATIONS, TRUNCATIONS = "next_observations", "terminations", "truncations"
MASKS, NEXT_MASKS = "action_masks", "next_action_masks"
# They are held as they were read, and again in replay.
_COPIES = 2


def flattened(tree: Tree, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each leaf with its column's name, such as `observations.camera`."""
    if isinstance(tree, Mapping | tuple):
        for key, part in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from flattened(part, f"{path}.{key}" if path else str(key))
    elif tree is not None:
        yield path, tree


def require_room(nbytes: int, readers: int) -> None:
    """Refuse a dataset of `nbytes` that `readers` processes could not all hold."""
    needed, limit = nbytes * _COPIES * readers, memory.limit_bytes()
    if needed > limit:
        raise UsageError(
            f"It needs {needed / 1e9:,.1f} GB to read and keep, but this machine has "
            f"{limit / 1e9:,.1f} GB of memory. Use a part of it."
        )
