"""A run's clock, and values that follow it."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lightning_rl.core.errors import UsageError
from lightning_rl.settings import checks


@dataclass
class Clock:
    """How far a run is. Steps and episodes are summed over environments and ranks.

    Every rank holds the same clock, so whatever is decided from it is decided alike on all.
    Only its own methods change it.
    """

    total_steps: int = 0
    steps: int = 0
    episodes: int = 0
    updates: int = 0
    updates_owed: int = 0
    round_start: int = 0
    round_updates: int = 0
    total_episodes: int | None = None
    round_start_episodes: int = 0

    def begin_round(self) -> None:
        self.round_start, self.round_updates = self.steps, 0
        self.round_start_episodes = self.episodes

    def count_steps(self, steps: int) -> None:
        self.steps += steps

    def count_episodes(self, episodes: int) -> None:
        self.episodes += episodes

    def owe_updates(self, updates: int) -> None:
        """Set how many updates come before the next round."""
        self.updates_owed = updates

    def count_updates(self, updates: int) -> None:
        self.updates += updates
        self.round_updates += updates
        self.updates_owed -= updates

    def restore(self, saved: Mapping[str, Any], *, keep_budget: bool) -> None:
        """Take a checkpoint's fields. A budget that is kept must reach that far."""
        if keep_budget and self.is_spent(saved["round_start"], 0):
            raise UsageError(
                f"data.total_steps={self.total_steps}, but the run is already at step "
                f"{saved['steps']}. Raise it."
            )
        if keep_budget and self.is_spent(0, saved["round_start_episodes"]):
            raise UsageError(
                f"data.total_episodes={self.total_episodes}, but the run is already at episode "
                f"{saved['episodes']}. Raise it."
            )
        kept = ("total_steps", "total_episodes") if keep_budget else ()
        vars(self).update({name: x for name, x in saved.items() if name not in kept})

    @property
    def position(self) -> int:
        """The steps, less the share of the latest round whose updates are still owed."""
        return self.position_after(self.round_updates)

    def position_after(self, round_updates: int) -> int:
        if not self.updates_owed:
            return self.steps
        length, updates = self.steps - self.round_start, self.round_updates + self.updates_owed
        return self.round_start + length * round_updates // updates

    @property
    def finished(self) -> bool:
        return not self.updates_owed and self.is_spent(self.steps, self.episodes)

    def is_spent(self, steps: int, episodes: int) -> bool:
        """Whether that many steps or episodes use the run's budget up."""
        return steps >= self.total_steps or episodes >= (self.total_episodes or math.inf)

    @property
    def share_done(self) -> float:
        by_episodes = self.episodes / (self.total_episodes or math.inf)
        return min(1.0, max(self.steps / self.total_steps, by_episodes))

    def crossed(self, every_steps: int) -> bool:
        """Whether the latest round's steps reached a multiple of `every_steps` (0 is never)."""
        return every_steps > 0 and self.steps // every_steps > self.round_start // every_steps

    def crossed_episodes(self, every: int) -> bool:
        """`crossed`, for a period in episodes."""
        return every > 0 and self.episodes // every > self.round_start_episodes // every

    def due(self, every_steps: int) -> bool:
        """Whether periodic work is due: after a round that crossed the period, and at the end."""
        if self.updates_owed or not every_steps:
            return False
        return self.finished or self.crossed(every_steps)


@dataclass(frozen=True)
class Schedule:
    """A value that moves from `start` to `end` over `steps` or `episodes`, and then stays.

    The length is absolute, so raising `total_steps` never changes a run's past.
    `shape` is "linear" or "exponential".

    Examples:
        >>> model = rl.DQN(epsilon=rl.Schedule(1.0, 0.05, steps=20_000))
    """

    start: float
    end: float
    steps: int | None = None
    episodes: int | None = None
    shape: str = "linear"

    def changed_by(self, given: Any) -> Any:
        """Return what is `given` in place of this default, with any fields that it leaves out."""
        if not isinstance(given, Mapping):
            return given
        kept = ("start", "end", "shape") if given.keys() & {"steps", "episodes"} else vars(self)
        return {name: x for name, x in vars(self).items() if name in kept and x is not None} | {
            **given
        }

    def at(self, clock: Clock) -> float:
        done = clock.episodes / self.episodes if self.episodes else clock.steps / (self.steps or 1)
        if done >= 1:
            return self.end
        if self.shape == "exponential":
            return float(self.start * (self.end / self.start) ** done)
        return self.start + (self.end - self.start) * done


ScheduleLike = float | Schedule | dict[str, Any]


def as_schedule(
    key: str, value: ScheduleLike, *, low: float = 0, high: float = math.inf
) -> Schedule:
    """Check a number, a schedule or a schedule's fields; its values lie from `low` to `high`."""
    if isinstance(value, Schedule):
        value = dataclasses.asdict(value)
    if callable(value):
        raise UsageError(
            f"{key} is a function, which a checkpoint cannot hold. Give a number, or a schedule "
            "such as rl.Schedule(3e-4, 0, steps=100_000)."
        )
    if not isinstance(value, Mapping):
        constant = checks.number(key, value, low=low, high=high)
        return Schedule(constant, constant, steps=1)

    checks.known_keys(f"{key}.", value, [field.name for field in dataclasses.fields(Schedule)])
    given = {name: field for name, field in value.items() if field is not None}
    lengths = given.keys() & {"steps", "episodes"}
    if not given.keys() >= {"start", "end"} or len(lengths) != 1:
        raise UsageError(
            f"{key}={given} is not a whole schedule. Give start, end, and either steps or "
            "episodes, as in {start: 1.0, end: 0.1, steps: 10000}; null removes a field."
        )
    shape = checks.choice(f"{key}.shape", given.get("shape", "linear"), ("linear", "exponential"))
    low, above = (0, True) if shape == "exponential" else (low, False)
    start, end = (
        checks.number(f"{key}.{name}", given[name], low=low, high=high, above=above)
        for name in ("start", "end")
    )
    length = {name: checks.count(f"{key}.{name}", given[name]) for name in lengths}
    return Schedule(start, end, shape=shape, **length)
