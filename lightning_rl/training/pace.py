"""How long a round is, when learning starts, and when the run ends."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass

from lightning_rl.schedules import Clock
from lightning_rl.training.data_defaults import SHORT_FRAGMENT
from lightning_rl.training.datamodule import RLDataModule

# A long round reaches the buffer in pieces of about this many steps, to bound its memory.
_STEPS_PER_PIECE = 256
_OFFLINE_ROUND = 32


@dataclass
class Quota:
    """A piece of a round: `ticks` steps of each environment, or fewer if `episodes` run out.

    Whoever collects it counts `episodes` down, by those that end on any rank. It may raise
    `ticks` to the round's `ticks_left`.
    """

    ticks: int
    episodes: float
    ticks_left: int = 0


class Pace:
    """Decides from the clock and the settings alone, and so alike on all ranks.

    Attributes:
        surplus: the steps by which the latest round overshot, as environments step together. They
            shorten the next one, which keeps the ratio of updates to steps exact.
        refill_start: the step from which the warm-up counts: 0, or where replay was lost.
    """

    def __init__(self) -> None:
        self.surplus: float = 0
        self.refill_start = 0

    def follow(self, data: RLDataModule, ranks: int, *, on_policy: bool) -> None:
        self._data, self._clock = data, data.dataset.clock
        self._ranks, self._on_policy = ranks, on_policy
        self._fragment = None if data.env.lockstep else fragment_steps(data)

    @property
    def is_warm(self) -> bool:
        return self._clock.steps >= self.refill_start + self._data.warmup_steps

    @property
    def spent_budget(self) -> str:
        """What the finished run has used up: "steps", "episodes" or "updates"."""
        if not self._data.collects:
            return "updates"
        return "steps" if self._clock.steps >= self._clock.total_steps else "episodes"

    def offline_updates(self) -> int:
        """Return how many updates the next round makes from logged steps alone, or 0."""
        left = max((self._data.total_updates or 0) - self._clock.steps, 0)
        return min(left, _OFFLINE_ROUND - self._clock.steps % _OFFLINE_ROUND)

    def fill_round(self, collect: Callable[[Quota], None]) -> int:
        """Have pieces collected until the round is full. Return how many rounds' worth that was."""
        clock, size, width = self._clock, self._data.steps_per_round, self._data.env.num_envs
        wanted = (self._data.episodes_per_round or math.inf) * self._ranks
        quota, filled, self.surplus = Quota(0, wanted), self.surplus, 0  # A failure leaves none.
        while True:
            missing, before = math.ceil((size - filled) / width), clock.steps
            quota.ticks = self._fragment or max(1, min(missing, _STEPS_PER_PIECE // width))
            quota.ticks_left = max(1, missing)
            collect(quota)
            if quota.episodes <= 0:
                return int(1 - quota.episodes / wanted)
            # A rollout keeps its length in ticks, and so holds fewer steps if some rows are idle.
            steps = (clock.steps - before) / self._ranks
            is_in_ticks = self._on_policy and self._data.spaces.agents is None
            filled += quota.ticks * width if is_in_ticks else steps
            if filled >= size:
                rounds, self.surplus = divmod(filled, size)
                return int(rounds)


def fragment_steps(data: RLDataModule) -> int:
    """Without lockstep, each piece has this many steps of each copy, so it can be ordered early."""
    if data.episodes_per_round:
        return SHORT_FRAGMENT
    return math.ceil(data.steps_per_round / data.env.num_envs)


def new_clock(data: RLDataModule) -> Clock:
    steps = (data.total_updates or 0) + (data.total_steps or 0)
    is_endless = data.total_episodes and not data.total_steps
    return Clock(sys.maxsize if is_endless else steps, total_episodes=data.total_episodes)
