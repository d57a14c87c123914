"""Logged steps as named arrays with a row for each step, in the environment's own units."""

import hashlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from lightning_rl.core.errors import UsageError
from lightning_rl.core.nested import Tree
from lightning_rl.system import ram

Columns = dict[str, np.ndarray]
OBSERVATIONS, ACTIONS, REWARDS = "observations", "actions", "rewards"
NEXT_OBSERVATIONS, TERMINATIONS, TRUNCATIONS = "next_observations", "terminations", "truncations"
MASKS, NEXT_MASKS = "action_masks", "next_action_masks"
LEARNING_REWARDS = "learning_rewards"
# Extra fields of logged `Steps`: a table's episode numbers, and further numbers such as costs.
EPISODES, SIGNALS = "episodes", "signals"
MEANINGS = {
    OBSERVATIONS: "what was seen before each action",
    ACTIONS: "what was done at each step",
    REWARDS: "what each action earned",
    NEXT_OBSERVATIONS: "what was seen after each action, an episode's last one too",
    TERMINATIONS: "whether the episode ended at each step",
    TRUNCATIONS: "whether the episode was cut off at each step",
    MASKS: "which actions were legal at each step",
    NEXT_MASKS: "which actions were legal after each step",
    LEARNING_REWARDS: "the environment's info['learning_reward'] at each step",
}
# They are held as they were read, and again in replay.
_COPIES = 2


def flattened(tree: Tree, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each leaf with its column's name, such as `observations.camera`."""
    if isinstance(tree, Mapping | tuple):
        for key, part in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from flattened(part, f"{path}.{key}" if path else str(key))
    elif tree is not None:
        yield path, tree


def is_field(name: str) -> bool:
    """Whether a column is a part of the steps. Logs may hold others."""
    return name.split(".")[0] in MEANINGS


def fingerprint_of(columns: Columns, signals: Collection[str] = ()) -> str:
    digest = hashlib.sha256()
    for name in sorted(x for x in columns if is_field(x) or x in signals):
        if (values := columns[name]).dtype.kind in "biuf":
            digest.update(f"{name} {values.dtype} {values.shape}".encode())
            digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()


def require_room(nbytes: int, readers: int) -> None:
    """Refuse a dataset of `nbytes` that `readers` processes could not all hold."""
    needed, limit = nbytes * _COPIES * readers, ram.limit_bytes()
    if needed > limit:
        raise UsageError(
            f"It needs {needed / 1e9:,.1f} GB to read and keep, but this machine has "
            f"{limit / 1e9:,.1f} GB of memory. Use a part of it."
        )
