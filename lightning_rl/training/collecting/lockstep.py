"""The source whose environments all take a step together."""

from collections.abc import Callable, Mapping
from time import perf_counter
from typing import Any

import numpy as np
import pytorch_lightning as pl

from lightning_rl.core import nested
from lightning_rl.core.errors import RunError
from lightning_rl.core.records import Actions, Steps
from lightning_rl.core.tensor_codec import from_plain, to_plain
from lightning_rl.envs.curriculum.messages import Answer, Message
from lightning_rl.envs.records import EnvFailure, Episode, LostEpisode, Tick, View
from lightning_rl.envs.runner import open_runner
from lightning_rl.envs.workers.runner import WorkerRunner
from lightning_rl.training.actor import Actor
from lightning_rl.training.collecting.env_source import UNSAVED, EnvSource, as_losses
from lightning_rl.training.collecting.episode_reports import EpisodeReports
from lightning_rl.training.collecting.logged_steps import as_learned
from lightning_rl.training.collecting.turns import Turn, steps_of, truncate_lost
from lightning_rl.training.collecting.waits import Waits
from lightning_rl.training.context import data_of
from lightning_rl.training.listener import EpisodeEnd, GameEvent
from lightning_rl.training.pace import Quota

_ADVICE = "In a new run, set data.env.lockstep to false: each copy then steps at its own pace."


class Lockstep(EnvSource):
    """Row m of its steps is environment m % N's."""

    def __init__(self, trainer: pl.Trainer) -> None:
        super().__init__(trainer)
        self._turns: list[Turn] = []
        self._reports = EpisodeReports()
        with self._explaining():
            self._runner = open_runner(self._env, self._seeds, self._first)
        can_run_free = data_of(trainer).spaces.batch_size is None
        self._waits = Waits(_ADVICE if can_run_free and not self._ranks.rank else None)
        if isinstance(self._runner, WorkerRunner):
            self._runner.on_wait = self._waits.add

    def start(self) -> None:
        with self._explaining():
            self._runner.start()

    def tell(self, message: Message) -> list[Answer]:
        return self._runner.tell(message)

    def close(self) -> None:
        self._runner.close()

    def metrics(self) -> dict[str, float]:
        return self._waits.take()

    def collect(self, actor: Actor, quota: Quota) -> Steps:
        return self._step_by(actor, quota)

    def _step_by(self, actor: Callable[[View], Actions], quota: Quota) -> Steps:
        runner, clock, ranks, width = self._runner, self._clock, self._ranks, self._env.num_envs
        lap, now = self._dataset.stopwatch.add, perf_counter()
        for _ in range(quota.ticks):
            obs, mask, starts = view = runner.view
            # Copies, since what is stored must not change if an encoder works in place.
            obs = obs.copy() if type(obs) is np.ndarray else nested.map_leaves(np.copy, obs)
            actions = actor(View(obs, None if mask is None else mask.copy(), starts))
            now = lap("acting", now)
            try:
                tick = runner.step(actions.action)
            except EnvFailure as failure:
                raise self._last_failure(failure) from failure
            if tick.restarts:
                self._note_restarts(tick)
            self._turns.append(Turn(view, actions, tick))
            if tick.valid is None:
                clock.count_steps(width * ranks.size)
            else:
                clock.count_steps(ranks.total(int(np.count_nonzero(tick.valid))))
            for watcher in self._watchers:
                watcher.on_tick(self._trainer, runner.render)
            now = lap("environment", now)
            if tick.episodes or tick.events or actions.reports:
                self._note(tick, actions.reports)
                now = lap("storing", now)
            if self._counts_episodes:
                # The ranks count together after every step, so that their rounds are equally long.
                quota.episodes -= ranks.total(len(tick.episodes))
                if quota.episodes <= 0:
                    break
        steps = self._take_steps()
        lap("storing", now)
        return steps

    def salvage(self) -> Steps | None:
        return self._take_steps() if self._turns else None

    def _take_steps(self) -> Steps:
        turns, self._turns = self._turns, []
        steps = steps_of(turns, self._env)
        steps.reward = as_learned(self._learner, steps.reward, self._env.reward_weights)
        return steps

    def _note(self, tick: Tick, reports: dict[str, np.ndarray] | None) -> None:
        step = self._clock.steps
        self.events += [GameEvent(step, self._first + row, fields) for row, fields in tick.events]
        episodes = self._reports.complete(tick, reports, self._learner)
        self.ended += [EpisodeEnd(step, episode) for episode in episodes.values()]

    def _note_restarts(self, tick: Tick) -> None:
        """Count them, and close the episodes that they cost as truncated."""
        self._count_restarts(tick.restarts)
        for env in truncate_lost(tick, self._turns):
            self._dataset.buffer.end_episodes([env])
        self._lose(tick.lost)

    def _lose(self, episodes: Mapping[int, Episode]) -> None:
        self._reports.forget(episodes)
        self.ended += [EpisodeEnd(self._clock.steps, x) for x in episodes.values() if x.length]

    def state_dict(self, *, after_failure: bool) -> dict[str, Any]:
        return {
            "envs": self._env_states(after_failure),
            "reports": to_plain(self._reports.totals),
            "restarts": self.restarts,
        }

    def _env_states(self, after_failure: bool) -> Any:
        try:
            states = self._runner.state_dict()
        except EnvFailure as failure:
            if after_failure:
                return None
            raise RunError(f"An environment could not be saved: {failure}") from failure
        return self._stored(states, after_failure=after_failure)

    def load_state_dict(self, state: Mapping[str, Any]) -> list[str]:
        unsaved = LostEpisode(Episode(0.0, 0), UNSAVED)
        if saved := state.get("envs", []):
            envs = self._unstored(saved)
            with self._explaining():
                results = self._runner.load_state_dict(envs)
        else:  # Unless they had failed, the run has only learned from logged steps.
            self.start()
            results = [unsaved if saved is None else None] * self._env.num_envs
        lost = {env: result for env, result in enumerate(results) if result is not None}
        self._dataset.buffer.end_episodes(list(lost))
        self.restarts = state["restarts"]
        self._reports.totals = from_plain(state["reports"])
        self._lose({env: result.episode for env, result in lost.items()})
        return as_losses(result.reason for result in lost.values())
