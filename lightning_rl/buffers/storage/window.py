"""Consecutive steps, as storage gives them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lightning_rl.core.nested import Tree


@dataclass(frozen=True)
class Window:
    """B runs of one episode each: `before` steps, and then T that start with a drawn one.

    Where the episode, or what is stored of it, is shorter, its first or last step is repeated.

    Attributes:
        slots: [B, T].
        valid: [B, T] which steps are not repeats.
        first: [B] the column of `states` at which the repeats ahead of a run end.
        earliest: [B] the slot of that column.
        states: Returns the observations and masks [B, columns, ...] of a slice of the
            `before` + T + 1 columns. It is a function, since decoding frames is costly.
        action, extras: [B, T, ...].
        reward: [B, T], or [B, T, objectives].
        terminated: [B, T].
        followed: [B, T] the steps that an earlier step's sum may take in, or None for all.
    """

    before: int
    slots: np.ndarray
    valid: np.ndarray
    first: np.ndarray
    earliest: np.ndarray
    states: Callable[[slice], tuple[Tree, Any]]
    action: Any
    extras: dict[str, Any]
    reward: np.ndarray
    terminated: np.ndarray
    followed: np.ndarray | None = None
