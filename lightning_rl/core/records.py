"""What flows through the loop: actions, steps on their way into a buffer, and batches out of it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from lightning_rl.core.nested import Tree, map_leaves, take_rows


class Actions(NamedTuple):
    """What `Algorithm.act` returns for N environments.

    Attributes:
        action: [N, ...] discrete ones counted from 0, or for a bounded Box values in [-1, 1].
        extras: arrays of [N, ...] that are stored with the step and come back in `Batch.extras`.
        reports: numbers [N] or [N, K], whose means over each episode are logged with it.

    Examples:
        >>> rl.Actions(np.array([0, 1]), extras={"explored": np.array([True, False])})
    """

    action: np.ndarray
    extras: dict[str, np.ndarray] | None = None
    reports: dict[str, np.ndarray] | None = None


@dataclass
class Steps:
    """M environment steps in time order.

    Attributes:
        obs, next_obs: trees of [M, ...].
        action: [M, ...].
        reward: [M], or [M, objectives].
        terminated, truncated: [M].
        action_mask, next_action_mask: [M, actions], or None.
        extras: further fields of [M, ...].
        valid: [M], or None if all are. A row that is not is no step: a batched simulator spent it
            on a reset.
        stream: [M] each row's stream: the number, within its rank, of the environment that it is
            from. None if N environments take turns, so that row m is stream m % N's.
        signals: by name, the numbers [M] of `info` that `data.env.signals` asks for.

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
    stream: Any = None
    signals: dict[str, Any] = field(default_factory=dict)

    def streams(self, num_envs: int) -> np.ndarray:
        """Return `stream`, also where it is None."""
        return np.arange(len(self.terminated)) % num_envs if self.stream is None else self.stream

    def by_time(self, num_envs: int) -> np.ndarray:
        """Return each stream's rows in order, as a column of [T, N]. Short ones end in -1."""
        streams = self.streams(num_envs)
        counts, order = np.bincount(streams, minlength=num_envs), np.argsort(streams, kind="stable")
        rows = np.full((counts.max(), num_envs), -1)
        rows.T[np.arange(len(rows)) < counts[:, None]] = order
        return rows

    def take(self, rows: Any) -> "Steps":
        return Steps(**take_rows(vars(self), rows))

    def rows_of_first(self, num_envs: int) -> np.ndarray:
        """Return the rows that are true steps of the first environment."""
        rows = np.flatnonzero(self.streams(num_envs) == 0)
        return rows if self.valid is None else rows[self.valid[rows]]

    def without_idle_rows(self) -> "Steps":
        """Return the true steps alone. Only `stream` then tells their environments."""
        if self.valid is None:
            return self
        return replace(self, valid=None).take(np.flatnonzero(self.valid))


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
        action_mask, next_action_mask: [B, actions] legal actions, or None.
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
