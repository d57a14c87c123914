"""The source whose environments all take a step together."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import pytorch_lightning as pl

from lightning_rl.core import nested
from lightning_rl.core.errors import RunError, notices
from lightning_rl.core.records import Actions, Steps
from lightning_rl.core.seeds import spawn_seed
from lightning_rl.core.tensor_codec import from_plain, to_plain
from lightning_rl.envs.records import (
    EnvFailure,
    Episode,
    LostEpisode,
    Tick,
    View,
    with_like_rewards,
)
from lightning_rl.envs.runner import open_runner
from lightning_rl.training.actor import Actor
from lightning_rl.training.collecting.episode_reports import EpisodeReports
from lightning_rl.training.collecting.logged_steps import as_learned
from lightning_rl.training.collecting.source import Source
from lightning_rl.training.collecting.stored_envs import (
    as_columns,
    as_rows,
    with_values,
    without_values,
)
from lightning_rl.training.context import callbacks_of, data_of, learner_of
from lightning_rl.training.listener import EpisodeEnd, GameEvent, Listener
from lightning_rl.training.pace import Quota
from lightning_rl.training.ranks import Ranks

_joined = partial(nested.join, combine=np.concatenate)


class _Turn(NamedTuple):
    view: View
    actions: Actions
    tick: Tick


class Lockstep(Source):
    """Row m of its steps is environment m % N's."""

    def __init__(self, trainer: pl.Trainer) -> None:
        super().__init__()
        self._trainer, self._learner, self._ranks = trainer, learner_of(trainer), Ranks(trainer)
        data, self._clock = data_of(trainer), self._learner.clock
        self._env, self._dataset = data.env, data.dataset
        self._counts_episodes = bool(data.episodes_per_round)
        listeners = callbacks_of(trainer, Listener)
        self._watchers = [x for x in listeners if type(x).on_tick is not Listener.on_tick]
        self._turns: list[_Turn] = []
        self._reports = EpisodeReports()
        self._told_unsaved: set[str] = set()
        self._first = self._ranks.rank * self._env.num_envs
        path = ("env", self._ranks.rank, self._clock.steps)
        seeds = [spawn_seed(data.seed, *path, i) for i in range(self._env.num_envs)]
        with self._explaining():
            self._runner = open_runner(self._env, seeds, self._first)

    def start(self) -> None:
        with self._explaining():
            self._runner.start()

    def close(self) -> None:
        self._runner.close()

    def collect(self, actor: Actor, quota: Quota) -> Steps:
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
            self._turns.append(_Turn(view, actions, tick))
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
        (views, actions, ticks), self._turns = zip(*self._turns, strict=True), []
        rewards = [x.reward for x in ticks]
        reward = np.concatenate(with_like_rewards(rewards) if self._env.max_restarts else rewards)
        return Steps(
            obs=_joined([x.obs for x in views]),
            action=_joined([x.action for x in actions]),
            reward=as_learned(self._learner, reward, self._env.reward_weights),
            next_obs=_joined([x.next_obs for x in ticks]),
            terminated=np.concatenate([x.terminated for x in ticks]),
            truncated=np.concatenate([x.truncated for x in ticks]),
            action_mask=_joined([x.action_mask for x in views]),
            next_action_mask=_joined([x.next_action_mask for x in ticks]),
            extras=_joined([x.extras for x in actions]) or {},
            valid=_joined([x.valid for x in ticks]),
            stream=np.arange(len(reward)) % self._env.num_envs,
        )

    def _note(self, tick: Tick, reports: dict[str, np.ndarray] | None) -> None:
        step = self._clock.steps
        self.events += [GameEvent(step, self._first + row, fields) for row, fields in tick.events]
        episodes = self._reports.complete(tick, reports, self._learner)
        self.ended += [EpisodeEnd(step, episode) for episode in episodes.values()]

    def _note_restarts(self, tick: Tick) -> None:
        """Count them, and close the episodes that they cost as truncated."""
        for failure in tick.restarts:
            if self.restarts >= self._env.max_restarts:
                raise self._last_failure(failure) from failure
            self.restarts += 1
            notices.warning("%s It is rebuilt.", self._explain(failure, self._step_of(failure)))
        for env in tick.lost:
            if tick.valid is not None and tick.valid[env]:
                tick.truncated[env] = True
            elif self._turns:
                self._turns[-1].tick.truncated[env] = True
            else:
                self._dataset.buffer.end_episodes([env])
        self._lose(tick.lost)

    def _lose(self, episodes: Mapping[int, Episode]) -> None:
        self._reports.forget(episodes)
        self.ended += [EpisodeEnd(self._clock.steps, x) for x in episodes.values() if x.length]

    def state_dict(self, *, after_failure: bool) -> dict[str, Any]:
        return {
            "envs": without_values(self._env_states(after_failure), self._env),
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
        self._tell_of_unsaved(states)
        if after_failure:  # Some have made the tick that failed, and some have not.
            states = [state | {"has_failed": True} for state in states]
        return to_plain(as_columns(states), "the environment's state")

    def load_state_dict(self, state: Mapping[str, Any]) -> list[str]:
        unsaved = LostEpisode(Episode(0.0, 0), "it could not be saved")
        if saved := state.get("envs", []):
            envs = as_rows(from_plain(with_values(saved, self._env)))
            self._tell_of_unsaved(envs)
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
        reasons = dict.fromkeys(result.reason for result in lost.values())
        return [f"an environment's episode was closed as truncated, as {x}" for x in reasons]

    def _tell_of_unsaved(self, states: list[dict[str, Any]]) -> None:
        names = dict.fromkeys(name for state in states for name in state.get("unsaved") or ())
        if new := [name for name in names if name not in self._told_unsaved]:
            self._told_unsaved.update(new)
            notices.warning(
                "A checkpoint cannot hold %s, so a resume may not be exact. To save it, give the "
                "class state_dict and load_state_dict, or use rl.register_adapter.",
                ", ".join(new),
            )

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except EnvFailure as failure:
            raise RunError(self._explain(failure, self._clock.steps)) from failure

    def _step_of(self, failure: EnvFailure) -> int:
        return self._clock.steps + self._first + (failure.env or 0) + 1

    def _last_failure(self, failure: EnvFailure) -> RunError:
        advice = failure.advice(self._env.max_restarts)
        return RunError(self._explain(failure, self._step_of(failure)) + advice)

    def _explain(self, failure: EnvFailure, step: int) -> str:
        which = "The environment" if failure.env is None else f"Environment {failure.env}"
        rank = f" of rank {self._ranks.rank}" if self._ranks.size > 1 else ""
        return f"{which}{rank} failed at step {step}: {failure}"
