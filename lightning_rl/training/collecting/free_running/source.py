"""The source whose copies each take their share of a round at their own pace."""

from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, pairwise
from time import perf_counter
from typing import Any

import cloudpickle
import numpy as np
import pytorch_lightning as pl

from lightning_rl.core.errors import RunError, UsageError, describe
from lightning_rl.core.records import Steps
from lightning_rl.core.tensor_codec import from_plain, to_plain
from lightning_rl.envs.curriculum.messages import Answer, Message, Progress
from lightning_rl.envs.records import EnvFailure
from lightning_rl.envs.state import global_generators
from lightning_rl.training.actor import Actor
from lightning_rl.training.collecting.env_source import UNSAVED, EnvSource, as_losses
from lightning_rl.training.collecting.free_running.crew import Share
from lightning_rl.training.collecting.free_running.crews import CrewHere, Crews, CrewsBeside
from lightning_rl.training.collecting.free_running.fragment import Fragment, Order
from lightning_rl.training.collecting.free_running.on_ray import CrewsOnRay
from lightning_rl.training.collecting.logged_steps import as_learned
from lightning_rl.training.collecting.waits import Waits
from lightning_rl.training.context import data_of
from lightning_rl.training.data_defaults import least_free_round
from lightning_rl.training.listener import EpisodeEnd, GameEvent
from lightning_rl.training.pace import Quota


class FreeRunning(EnvSource):
    """Sends the crews a frozen actor, and merges their fragments as `Lockstep` lays its steps out.

    Nothing that reaches the learner depends on timing or on who played it. With replay one more
    fragment is always under way, during the updates too, by weights exactly one round old.
    """

    def __init__(self, trainer: pl.Trainer) -> None:
        super().__init__(trainer)
        if self._watchers:
            raise UsageError(
                f"{type(self._watchers[0]).__name__} watches each step with on_tick, which "
                "data.env.lockstep=false does not allow. Remove it, or set that to true."
            )
        self._lead = 0 if self._learner.on_policy else 1
        # The fragments that are ordered: those that a save has waited for, and how many follow.
        self._arrived = deque[Fragment | Exception]()
        self._under_way = 0
        self._breakdown: BaseException | None = None
        self._progress: Progress | None = None
        self._waits = Waits(self._advice())
        self._crews = self._open_crews()

    def _open_crews(self) -> Crews:
        env = self._env
        count = env.workers or (env.num_envs if env.cluster else 1)
        bounds = pairwise(env.num_envs * crew // count for crew in range(count + 1))
        shares = [Share(range(a, b), self._seeds[a:b], self._first) for a, b in bounds]
        if env.cluster:
            return CrewsOnRay(env, shares)
        return CrewsBeside(env, shares) if env.workers else CrewHere(env, *shares)

    def _advice(self) -> str | None:
        least = least_free_round(self._env.num_envs, on_policy=self._learner.on_policy)
        if self._ranks.rank or data_of(self._trainer).steps_per_round >= least:
            return None
        also = "" if self._learner.on_policy else ", and data.updates_per_round in proportion"
        return f"Raise data.steps_per_round to {least}{also}."

    def start(self) -> None:
        with self._explaining():
            self._call("start")

    def tell(self, message: Message) -> list[Answer]:
        """It comes after the fragments that are ordered. Progress goes with the next one."""
        if isinstance(message, Progress):
            is_first, self._progress = self._progress is None, message
            if not is_first:
                return []
        with self._explaining():
            return list(chain.from_iterable(self._call("tell", message)))

    def close(self) -> None:
        self._crews.close()

    def metrics(self) -> dict[str, float]:
        return self._waits.take() if self._env.workers or self._env.cluster else {}

    def collect(self, actor: Actor, quota: Quota) -> Steps:
        lap, now = self._dataset.stopwatch.add, perf_counter()
        while len(self._arrived) + self._under_way <= self._lead:
            self._order(actor, quota.ticks)
        ordered = lap("acting", now)
        fragment = self._arrived.popleft() if self._arrived else self._next_fragment()
        now = lap("environment", ordered)
        if isinstance(fragment, EnvFailure):
            raise self._last_failure(fragment) from fragment
        if isinstance(fragment, Exception):
            raise fragment
        if fragment.seconds:
            self._waits.add(now - ordered, fragment.seconds)
        steps = self._counted(fragment)
        if self._counts_episodes:
            quota.episodes -= self._ranks.total(len(fragment.episodes))
        lap("storing", now)
        return steps

    def _order(self, actor: Actor, ticks: int) -> None:
        if self._learner.device.type != "cpu":
            (actor := actor.frozen()).learner.cpu()
        stride, earlier = (
            self._env.num_envs * self._ranks.size,
            len(self._arrived) + self._under_way,
        )
        start = self._clock.steps + earlier * ticks * stride
        self._send("play", Order(actor, ticks, start, stride, self._progress))
        self._under_way += 1

    def _next_fragment(self) -> Fragment | Exception:
        self._under_way -= 1
        try:
            return Fragment.merged(self._receive())
        except (UsageError, RunError) as error:
            return error

    def _counted(self, fragment: Fragment) -> Steps:
        """Put its steps on the clock, and tell of all that happened in them."""
        steps, clock, start = fragment.steps, self._clock, self._clock.steps
        self._count_restarts(fragment.restarts)
        if fragment.cut:
            self._dataset.buffer.end_episodes(fragment.cut)
        taken = len(steps.stream) if steps.valid is None else int(np.count_nonzero(steps.valid))
        clock.count_steps(self._ranks.total(taken))

        def step_after(ticks: int) -> int:
            return start + (clock.steps - start) * ticks // fragment.ticks

        self.ended += [EpisodeEnd(step_after(ticks), x) for ticks, _, x in fragment.episodes]
        self.events += [GameEvent(step_after(t), self._first + k, x) for t, k, x in fragment.events]
        steps.reward = as_learned(self._learner, steps.reward, self._env.reward_weights)
        return steps

    def state_dict(self, *, after_failure: bool) -> dict[str, Any]:
        """The copies are past the fragments that are ordered, so those are waited for and kept."""
        unsaved = {"envs": None, "streams": None, "restarts": self.restarts}
        if self._breakdown is not None:
            return unsaved
        try:
            states = dict(chain.from_iterable(x.items() for x in self._call("state_dict")))
        except RunError as failure:
            if after_failure or self._has_failed_ahead:
                return unsaved
            raise RunError(f"An environment could not be saved: {failure}") from failure
        after_failure |= self._has_failed_ahead
        envs, acting = zip(*states.values(), strict=True)
        ahead = [] if after_failure else [x for x in self._arrived if isinstance(x, Fragment)]
        return {
            "envs": self._stored(list(envs), after_failure=after_failure),
            "streams": to_plain(acting, "rank_state()"),
            "ahead": [fragment.state_dict() for fragment in ahead],
            "restarts": self.restarts,
        }

    @property
    def _has_failed_ahead(self) -> bool:
        return any(isinstance(x, Exception) for x in self._arrived)

    def load_state_dict(self, state: Mapping[str, Any]) -> list[str]:
        if "envs" in state and "streams" not in state:
            raise UsageError(
                "A run that began in lockstep cannot resume with data.env.lockstep=false or with "
                "data.env.cluster. A new run can take its weights with model.warm_start."
            )
        self.restarts = state.get("restarts", 0)
        if not state.get("envs"):  # Unless they had failed, it has only learned from logged steps.
            self.start()
            self._dataset.buffer.end_episodes()
            return as_losses([UNSAVED] * ("envs" in state))
        envs = global_generators.for_any_split(self._unstored(state["envs"]))
        states = dict(enumerate(zip(envs, from_plain(state["streams"]), strict=True)))
        with self._explaining():
            reasons = self._call("load_state_dict", states)
        self._arrived.extend(map(Fragment.from_state_dict, state["ahead"]))
        return as_losses(chain.from_iterable(reasons))

    def _call(self, method: str, *arguments: Any) -> list[Any]:
        """Return each crew's result. It comes after every fragment that is ordered."""
        while self._under_way:
            self._arrived.append(self._next_fragment())
        self._send(method, *arguments)
        return self._receive()

    def _send(self, method: str, *arguments: Any) -> None:
        try:
            call = cloudpickle.dumps((method, *arguments))
        except Exception as error:
            raise UsageError(
                "With data.env.lockstep=false the workers are sent copies of the model, but it "
                f"cannot be pickled: {describe(error)}. Leave that part out in its __getstate__, "
                "or set data.env.lockstep to true."
            ) from error
        with self._talking():
            self._crews.send(call)

    def _receive(self) -> list[Any]:
        with self._talking():
            answers = self._crews.receive()
        if errors := [x for x in answers if isinstance(x, Exception)]:
            raise min(errors, key=lambda error: getattr(error, "tick", 0))
        return answers

    @contextmanager
    def _talking(self) -> Iterator[None]:
        """Once an exchange has broken off, later answers could not be matched to their calls."""
        if self._breakdown is not None:
            raise self._breakdown
        try:
            yield
        except BaseException as error:
            self._breakdown = error
            raise
