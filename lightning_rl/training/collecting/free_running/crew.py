"""One worker's copies, each with an actor of its own. It is the same wherever it runs."""

import threading
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import torch

from lightning_rl.core import nested
from lightning_rl.core.errors import RunError, UsageError, describe
from lightning_rl.core.records import Actions
from lightning_rl.core.seeds import spawn_seed
from lightning_rl.core.state_codec import is_same
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.curriculum.messages import Answer, Message
from lightning_rl.envs.records import EnvFailure, Episode, View
from lightning_rl.envs.runner import Runner, open_runner
from lightning_rl.training.actor import Actor
from lightning_rl.training.collecting.episode_reports import EpisodeReports
from lightning_rl.training.collecting.free_running.fragment import Fragment, Order, placed
from lightning_rl.training.collecting.turns import Turn, steps_of, truncate_lost

# The crews of one process share the networks and torch's generator.
_acting = threading.Lock()


class Share(NamedTuple):
    """A crew's `streams` among its rank's, whose first copy has the number `rank_offset`."""

    streams: range
    seeds: list[int]
    rank_offset: int


@dataclass
class _Stream:
    """What a copy's acting carries from one fragment to the next.

    Attributes:
        own: the entries of `rank_state` that its acting has changed. The rest follow the learner's.
        recall: its actor's memory.
        lost: the episodes that a restore has cut short, which the next fragment reports.
    """

    own: dict[str, Any]
    recall: dict[str, Any] = field(default_factory=dict)
    lost: list[dict[str, Any]] = field(default_factory=list)

    def actor_from(self, shared: Actor) -> Actor:
        actor = shared.copy()
        actor.learner.clock = replace(shared.learner.clock)
        actor.learner.load_rank_state(actor.learner.rank_state() | self.own)
        vars(actor).update(self.recall)
        return actor

    def keep(self, actor: Actor, learners_state: dict[str, Any]) -> None:
        self.recall = {"state": actor.state, "ages": actor.ages}
        self.own = {
            key: value
            for key, value in actor.learner.rank_state().items()
            if key in self.own or not is_same(value, learners_state.get(key))
        }


class Crew:
    """Each copy is acted for alone, since the size of a batch can change its rounding."""

    def __init__(self, config: EnvConfig, share: Share) -> None:
        self._config, self._share = replace(config, num_envs=len(share.streams)), share
        self._streams = [
            _Stream({"rng": np.random.default_rng(spawn_seed(x, "acting"))}) for x in share.seeds
        ]
        self._reports, self._is_open = EpisodeReports(), False
        self._failure: Exception | None = None
        self._tick = 0
        self.is_dismissed = self.has_started = False

    def answer(self, method: str, *arguments: Any) -> Any:
        """Return what the method gives, or its error."""
        if self._failure is not None and method == "play":
            return self._failure
        self._tick = 0
        try:
            if not self._is_open:
                self._open()
            return getattr(self, method)(*arguments)
        except EnvFailure as failure:
            error: Exception = self._placed(failure)
        except (UsageError, RunError) as ours:
            error = ours
        except Exception as other:
            error = RunError(f"Collecting without lockstep raised {describe(other)}")
        if method == "play":
            self._failure = error
        return error

    def _open(self) -> None:
        first_number = self._share.rank_offset + self._share.streams.start
        self._runner: Runner = open_runner(self._config, self._share.seeds, first_number)
        self._is_open = True

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self._runner.close()

    def start(self) -> None:
        self._runner.start()
        self.has_started = True

    def tell(self, message: Message) -> list[Answer]:
        return self._runner.tell(message)

    @torch.no_grad()
    def play(self, order: Order) -> Fragment:
        began, streams = perf_counter(), self._share.streams
        if order.progress is not None:
            clock = replace(order.progress.clock, steps=order.start)
            self._runner.tell(order.progress._replace(clock=clock))
        with _acting:
            actors = [stream.actor_from(order.actor) for stream in self._streams]
        seeds = [int(stream.own["rng"].integers(2**31)) for stream in self._streams]
        lost = [(row, Episode(**x)) for row, of in enumerate(self._streams) for x in of.lost]
        cut, episodes = [row for row, _ in lost], [(0, row, x) for row, x in lost]
        turns: list[Turn] = []
        restarts: list[EnvFailure] = []
        events = []
        for self._tick in range(order.ticks):
            if self.is_dismissed:
                raise RunError("The run has ended.")
            view, ticks = self._runner.view, self._tick + 1
            with _acting:
                actions = self._act(actors, seeds, view, order.start + self._tick * order.stride)
            tick = self._runner.step(actions.action)
            restarts += map(self._placed, tick.restarts)
            cut += truncate_lost(tick, turns)
            turns.append(Turn(view, actions, tick))
            self._reports.forget(tick.lost)
            ended = self._reports.complete(tick, actions.reports, order.actor.learner)
            episodes += [(ticks, row, x) for row, x in (*tick.lost.items(), *ended.items())]
            events += [(ticks, streams[row], fields) for row, fields in tick.events]
        for stream, actor in zip(self._streams, actors, strict=True):
            stream.keep(actor, order.actor.learner.rank_state())
            stream.lost = []
        steps = steps_of(turns, self._config)
        return Fragment(
            replace(steps, stream=steps.stream + streams.start),
            order.ticks,
            episodes=[(ticks, streams[row], x) for ticks, row, x in episodes if x.length],
            events=events,
            restarts=restarts,
            cut=[streams[row] for row in cut],
            seconds=[perf_counter() - began],
        )

    def _act(self, actors: list[Actor], seeds: list[int], view: View, step: int) -> Actions:
        chosen = []
        for row, (actor, seed) in enumerate(zip(actors, seeds, strict=True)):
            actor.learner.clock.steps = step
            torch.default_generator.manual_seed(seed + self._tick)  # In case `act` draws from it.
            # A copy, since what is stored must not change if an encoder works in place.
            chosen.append(actor(View(*nested.take_rows(view, [row]))))
        return Actions(*nested.join(chosen, np.concatenate))

    def _placed(self, failure: EnvFailure) -> EnvFailure:
        return placed(failure, self._tick, self._share.streams[failure.env or 0])

    def state_dict(self) -> dict[int, tuple[dict[str, Any], dict[str, Any]]]:
        """Return the state of each stream's environment, and that of its acting."""
        totals = self._reports.totals
        acting = [
            vars(stream) | {"reports": None if totals is None else totals[row].copy()}
            for row, stream in enumerate(self._streams)
        ]
        states = zip(self._runner.state_dict(), acting, strict=True)
        return dict(zip(self._share.streams, states, strict=True))

    def load_state_dict(self, states: dict[int, tuple[Any, dict[str, Any]]]) -> list[str]:
        """Take its own streams from `states`. Return why any episodes were lost."""
        envs, acting = zip(*(states[x] for x in self._share.streams), strict=True)
        self._streams = [_Stream(x["own"], x["recall"], list(x["lost"])) for x in acting]
        totals = [x["reports"] for x in acting]
        self._reports.totals = None if totals[0] is None else np.array(totals)
        lost = {row: x for row, x in enumerate(self._runner.load_state_dict(envs)) if x}
        self.has_started = True
        self._reports.forget(lost)
        for row, loss in lost.items():
            self._streams[row].lost.append(vars(loss.episode))
        return [loss.reason for loss in lost.values()]
