"""Transitions on their way into a buffer, and on their way out."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lightning_rl.core.nested import Tree, map_leaves, take_rows


@dataclass
class Steps:
    """M environment steps in time order; with N environments, row m is environment m % N's.

    Attributes:
        obs, next_obs: trees of [M, ...].
        action: [M, ...].
        reward: [M], or [M, objectives].
        terminated, truncated: [M].
        action_mask, next_action_mask: [M, choices], or None.
        extras: further fields of [M, ...].
        valid: [M], or None if all are. A row that is not is no step: a batched simulator spent it
            on a reset.

    Examples:
        >>> class Rewards(rl.Listener):
        ...     def on_steps(self, trainer, steps: rl.Steps):
        ...         print(steps.without_idle_rows().reward.mean())
    """

    obs: Tree
    action: Any
    reward: Any
    next_obs: Tree
    terminated: Any
    truncated: Any
    action_mask: Any = None
    next_action_mask: Any = None
    extras: dict[str, Any] = field(default_factory=dict)
    valid: Any = None

    def rows_of_first(self, num_envs: int) -> np.ndarray:
        """Return the rows that are true steps of the first environment."""
        rows = np.arange(0, len(self.terminated), num_envs)
        return rows if self.valid is None else rows[self.valid[rows]]

    def without_idle_rows(self) -> "Steps":
        """Return the true steps alone. Their rows no longer tell their environments."""
        if self.valid is None:
            return self
        return Steps(**take_rows(vars(self) | {"valid": None}, np.flatnonzero(self.valid)))


@dataclass
class Batch:
    """B transitions of k steps each: arrays from a buffer, tensors in a loss.

    Attributes:
        obs: a tree of [B, ...], in the environment's dtypes.
        action: [B, ...].
        reward: [B] or [B, objectives], the discounted sum of the k rewards.
        next_obs: as `obs`, k steps on.
        discount: [B] gamma**k; zero after termination, but not after a time limit.
        weight: [B] importance weights, at most 1.
        index: [B] each transition's number in the order of adding, which is never reused.
        action_mask, next_action_mask: [B, choices] legal actions, or None.
        extras: further fields of [B, ...], from `Algorithm.act` and `Algorithm.prepare`.

    Examples:
        >>> def one_step_target(batch: rl.Batch, next_value):
        ...     return batch.reward + batch.discount * next_value
    """

    obs: Tree
    action: Any
    reward: Any
    next_obs: Tree
    discount: Any
    weight: Any
    index: Any
    action_mask: Any = None
    next_action_mask: Any = None
    extras: dict[str, Any] = field(default_factory=dict)

    def as_tree(self) -> tuple[Tree, ...]:
        """Return the fields in order: `Batch(*batch.as_tree())` is the batch again."""
        return tuple(vars(self).values())

    def map(self, function: Callable[[Any], Any]) -> "Batch":
        """Apply `function` to every array."""
        return Batch(*map_leaves(function, self.as_tree()))
