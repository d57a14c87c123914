"""What a runner's environments are told between steps, and what they answer."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from lightning_rl.schedules import Clock

GET, SET, CALL = "get_attr", "set_attr", "call"


class Order(NamedTuple):
    """To get or set the attribute `name`, or to call it. A new value is the only one of `args`."""

    verb: str
    name: str
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = {}

    def __str__(self) -> str:
        return f"trainer.envs.{self.verb}({self.name!r})"


class Progress(NamedTuple):
    """The run's clock, which goes on by about `copies` steps for each one that a copy takes."""

    clock: Clock
    copies: int


class Past(NamedTuple):
    """The orders that a new environment has missed. It follows them before its first episode."""

    changes: Sequence[Order]


Message = Order | Progress | Past


class Answer(NamedTuple):
    """An error is returned and not raised, so that a worker outlives it.

    Attributes:
        values: pickled, one for each copy that was reached.
        is_change: whether an environment that is built later needs the order too.
    """

    values: Sequence[bytes] = ()
    is_change: bool = False
    error: Exception | None = None


def add_change(changes: list[Order], order: Order) -> None:
    """A value replaces the one before, unless a call in between may have used that."""
    for position in reversed(range(len(changes) if order.verb == SET else 0)):
        if changes[position].verb == CALL:
            break
        if changes[position].name == order.name:
            del changes[position]
            break
    changes.append(order)


class Briefing:
    """All that a replacement must be told, for whoever outlives the environments."""

    def __init__(self) -> None:
        self.changes: list[Order] = []
        self._progress: list[Progress] = []

    def note(self, message: Message, answers: Iterable[Answer]) -> None:
        if isinstance(message, Progress):
            self._progress = [message]
        elif isinstance(message, Past):
            self.changes = list(message.changes)
        elif any(answer.is_change for answer in answers):
            add_change(self.changes, message)

    def messages(self) -> list[Message]:
        return [Past(self.changes), *self._progress]
