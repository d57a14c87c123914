"""What a crew is asked to play, and what it hands back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple, Self

import numpy as np

from lightning_rl.core import nested
from lightning_rl.core.records import Steps
from lightning_rl.core.tensor_codec import from_plain, to_plain
from lightning_rl.envs.curriculum.messages import Progress
from lightning_rl.envs.records import EnvFailure, Episode, with_like_rewards
from lightning_rl.training.actor import Actor


class Order(NamedTuple):
    """`ticks` steps of each copy. The clock starts at `start`, and each tick adds `stride`."""

    actor: Actor
    ticks: int
    start: int
    stride: int
    progress: Progress | None = None


@dataclass
class Fragment:
    """Equally many steps of some streams, which take turns in `steps`.

    Attributes:
        episodes, events: each after the number of ticks until it, and its stream.
        restarts: the failures of environments that were then rebuilt.
        cut: the streams whose episode was lost with no step here to mark as its last.
        seconds: how long it took each crew.
    """

    steps: Steps
    ticks: int
    episodes: list[tuple[int, int, Episode]]
    events: list[tuple[int, int, dict[str, Any]]]
    restarts: list[EnvFailure]
    cut: list[int]
    seconds: list[float] = field(default_factory=list)

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> Self:
        """Sort all by tick and then by stream, so that no trace is left of who played what."""

        def of_all(name: str) -> list[Any]:
            return list(chain.from_iterable(map(attrgetter(name), parts)))

        ticks, rewards = parts[0].ticks, with_like_rewards([x.steps.reward for x in parts])
        columns = [vars(replace(x.steps, reward=y)) for x, y in zip(parts, rewards, strict=True)]

        def side_by_side(leaves: Sequence[np.ndarray]) -> np.ndarray:
            blocks = [x.reshape(ticks, len(x) // ticks, *x.shape[1:]) for x in leaves]
            rows = sum(map(len, leaves))
            return np.concatenate(blocks, axis=1).reshape(rows, *leaves[0].shape[1:])

        return cls(
            Steps(**nested.join(columns, side_by_side)),
            ticks,
            episodes=sorted(of_all("episodes"), key=itemgetter(0, 1)),
            events=sorted(of_all("events"), key=itemgetter(0, 1)),
            restarts=sorted(of_all("restarts"), key=attrgetter("tick", "env")),
            cut=sorted(of_all("cut")),
            seconds=of_all("seconds"),
        )

    def state_dict(self) -> dict[str, Any]:
        state = {
            "steps": vars(self.steps),
            "ticks": self.ticks,
            "episodes": [(*place, vars(episode)) for *place, episode in self.episodes],
            "events": self.events,
            "restarts": [(x.tick, x.env, str(x)) for x in self.restarts],
            "cut": self.cut,
        }
        return dict(to_plain(state, "the round that was collected ahead"))

    @classmethod
    def from_state_dict(cls, plain: Mapping[str, Any]) -> Self:
        state = from_plain(plain)
        state["steps"] = Steps(**state["steps"])
        state["episodes"] = [(*place, Episode(**x)) for *place, x in state["episodes"]]
        state["restarts"] = [placed(EnvFailure(x), tick, env) for tick, env, x in state["restarts"]]
        return cls(**state)


def placed(failure: EnvFailure, tick: int, stream: int) -> EnvFailure:
    failure.tick, failure.env = tick, stream
    return failure
