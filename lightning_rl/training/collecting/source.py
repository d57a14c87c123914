"""Where a run's own steps come from."""

from collections.abc import Mapping
from typing import Any

from lightning_rl.core.errors import UsageError
from lightning_rl.core.records import Steps
from lightning_rl.envs.curriculum.messages import Answer, Message
from lightning_rl.training.actor import Actor
from lightning_rl.training.listener import EpisodeEnd, GameEvent
from lightning_rl.training.pace import Quota


class Source:
    """One rank's environments. This base has none, as in a run that learns from logs alone.

    Attributes:
        ended, events: what has happened since the collector last took them.
        restarts: how many failed environments the run has rebuilt.
    """

    def __init__(self) -> None:
        self.ended: list[EpisodeEnd] = []
        self.events: list[GameEvent] = []
        self.restarts = 0

    def start(self) -> None:
        """Begin new episodes."""

    def collect(self, actor: Actor, quota: Quota) -> Steps:
        """Return a piece of a round, and count all ranks' steps on the clock."""
        raise NotImplementedError

    def salvage(self) -> Steps | None:
        """Return the steps that `collect` had taken when it failed."""
        return None

    def metrics(self) -> dict[str, float]:
        """Return what to log for the time since the last call, by tag."""
        return {}

    def tell(self, message: Message) -> list[Answer]:
        """Pass a curriculum's message on to the environments. It may come before `start`."""
        raise UsageError(
            "trainer.envs and data.env.schedules need training environments that they can reach, "
            "and this run has none. Remove them."
        )

    def state_dict(self, *, after_failure: bool) -> dict[str, Any]:
        """Return plain data. Its keys stand beside those of `Actor.state_dict`."""
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> list[str]:
        """Go on from `state`, in place of `start`. Return what is lost, in words."""
        return []

    def close(self) -> None:
        pass
