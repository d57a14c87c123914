"""An environment's side of a curriculum."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from lightning_rl.core.errors import UsageError, notices
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.curriculum.attributes import carry_out, find_attribute
from lightning_rl.envs.curriculum.messages import (
    CALL,
    SET,
    Answer,
    Message,
    Order,
    Past,
    Progress,
    add_change,
)
from lightning_rl.envs.records import EnvFailure

# An episode among those that a resume would play again, and the steps taken in it.
Moment = tuple[int, int]
BEFORE_RESET = -1


class Follower:
    """Carries out orders and schedules, and remembers the changes that they made.

    A resume that plays episodes again must make each change at its moment. So those since the
    latest `mark` are kept apart, each with its own.

    Attributes:
        steps: those of one copy since the latest `Progress`. Whoever steps it counts them.
    """

    def __init__(self, config: EnvConfig, env: Any) -> None:
        self._env, self._schedules = env, config.checked_schedules()
        self._given = config.schedules
        self._changes: list[Order] = []
        self._recent: list[tuple[Moment, Order]] = []
        self._missed: list[Order] = []
        self._to_replay: deque[tuple[Moment, Order]] = deque()
        self._progress: Progress | None = None
        self._whole: dict[str, bool] = {}
        self.steps = 0

    def tell(self, message: Message, moment: Moment | None = None) -> Answer:
        """Without a `moment`, it is not told apart from earlier changes."""
        if isinstance(message, Past):
            self._missed = list(message.changes)
            return Answer()
        if isinstance(message, Progress):
            self._progress, self.steps = message, 0
            try:
                self._whole = self._whole or {x: self._is_whole(x) for x in self._schedules}
            except UsageError as error:
                return Answer(error=error)
            return Answer()
        if (answer := carry_out(self._env, message)).is_change:
            if moment is None:
                add_change(self._changes, message)
            else:
                self._recent.append((moment, message))
        return answer

    def follow_schedules(self, moment: Moment | None = None) -> None:
        if self._progress is None:
            return
        clock, copies = self._progress
        clock = replace(clock, steps=clock.steps + self.steps * copies)
        for name, schedule in self._schedules.items():
            value = round(schedule.at(clock)) if self._whole[name] else schedule.at(clock)
            if error := self.tell(Order(SET, name, (value,)), moment).error:
                raise EnvFailure(f"data.env.schedules.{name} could not be followed: {error}")

    def mark(self) -> None:
        """Note that no replay will start before now."""
        for _, order in self._recent:
            add_change(self._changes, order)
        self._recent = []

    def catch_up(self, reset: Callable[[], Any]) -> None:
        """Make the changes that were missed. A method may count on an earlier `reset`."""
        missed, self._missed = self._missed, []
        if any(order.verb == CALL for order in missed):
            reset()
        for order in missed:
            self._repeat(order, None)

    def replay(self, until: Moment | None = None) -> None:
        """Make the loaded changes up to a moment, or all that are left."""
        while self._to_replay and (until is None or self._to_replay[0][0] <= until):
            moment, order = self._to_replay.popleft()
            self._repeat(order, moment)

    def take_over_from(self, broken: "Follower") -> None:
        broken.mark()
        self._missed = [*broken._changes, *broken._missed]
        self._progress, self._whole, self.steps = broken._progress, broken._whole, broken.steps

    def state_dict(self) -> Any:
        recent = [(moment, tuple(order)) for moment, order in self._recent]
        return (list(map(tuple, self._changes)), recent) if self._changes or recent else None

    def load_state_dict(self, state: Any) -> None:
        """Take the place of any `Past`. Nothing changes before `catch_up` and `replay`."""
        changes, recent = state or ((), ())
        self._missed = [Order(*fields) for fields in changes]
        self._to_replay = deque((moment, Order(*fields)) for moment, fields in recent)

    def _repeat(self, order: Order, moment: Moment | None) -> None:
        if error := self.tell(order, moment).error:
            notices.warning("A rebuilt environment goes on without an earlier change: %s", error)

    def _is_whole(self, name: str) -> bool:
        """An integer stays one, unless its schedule is written with fractions."""
        key = f"data.env.schedules.{name}"
        value = find_attribute(self._env, name, key).get()[0]
        if callable(value) or not (value is None or isinstance(value, Real | np.bool_)):
            raise UsageError(
                f"{key} would put a number in place of a {type(value).__name__}. Name an attribute "
                "that is a number, or a property whose setter spreads one."
            )
        given = self._given[name]
        ends = (given["start"], given["end"]) if isinstance(given, dict) else (given,)
        return all(isinstance(x, Integral) for x in (value, *ends))
