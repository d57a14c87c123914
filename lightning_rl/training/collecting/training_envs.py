"""`trainer.envs`: the way to a run's training environments."""

import copy
import pickle
from typing import Any

from lightning_rl.core.errors import UsageError
from lightning_rl.core.state_codec import encode
from lightning_rl.core.tensor_codec import from_plain, to_plain
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.curriculum.messages import (
    CALL,
    GET,
    SET,
    Briefing,
    Message,
    Order,
    Past,
    Progress,
)
from lightning_rl.schedules import Clock
from lightning_rl.training.collecting.source import Source

_TRAINERS_OWN = ("reset", "step", "close")


class TrainingEnvs:
    """`trainer.envs`, for callbacks. It reaches this rank's training copies, in workers too.

    A change takes effect at once. It is kept by a resume, and when a failed environment is rebuilt.
    Evaluation has environments of its own, which are left alone.

    Examples:
        >>> class Harder(rl.Listener):
        ...     def on_evaluation(self, trainer, score):
        ...         gravity = trainer.envs.get_attr("gravity")[0]
        ...         trainer.envs.set_attr("gravity", gravity + 1)
    """

    def __init__(self) -> None:
        self._source: Source | None = None
        self._briefing = Briefing()
        self._scheduled: tuple[str, ...] = ()

    def get_attr(self, name: str) -> list[Any]:
        """Return a copy of the attribute for each environment, or for each batched simulator."""
        return self._tell(Order(GET, name))

    def set_attr(self, name: str, value: Any) -> None:
        """Set it where it is: in the outermost wrapper that has it, or in the environment."""
        if name in self._scheduled:
            raise UsageError(
                f"{Order(SET, name)} would be undone by data.env.schedules.{name}. Use one of them."
            )
        self._tell(Order(SET, name, (value,)))

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        """Call the method, and return its results as `get_attr` does.

        A new environment gets the same calls again, except those that only asked: they had no
        arguments, returned something and changed no attribute.
        """
        if name in _TRAINERS_OWN:
            raise UsageError(
                f"{Order(CALL, name)} would spoil the episodes that the run is learning from. Call "
                "a method that only changes what the next episode is like."
            )
        return self._tell(Order(CALL, name, args, kwargs))

    def open(self, source: Source, config: EnvConfig, clock: Clock, ranks: int) -> None:
        """Call it before the source starts or is restored."""
        self._source, self._scheduled = source, tuple(config.schedules)
        self._clock, self._copies = clock, config.num_envs * ranks
        if self._briefing.changes:
            self._tell(Past(self._briefing.changes))
        self.tell_progress()

    def tell_progress(self) -> None:
        if self._scheduled:
            self._tell(Progress(copy.copy(self._clock), self._copies))

    def close(self) -> None:
        self._source = None

    def state_dict(self) -> list[Any]:
        """The changes, for environments whose own state is lost."""
        return [to_plain(tuple(order)) for order in self._briefing.changes]

    def load_state_dict(self, state: list[Any]) -> None:
        self._briefing.changes = [Order(*fields) for fields in from_plain(state)]

    def _tell(self, message: Message) -> list[Any]:
        if self._source is None:
            raise UsageError(
                "trainer.envs has no environments now. They are open from a callback's "
                "on_train_start to its on_train_end. Give first values as data.env.kwargs."
            )
        if isinstance(message, Order):
            for value in (*message.args, *message.kwargs.values()):
                encode(value, f"An argument of {message}", id)  # Refuses what cannot be saved.
            message = copy.deepcopy(message)
        answers = self._source.tell(message)
        self._briefing.note(message, answers)
        for answer in answers:
            if answer.error is not None:
                raise answer.error
        return [pickle.loads(value) for answer in answers for value in answer.values]
