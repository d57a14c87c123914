"""What environments give the loop."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from lightning_rl.errors import RunError
from lightning_rl.nested import Tree, join


class EnvFailure(RunError):
    """An environment raised, died or returned something wrong. Callers add where and when."""

    env = 0


class View(NamedTuple):
    """What the agent acts on."""

    obs: Tree
    action_mask: np.ndarray | None
    episode_start: bool


def stack_views(views: Sequence[View]) -> tuple[Tree, np.ndarray | None, Sequence[bool]]:
    """Return the observations [N, ...], masks [N, choices] and episode starts of `views`."""
    obs, masks, starts = zip(*views)  # noqa: B905 (`strict` doubles its cost, at every step)
    stacked = np.array(obs) if isinstance(obs[0], np.ndarray) else join(obs)
    return stacked, None if masks[0] is None else np.array(masks), starts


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
        return {f"return_{i}": x for i, x in enumerate(self.objectives)} | self.details


class Step(NamedTuple):
    """What is learned from one step, and the episode if this step ended it."""

    next_obs: Tree
    next_action_mask: np.ndarray | None
    reward: Any
    terminated: bool
    truncated: bool
    episode: Episode | None
    events: Sequence[dict[str, Any]] = ()
