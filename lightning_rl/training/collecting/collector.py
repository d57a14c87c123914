"""The callback that steps the environments and fills the buffer."""

import math
from contextlib import suppress
from itertools import chain
from operator import itemgetter
from time import perf_counter
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from pytorch_lightning.trainer.states import TrainerFn

from lightning_rl.core import nested
from lightning_rl.core.actions import action_encoder
from lightning_rl.core.errors import RunError, UsageError, notices
from lightning_rl.core.records import Steps
from lightning_rl.core.seeds import spawn_seed
from lightning_rl.core.spaces import example_observation
from lightning_rl.envs.records import EnvFailure, Tick, with_like_rewards
from lightning_rl.envs.runner import NoRunner, Runner, open_runner
from lightning_rl.networks.normalizer import Normalizer
from lightning_rl.training.collecting.logged_steps import LoggedSteps, as_learned
from lightning_rl.training.collecting.rank_state import RankState
from lightning_rl.training.collecting.sole_run import SoleRun
from lightning_rl.training.context import agent_of, callbacks_of, data_of
from lightning_rl.training.listener import EpisodeEnd, GameEvent, Listener
from lightning_rl.training.ranks import Ranks, abandon_group_at_exit

# A long round reaches the buffer in pieces of about this many steps, to bound its memory.
_STEPS_PER_PIECE = 256
_OFFLINE_ROUND = 32
# A tick is kept as (obs, action, mask, extras), followed by the columns of its `Tick`.
_REWARD, _TRUNCATED = (4 + Tick._fields.index(name) for name in ("reward", "truncated"))


class Collector(pl.Callback):
    """Collects a round whenever the last one's updates are made, and ends the run.

    It comes after the other callbacks, so they log, evaluate and save between rounds.

    Examples:
        >>> trainer = rl.Trainer(callbacks=[rl.Collector()])  # Every run gets one unasked, too.
    """

    def __init__(self) -> None:
        self.rank_state = RankState()
        self._runner: Runner | None = None
        self._surplus: float = 0
        self._refill_start = 0
        self._logs = LoggedSteps()
        self._sole_run = SoleRun()

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        if stage == TrainerFn.FITTING:
            self._sole_run.begin()
            self.rank_state, self._logs = RankState(), LoggedSteps()
            self._surplus, self._refill_start = 0, 0

    def on_fit_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        """Start or restore this rank, before anything is written that a failure would spoil."""
        self._trainer, self._module = trainer, agent_of(trainer)
        self._data, self._ranks = data_of(trainer), Ranks(trainer)
        self._buffer, self._clock = self._data.dataset.buffer, self._module.clock
        self._stopwatch = self._data.dataset.stopwatch
        self._normalizers = [m for m in pl_module.modules() if isinstance(m, Normalizer)]
        self._listeners = list(callbacks_of(trainer, Listener))
        self._watchers = [x for x in self._listeners if type(x).on_tick is not Listener.on_tick]
        self._events: list[GameEvent] = []
        is_new = trainer.ckpt_path is None
        self._logs.look_at_env(self._data)  # First, as some simulators allow only one instance.
        try:
            self._runner = self._open_runner()
            self._require_fitting_buffer(self._runner)
            lost_replay, self._cut_short = self.rank_state.restore(trainer, self._runner)
        except EnvFailure as failure:
            raise RunError(self._explain(failure, self._clock.steps)) from failure
        if is_new:
            self._adopt_buffer()
        elif lost_replay and self._data.logged is not None:
            self._ranks.each(lambda: None if len(self._buffer) else self._logs.load(trainer))
        self._logs.require_fit(trainer)
        if self._clock.finished and self._ranks.rank == 0:
            notices.warning(
                "The run has reached its total, so nothing is trained and no other change has any "
                "effect. To go on, raise data.total_%s.",
                self._data.spent_budget(self._clock),
            )
        for listener in self._listeners:
            listener.on_environments_open(trainer)
        if lost_replay:  # Warm up again, and owe nothing for the time that takes.
            self._refill_start = self._clock.steps
            self._clock.owe_updates(0)
        self._has_trained = False

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._has_trained = True
        self._report([EpisodeEnd(self._clock.steps, episode) for episode in self._cut_short])
        for listener in self._listeners:
            listener.on_ready(trainer)
        self._advance()

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        self._advance()

    def on_fit_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.rank_state.keep_envs()  # `trainer.save_checkpoint` may still be called.
        self._close()
        if not self._has_trained and not self._clock.finished:
            raise UsageError(
                "Nothing was trained, as one of the Trainer's own limits is used up: "
                f"trainer.max_steps={trainer.max_steps} (the run has {self._clock.updates} "
                f"updates), max_time, max_epochs={trainer.max_epochs} or limit_train_batches="
                f"{trainer.limit_train_batches}. Raise it."
            )

    def on_exception(self, trainer: pl.Trainer, _: Any, exception: BaseException) -> None:
        if not getattr(exception, "is_shared", False):
            abandon_group_at_exit()
        self._close()

    def on_save_checkpoint(self, trainer: pl.Trainer, _: Any, checkpoint: dict[str, Any]) -> None:
        self.rank_state.save(trainer, checkpoint)

    def on_load_checkpoint(self, trainer: pl.Trainer, _: Any, checkpoint: dict[str, Any]) -> None:
        self.rank_state.load(checkpoint)
        # `max_time` counts for each process, as a job's time limit does.
        checkpoint.get("callbacks", {}).pop("Timer", None)

    def state_dict(self) -> dict[str, Any]:
        return {
            "surplus": self._surplus,
            "refill_start": self._refill_start,
            "logs": self._logs.form,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._surplus, self._refill_start = state_dict["surplus"], state_dict["refill_start"]
        self._logs.form = state_dict.get("logs", {})

    def _open_runner(self) -> Runner:
        if not self._data.collects:
            return NoRunner()
        env, path = self._data.env, ("env", self._ranks.rank, self._clock.steps)
        seeds = [spawn_seed(self._data.seed, *path, i) for i in range(env.num_envs)]
        return open_runner(env, seeds, self._ranks.rank * env.num_envs)

    def _adopt_buffer(self) -> None:
        """Steps that were logged, or added by hand, count as if they had been collected."""
        spaces = self._data.spaces
        encoder = action_encoder(spaces.action, spaces.action_range)
        pieces = self._buffer.adopt(encoder)
        if self._data.logged is not None:
            self._ranks.each(lambda: self._logs.load(self._trainer))
            pieces = self._buffer.adopt(encoder)
        nothing = nested.take_rows(nested.join([example_observation(spaces.observation)]), slice(0))
        for position in range(*self._ranks.max(len(pieces) * bool(self._normalizers))):
            self._update_statistics(pieces[position]() if position < len(pieces) else nothing)
        if self._module.reward_scale is not None:
            self._module.measure_rewards(None)

    def _require_fitting_buffer(self, runner: Runner) -> None:
        if runner.has_idle_rows and not self._buffer.skips_idle_rows:
            raise UsageError(
                f"A {type(self._buffer).__name__} would learn from the rows that this simulator "
                "spends on resets or restarts. Let it leave out those that `Steps.valid` marks, "
                "and set its `skips_idle_rows`; or give the simulator another autoreset mode."
            )

    def _close(self) -> None:
        self._sole_run.end()
        if self._runner is not None:
            self._runner.close()
            self._runner = None

    def _advance(self) -> None:
        self._sole_run.check()
        if self._clock.finished:
            self._trainer.should_stop = True
        elif not self._clock.updates_owed and not self._trainer.should_stop:
            is_offline = self._clock.steps < (self._data.total_updates or 0)
            (self._begin_offline_round if is_offline else self._collect_round)()

    def _begin_offline_round(self) -> None:
        """Each update counts as a step, so that schedules and periods work as they do online."""
        clock, data = self._clock, self._data
        if not self._buffer.can_sample(data.batch_size):
            raise UsageError("data.dataset has too few steps that this algorithm can learn from.")
        size = _OFFLINE_ROUND - clock.steps % _OFFLINE_ROUND
        updates = min(size, (data.total_updates or 0) - clock.steps)
        clock.begin_round()
        clock.count_steps(updates)
        clock.owe_updates(updates)
        with torch.no_grad():
            self._module.after_collect()

    def _collect_round(self) -> None:
        clock, data = self._clock, self._data
        clock.begin_round()
        ended: list[EpisodeEnd] = []
        with torch.no_grad():
            self._buffer.begin_round()
            for normalizer in self._normalizers:
                normalizer.commit()
            self.rank_state.is_in_mid_round = True
            try:
                rounds = self._fill_round(ended)
            except BaseException:
                self._surplus = 0
                if self._ranks.size == 1:  # Any other rank is elsewhere.
                    with suppress(Exception):
                        self._report(ended)
                raise
            for normalizer in () if clock.round_start else self._normalizers:
                normalizer.commit()  # Or the first rollout would be learned from unscaled.
            unready = self._report(ended, not self._buffer.can_sample(data.batch_size))
            if not unready and clock.steps >= self._refill_start + data.warmup_steps:
                with self._stopwatch.timing("updating"):
                    clock.owe_updates(self._module.start_learning(rounds))
            self._module.after_collect()
        self.rank_state.is_in_mid_round = False

    def _fill_round(self, ended: list[EpisodeEnd]) -> int:
        """Collect until the round is full, and return how many rounds' worth that was.

        Environments step together, so a round may overshoot. The surplus shortens the next one,
        which keeps the ratio of updates to steps exact.
        """
        clock, data, width = self._clock, self._data, self._data.env.num_envs
        self._episodes_left = wanted = (data.episodes_per_round or math.inf) * self._ranks.size
        while True:
            missing = math.ceil((data.steps_per_round - self._surplus) / width)
            ticks, before = max(1, min(missing, _STEPS_PER_PIECE // width)), clock.steps
            self._collect(ticks, ended)
            if self._episodes_left <= 0:
                self._surplus = 0
                return int(1 - self._episodes_left / wanted)
            # A rollout keeps its length in ticks, and so holds fewer steps if some rows are idle.
            steps = (clock.steps - before) / self._ranks.size
            self._surplus += ticks * width if self._module.on_policy else steps
            if self._surplus >= data.steps_per_round:
                rounds, self._surplus = divmod(self._surplus, data.steps_per_round)
                return int(rounds)

    def _collect(self, ticks: int, ended: list[EpisodeEnd]) -> None:
        rows: list[tuple[Any, ...]] = []
        try:
            self._step(ticks, rows, ended)
        except BaseException:
            if rows and self._ranks.size == 1:  # For the save that follows a failure.
                self._store(rows)
            raise
        with self._stopwatch.timing("storing"):
            steps = self._store(rows)
        for listener in self._listeners:
            listener.on_steps(self._trainer, steps)

    def _step(self, ticks: int, rows: list[tuple[Any, ...]], ended: list[EpisodeEnd]) -> None:
        runner, clock, ranks = self._runner, self._clock, self._ranks
        assert runner is not None
        width = self._data.env.num_envs
        act, lap, now = self._module.act, self._stopwatch.add, perf_counter()
        for _ in range(ticks):
            obs, mask, starts = runner.view
            # Copies, since what is stored must not change if an encoder works in place.
            own_obs = obs.copy() if type(obs) is np.ndarray else nested.map_leaves(np.copy, obs)
            recalled = None
            if self._module.sequences is not None:
                own_obs, recalled = self.rank_state.recall.see_and_record(
                    self._module, own_obs, starts
                )
            action, extras, reports = act(own_obs, None if mask is None else mask.copy(), starts)
            extras = extras if recalled is None else (extras or {}) | recalled
            now = lap("acting", now)
            try:
                tick = runner.step(action)
            except EnvFailure as failure:
                raise self._last_failure(failure) from failure
            if tick.restarts:
                ended += self._note_restarts(tick, rows)
            rows.append((obs, action, mask, extras, *tick[:6]))
            if tick.valid is None:
                clock.count_steps(width * ranks.size)
            else:
                clock.count_steps(ranks.total(int(np.count_nonzero(tick.valid))))
            for watcher in self._watchers:
                watcher.on_tick(self._trainer, runner.render)
            now = lap("environment", now)
            if tick.episodes or tick.events or reports:
                ended += self._note(tick, reports)
                now = lap("storing", now)
            if self._data.episodes_per_round:
                # The ranks count together after every step, so that their rounds are equally long.
                self._episodes_left -= ranks.total(len(tick.episodes))
                if self._episodes_left <= 0:
                    break

    def _note_restarts(self, tick: Tick, rows: list[tuple[Any, ...]]) -> list[EpisodeEnd]:
        """Count them, and close the episodes that they cost as truncated. Return those."""
        for failure in tick.restarts:
            if self.rank_state.restarts >= self._data.env.max_restarts:
                raise self._last_failure(failure) from failure
            self.rank_state.restarts += 1
            notices.warning("%s It is rebuilt.", self._explain(failure, self._step_of(failure)))
        for env in tick.lost:
            if tick.valid is not None and tick.valid[env]:
                tick.truncated[env] = True
            elif rows:
                rows[-1][_TRUNCATED][env] = True
            else:
                self._buffer.end_episodes([env])
        self.rank_state.reports.forget(tick.lost)
        return [EpisodeEnd(self._clock.steps, x) for x in tick.lost.values() if x.length]

    def _note(self, tick: Tick, reports: dict[str, np.ndarray] | None) -> list[EpisodeEnd]:
        """Keep a tick's events, and return its episodes."""
        step, first = self._clock.steps, self._ranks.rank * self._data.env.num_envs
        self._events += [GameEvent(step, first + row, fields) for row, fields in tick.events]
        episodes = self.rank_state.reports.complete(tick, reports, self._module)
        return [EpisodeEnd(step, episode) for episode in episodes.values()]

    def _store(self, rows: list[tuple[Any, ...]]) -> Steps:
        if self._data.env.max_restarts:
            rewards = with_like_rewards([row[_REWARD] for row in rows])
            rows = [
                (*x[:_REWARD], y, *x[_REWARD + 1 :]) for x, y in zip(rows, rewards, strict=True)
            ]
        obs, action, mask, extras, *outcome = nested.join(rows, np.concatenate)
        next_obs, next_mask, reward, terminated, truncated, valid = outcome
        self._module.has_action_masks = mask is not None
        reward = as_learned(self._module, reward, self._data.env.reward_weights)
        stream = np.tile(np.arange(self._data.env.num_envs), len(rows))
        optional = (mask, next_mask, extras or {}, valid, stream)
        steps = Steps(obs, action, reward, next_obs, terminated, truncated, *optional)
        self._logs.require_same_extras(steps)
        self._buffer.extend(steps, self._data.env.num_envs)
        if self._module.reward_scale is not None:
            self._module.measure_rewards(steps)
        if self._normalizers:
            self._update_statistics(obs if valid is None else nested.take_rows(obs, valid))
        return steps

    def _update_statistics(self, obs: nested.Tree) -> None:
        for shown in (obs, *self._buffer.variants(obs)):
            for normalizer in self._normalizers:
                normalizer.update(shown, self._ranks.sum)

    def _report(self, ended: list[EpisodeEnd], unready: bool = False) -> bool:
        """Tell listeners of all ranks' episodes and events. Return if any rank is `unready`."""
        any_ended, any_events, any_unready = self._ranks.max(
            bool(ended), bool(self._events), unready
        )
        if any_events:
            events, self._events = self._of_all_ranks(self._events), []
            for listener in self._listeners:
                listener.on_events(self._trainer, events)
        if any_ended:
            ended = self._of_all_ranks(ended)
            self._clock.count_episodes(len(ended))
            for listener in self._listeners:
                listener.on_episodes(self._trainer, ended)
        return bool(any_unready)

    def _of_all_ranks(self, records: list[Any]) -> list[Any]:
        return sorted(chain.from_iterable(self._ranks.gather(records)), key=itemgetter(0))

    def _step_of(self, failure: EnvFailure) -> int:
        first = self._ranks.rank * self._data.env.num_envs
        return self._clock.steps + first + (failure.env or 0) + 1

    def _last_failure(self, failure: EnvFailure) -> RunError:
        advice = failure.advice(self._data.env.max_restarts)
        return RunError(self._explain(failure, self._step_of(failure)) + advice)

    def _explain(self, failure: EnvFailure, step: int) -> str:
        which = "The environment" if failure.env is None else f"Environment {failure.env}"
        rank = f" of rank {self._ranks.rank}" if self._ranks.size > 1 else ""
        return f"{which}{rank} failed at step {step}: {failure}"
