"""What environments give the loop: columns with a row for each, and their episodes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from lightning_rl.envs.readers import BadOutput
from lightning_rl.errors import RunError, describe
from lightning_rl.nested import Tree, join


class EnvFailure(RunError):
    """An environment raised, died or returned something wrong. Callers add where and when.

    `env` is its row, or None if a batched simulator failed as a whole.
    """

    env: int | None = None


def failure_of(error: BaseException, call: str) -> EnvFailure:
    if not isinstance(error, BadOutput):
        return EnvFailure(f"its {call} raised {describe(error)}")
    failure = EnvFailure(f"{error}.")
    failure.env = error.row
    return failure


class View(NamedTuple):
    """What the agent acts on: in a runner, `obs` [N, ...], `action_mask` [N, choices] and [N]."""

    obs: Tree
    action_mask: np.ndarray | None
    episode_start: Any


def stack_views(views: Sequence[View]) -> View:
    """Return the views of single environments as the rows of one."""
    return View(*join(views))


@dataclass(frozen=True)
class Episode:
    """The game's own result. `objectives` is empty unless the reward is a vector.

    `details` are the sums of the reward's components, and the environment's own metrics.
    """

    total: float
    length: int
    objectives: tuple[float, ...] = ()
    finished: bool = True
    details: dict[str, float] = field(default_factory=dict)

    @property
    def extras(self) -> dict[str, float]:
        """All that is reported beside the return and the length, by name."""
        if not self.objectives:
            return self.details.copy()
        return {f"return_{i}": x for i, x in enumerate(self.objectives)} | self.details


@dataclass(frozen=True)
class LostEpisode:
    """An episode that could not be restored, as far as it had got."""

    episode: Episode
    reason: str


class Tick(NamedTuple):
    """One step of N environments. Nothing overwrites its arrays later.

    Attributes:
        next_obs, next_action_mask: [N, ...] where the step led, before any reset.
        reward: [N] or [N, objectives], as it is learned from.
        terminated, truncated: [N].
        valid: [N], false in an idle row: one that spent the step on a reset. None if none can be.
        episodes: those that ended, by row.
        events: each with its row.
    """

    next_obs: Tree
    next_action_mask: np.ndarray | None
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    valid: np.ndarray | None
    episodes: Mapping[int, Episode]
    events: Sequence[tuple[int, dict[str, Any]]]


def weigh(rewards: np.ndarray, weights: list[float] | None) -> Any:
    """Turn rewards [..., objectives] into one number each."""
    return rewards.sum(axis=-1) if weights is None else (rewards * weights).sum(axis=-1)
