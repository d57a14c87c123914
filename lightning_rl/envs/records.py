"""What environments give the loop: columns with a row for each, and their episodes."""

import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from lightning_rl.core.errors import RunError, describe
from lightning_rl.core.nested import Tree, join
from lightning_rl.envs.reading.readers import RESET_SIGNATURE, BadOutput, column_name
from lightning_rl.envs.timeout import Timeout

# An environment that calls `sys.exit` has failed too.
ENV_ERRORS = (Exception, SystemExit)
_LONGEST_SHOWN = 200


class EnvFailure(RunError):
    """An environment raised, died or returned something wrong. Callers add where and when.

    `env` is its row, or None if a batched simulator failed as a whole. `tick` counts its
    steps before this one that the run's clock has yet to count.
    """

    env: int | None = None
    tick = 0
    is_bad_output = False

    def advice(self, max_restarts: int) -> str:
        if max_restarts:
            return f" All of data.env.max_restarts={max_restarts} are used up."
        if self.is_bad_output:
            return ""
        return " To rebuild the environment and go on, set data.env.max_restarts."


def failure_of(error: BaseException, call: str, given: str = "") -> EnvFailure:
    """`given` names the arguments of the `call` that raised `error`."""
    if isinstance(error, TypeError) and re.search("reset.*keyword.*'(seed|options)'", str(error)):
        error = BadOutput(f"{RESET_SIGNATURE} ({error})")
    if isinstance(error, BadOutput):
        failure = EnvFailure(f"{error}.")
        failure.env, failure.is_bad_output = error.row, True
        return failure
    what = error if isinstance(error, Timeout) else f"raised {describe(error)}"
    given = given and f" It was given {textwrap.shorten(given, _LONGEST_SHOWN)}."
    return EnvFailure(f"its {call} {what}.{given}")


class View(NamedTuple):
    """What the agent acts on: in a runner, `obs` [N, ...], `action_mask` [N, actions] and [N]."""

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

    def cost(self, name: str) -> float:
        """Return the sum of one of `data.env.signals`."""
        return self.details.get(column_name(name), 0.0)

    @property
    def extras(self) -> dict[str, float]:
        """All that is reported beside the return and the length, by name."""
        if not self.objectives:
            return self.details.copy()
        return {f"return_{i}": x for i, x in enumerate(self.objectives)} | self.details


@dataclass(frozen=True)
class LostEpisode:
    """An episode that failed or could not be restored, as far as it had got."""

    episode: Episode
    reason: str


class Tick(NamedTuple):
    """One step of N environments. Nothing overwrites its arrays later.

    Attributes:
        next_obs, next_action_mask: [N, ...] where the step led, before any reset.
        reward: [N] or [N, objectives], as it is learned from.
        terminated, truncated: [N].
        valid: [N], false in an idle row: one that spent the step on a reset, or on being rebuilt.
            None if none can be.
        episodes: those that ended, by row.
        events: each with its row.
        lost: by row, those that ended because their environment failed, which was then rebuilt.
        restarts: the failures that made that necessary.
        signals: [N, K] the numbers of `data.env.signals`. None if there are none, or all rows idle.
    """

    next_obs: Tree
    next_action_mask: np.ndarray | None
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    valid: np.ndarray | None
    episodes: Mapping[int, Episode]
    events: Sequence[tuple[int, dict[str, Any]]]
    lost: Mapping[int, Episode] = {}
    restarts: Sequence[EnvFailure] = ()
    signals: np.ndarray | None = None


def joined_signals(ticks: Sequence[Tick], names: Sequence[str]) -> np.ndarray | None:
    """Return those of `ticks`, one after another."""
    if not names:
        return None
    parts = [
        np.zeros((len(x.reward), len(names))) if x.signals is None else x.signals for x in ticks
    ]
    return np.concatenate(parts, dtype=np.float32)


def named_signals(ticks: Sequence[Tick], names: Sequence[str]) -> dict[str, np.ndarray]:
    """`joined_signals`, as `Steps` has them."""
    joined = joined_signals(ticks, names)
    return {} if joined is None else dict(zip(names, joined.T, strict=True))


def weigh(rewards: np.ndarray, weights: list[float] | None) -> Any:
    """Turn rewards [..., objectives] into one number each."""
    return rewards.sum(axis=-1) if weights is None else (rewards * weights).sum(axis=-1)


def idle_tick(view: View) -> Tick:
    """Return the tick in which all of a runner's environments were rebuilt, and now show `view`."""
    terminated, truncated, valid = np.zeros((3, len(view.episode_start)), bool)
    return Tick(*view[:2], np.zeros(len(valid)), terminated, truncated, valid, {}, ())


def with_like_rewards(columns: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Give rewards [N] of idle rows alone the shape of the others, which may be [N, objectives]."""
    shape = max(column.shape[1:] for column in columns)
    return [x if x.shape[1:] == shape else np.zeros((len(x), *shape)) for x in columns]
