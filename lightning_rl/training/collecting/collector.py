"""The callback that steps the environments and fills the buffer."""

from contextlib import suppress
from itertools import chain
from operator import attrgetter
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.trainer.states import TrainerFn

from lightning_rl.core.actions import action_encoder
from lightning_rl.core.errors import UsageError, notices
from lightning_rl.core.records import Steps
from lightning_rl.logged.estimating.episodes import Episodes
from lightning_rl.training.actor import Actor
from lightning_rl.training.agents.joint import joint_steps
from lightning_rl.training.collecting.alone import Alone
from lightning_rl.training.collecting.free_running.source import FreeRunning
from lightning_rl.training.collecting.limit_keeper import LimitKeeper, with_costs
from lightning_rl.training.collecting.lockstep import Lockstep
from lightning_rl.training.collecting.logged_steps import LoggedSteps
from lightning_rl.training.collecting.observers import observers_of
from lightning_rl.training.collecting.on_device import OnDevice
from lightning_rl.training.collecting.rank_state import RankState
from lightning_rl.training.collecting.sole_run import SoleRun
from lightning_rl.training.collecting.source import Source
from lightning_rl.training.collecting.tables import Tables
from lightning_rl.training.collecting.training_envs import TrainingEnvs
from lightning_rl.training.context import callbacks_of, data_of, learner_of
from lightning_rl.training.listener import Listener
from lightning_rl.training.pace import Pace, Quota
from lightning_rl.training.ranks import Ranks, abandon_group_at_exit


def open_source(trainer: pl.Trainer) -> Source:
    if not (data := data_of(trainer)).collects:
        return Source()
    if data.spaces.agents is not None:
        return Tables(trainer)
    if not data.env.lockstep:
        return FreeRunning(trainer)
    learner = learner_of(trainer)
    if learner.acts_in_tensors and learner.device.type != "cpu":
        return OnDevice(trainer)
    return Alone(trainer) if data.env.num_envs == 1 else Lockstep(trainer)


class Collector(pl.Callback):
    """Collects a round whenever the last one's updates are made, and ends the run.

    It comes after the other callbacks, so they log, evaluate and save between rounds.

    Examples:
        >>> trainer = rl.Trainer(callbacks=[rl.Collector()])  # Every run gets one unasked, too.
    """

    def __init__(self) -> None:
        self.rank_state, self.source = RankState(), Source()
        self._pace, self._logs, self._sole_run = Pace(), LoggedSteps(), SoleRun()
        self._envs, self._is_open = TrainingEnvs(), False

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        if stage == TrainerFn.FITTING:
            self._sole_run.begin()
            self.rank_state, self._pace, self._logs = RankState(), Pace(), LoggedSteps()
            self._envs = vars(trainer)["envs"] = TrainingEnvs()  # A stock Trainer gets it too.

    def on_fit_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        """Start or restore this rank, before anything is written that a failure would spoil."""
        self._trainer, self._learner = trainer, learner_of(trainer)
        self._data, self._ranks = data_of(trainer), Ranks(trainer)
        self._dataset, self._clock = self._data.dataset, self._learner.clock
        self._buffer, self._actor = self._dataset.buffer, Actor(self._learner)
        self._pace.follow(self._data, self._ranks.size, on_policy=self._learner.on_policy)
        self._observers, self._is_joint = observers_of(trainer), self._learner.needs().joint
        if self._learner.limits:
            self._observers.append(LimitKeeper(trainer, self._logs))
        self._listeners = list(callbacks_of(trainer, Listener))
        self._logs.look_at_env(self._data)  # First, as some simulators allow only one instance.
        self.source, self._is_open = open_source(trainer), True
        self._envs.open(self.source, self._data.env, self._clock, self._ranks.size)
        lost_replay = self.rank_state.restore(trainer, self._actor, self.source)
        if trainer.ckpt_path is None:
            self._adopt_buffer()
        elif lost_replay and self._data.logged is not None:
            self._ranks.each(lambda: None if len(self._buffer) else self._logs.load(trainer))
        self._logs.require_fit(trainer)
        if self._clock.finished and self._ranks.rank == 0:
            notices.warning(
                "The run has reached its total, so nothing is trained and no other change has any "
                "effect. To go on, raise data.total_%s.",
                self._pace.spent_budget,
            )
        for listener in self._listeners:
            listener.on_environments_open(trainer)
        if lost_replay:  # Warm up again, and owe nothing for the time that takes.
            self._pace.refill_start = self._clock.steps
            self._clock.owe_updates(0)
        self._has_trained = False

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._has_trained = True
        self._report()  # The episodes that a resume has cut short.
        for listener in self._listeners:
            listener.on_ready(trainer)
        self._advance()

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        self._advance()

    def on_fit_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.rank_state.keep_source()  # `trainer.save_checkpoint` may still be called.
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

    def held_out_episodes(self) -> Episodes | None:
        return self._logs.held_out(self._trainer)

    def state_dict(self) -> dict[str, Any]:
        pace = self._pace
        return {
            "surplus": pace.surplus,
            "refill_start": pace.refill_start,
            "logs": self._logs.form,
            "env_changes": self._envs.state_dict(),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        pace = self._pace
        pace.surplus, pace.refill_start = state_dict["surplus"], state_dict["refill_start"]
        self._logs.form = state_dict["logs"]
        self._envs.load_state_dict(state_dict.get("env_changes", []))

    def _adopt_buffer(self) -> None:
        """Steps that were logged, or added by hand, count as if they had been collected."""
        encoder = action_encoder(self._data.spaces.action, self._data.spaces.action_range)
        pieces = self._buffer.adopt(encoder)
        if self._data.logged is not None:
            self._ranks.each(lambda: self._logs.load(self._trainer))
            pieces = self._buffer.adopt(encoder)
        for observer in self._observers:
            observer.observe_stored(pieces)

    def _close(self) -> None:
        self._sole_run.end()
        if self._is_open:
            self._is_open = False
            self._envs.close()
            self.source.close()

    def _advance(self) -> None:
        self._sole_run.check()
        if self._clock.finished:
            self._trainer.should_stop = True
        elif not self._clock.updates_owed and not self._trainer.should_stop:
            with torch.no_grad():
                if updates := self._pace.offline_updates():
                    self._begin_offline_round(updates)
                else:
                    self._collect_round()

    def _begin_offline_round(self, updates: int) -> None:
        """Each update counts as a step, so that schedules and periods work as they do online."""
        if not self._dataset.can_draw():
            raise UsageError("data.dataset has too few steps that this algorithm can learn from.")
        for observer in self._observers:
            observer.before_offline_round(updates)
        self._clock.begin_round()
        self._clock.count_steps(updates)
        self._clock.owe_updates(updates)
        self._learner.after_collect()

    def _collect_round(self) -> None:
        self._clock.begin_round()
        self._buffer.begin_round()
        for observer in self._observers:
            observer.begin_round()
        self.rank_state.is_in_mid_round = True
        try:
            rounds = self._pace.fill_round(self._collect)
        except BaseException:
            if self._ranks.size == 1:  # For the save that follows. Any other rank is elsewhere.
                if (steps := self.source.salvage()) is not None:
                    self._store(steps)
                with suppress(Exception):
                    self._report()
            raise
        learns = self._report(is_ready=self._dataset.can_draw()) and self._pace.is_warm
        for observer in self._observers:
            observer.end_round(learns=learns)
        policies = self._learner.policies
        if learns:
            with self._dataset.stopwatch.timing("updating"):
                self._clock.owe_updates(max([x.start_learning(rounds) for x in policies]))
        for policy in policies:
            policy.after_collect()
        self.rank_state.is_in_mid_round = False

    def _collect(self, quota: Quota) -> None:
        self._envs.tell_progress()
        steps = self.source.collect(self._actor, quota)
        with self._dataset.stopwatch.timing("storing"):
            self._store(steps)
        for listener in self._listeners:
            listener.on_steps(self._trainer, steps)

    def _store(self, steps: Steps) -> None:
        self._learner.has_action_masks = steps.action_mask is not None
        self._logs.require_same_extras(steps)
        steps = with_costs(self._learner, steps)
        if self._is_joint:
            tables = self._data.env.num_envs
            self._buffer.extend_by_stream(joint_steps(steps, self._data.streams // tables), tables)
        else:
            self._buffer.extend_by_stream(steps, self._data.streams)
        for observer in self._observers:
            observer.observe(steps)

    def _report(self, *, is_ready: bool = True) -> bool:
        """Tell listeners of all ranks' episodes and events. Return if every rank `is_ready`."""
        source = self.source
        ended, events, source.ended, source.events = source.ended, source.events, [], []
        any_ended, any_events, waits = self._ranks.max(bool(ended), bool(events), not is_ready)
        if any_events:
            events = self._of_all_ranks(events)
            for listener in self._listeners:
                listener.on_events(self._trainer, events)
        if any_ended:
            ended = self._of_all_ranks(ended)
            self._clock.count_episodes(len(ended))
            for observer in self._observers:
                observer.observe_episodes([episode for _, episode in ended])
            for listener in self._listeners:
                listener.on_episodes(self._trainer, ended)
        return not waits

    def _of_all_ranks(self, records: list[Any]) -> list[Any]:
        return sorted(chain.from_iterable(self._ranks.gather(records)), key=attrgetter("step"))
