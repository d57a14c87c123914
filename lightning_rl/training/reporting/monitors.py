"""Lightning's logging, `ModelCheckpoint` and `EarlyStopping`, in a run that is one long epoch."""

import time
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint

from lightning_rl.core.errors import UsageError, notices, suggest
from lightning_rl.training.context import callbacks_of, clock_of, timing
from lightning_rl.training.lightning import internals
from lightning_rl.training.listener import Listener
from lightning_rl.training.ranks import Ranks
from lightning_rl.training.reporting.evaluator import Evaluator

_OUR_GROUPS = (
    *("episode/", "eval/", "train/", "val/", "returns/"),
    *("buffer/", "env/", "speed/", "memory/", "time/"),
)
_EVALUATION = "eval/return"


class Monitors(Listener):
    """For each such callback, a new point of the value that it monitors ends an epoch.

    For a `ModelCheckpoint` that monitors nothing, an evaluation does.
    """

    def __init__(self) -> None:
        self._adapted = ExitStack()
        self._fresh: set[str] = set()
        self._points: dict[str, int] = {}

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        self._fresh, self._points = set(), {}

    def state_dict(self) -> dict[str, Any]:
        return {"points": self._points.copy()} if self._points else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._points = dict(state_dict["points"])

    def on_fit_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        clock, self._ranks = clock_of(trainer), Ranks(trainer)
        self._evaluates = any(x.every_steps for x in callbacks_of(trainer, Evaluator))
        self._savers = [x for x in callbacks_of(trainer, ModelCheckpoint) if _is_ours(x, trainer)]
        self._stoppers = [x for x in callbacks_of(trainer, EarlyStopping) if _is_ours(x, trainer)]
        watchers: list[Any] = [*self._savers, *self._stoppers]
        self._unseen = {x.monitor for x in watchers if x.monitor}
        if not self._evaluates and (names := [x for x in self._unseen if x.startswith("eval/")]):
            raise UsageError(
                f"A callback monitors {names[0]}, but the run has no evaluations. Set "
                "evaluation.every_steps, or give a stock Trainer an rl.Evaluator."
            )
        steps = internals.counting_steps(trainer, lambda: clock.position, self._ranks.any)
        self._adapted.enter_context(steps)
        for watcher in watchers:
            if watcher.monitor or not internals.triggers_of(watcher).epochs:
                self._adapted.enter_context(internals.muted(watcher))
        self._updates, self._saved_times = clock.updates, [time.monotonic()] * len(self._savers)

    def on_metrics(self, trainer: pl.Trainer, metrics: Mapping[str, float]) -> None:
        self._fresh.update(metrics)

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        fresh, self._fresh = self._fresh, set()
        if not (self._savers or self._stoppers):
            return
        if self._ranks.size > 1 and self._ranks.any(
            bool(fresh)
        ):  # Some values are logged on rank 0 alone.
            fresh = self._share(trainer, fresh)
        for name in fresh & {x.monitor or _EVALUATION for x in self._savers}:
            self._points[name] = self._points.get(name, 0) + 1
        for stopper in self._stoppers:
            if stopper.monitor in fresh:
                internals.act_now(stopper, trainer)
        for position, saver in enumerate(self._savers):
            if self._is_due(trainer, position, fresh):
                with timing(trainer, "saving"):
                    internals.act_now(saver, trainer)
        self._updates = trainer.global_step
        self._unseen -= fresh
        if self._has_seen_every_kind(trainer):
            self._tell_of_unseen(trainer)

    def on_fit_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._adapted.close()
        if clock_of(trainer).finished and trainer.callback_metrics:
            self._tell_of_unseen(trainer)

    def on_exception(self, trainer: pl.Trainer, *_: Any) -> None:
        self._adapted.close()

    def _share(self, trainer: pl.Trainer, fresh: set[str]) -> set[str]:
        metrics = trainer.callback_metrics
        values = self._ranks.first(lambda: {name: metrics[name].cpu() for name in fresh})
        metrics.update(values)
        return set(values)

    def _is_due(self, trainer: pl.Trainer, position: int, fresh: set[str]) -> bool:
        saver = self._savers[position]
        updates, seconds, epochs = internals.triggers_of(saver)
        if epochs:
            name = saver.monitor or _EVALUATION
            return name in fresh and self._points[name] % epochs == 0
        if saver.monitor and saver.monitor not in trainer.callback_metrics:
            return False
        if updates:  # An item makes several, and so may pass over a multiple.
            return trainer.global_step // updates > self._updates // updates
        now = time.monotonic()
        is_due = seconds is not None and self._ranks.any(
            now - self._saved_times[position] >= seconds
        )
        self._saved_times[position] = now if is_due else self._saved_times[position]
        return is_due

    def _has_seen_every_kind(self, trainer: pl.Trainer) -> bool:
        kinds = ("train/loss", "episode/return", *[_EVALUATION] * self._evaluates)
        return bool(self._unseen) and all(name in trainer.callback_metrics for name in kinds)

    def _tell_of_unseen(self, trainer: pl.Trainer) -> None:
        for name in sorted(self._unseen) if trainer.is_global_zero else ():
            notices.warning(
                "A callback monitors %r, which nothing has logged so far, and does nothing until "
                "then. %s",
                *(name, suggest(name, trainer.callback_metrics)),
            )
        self._unseen = set()


def _is_ours(watcher: ModelCheckpoint | EarlyStopping, trainer: pl.Trainer) -> bool:
    """What a stock Trainer's validation logs is left to Lightning."""
    name = watcher.monitor
    return not (name and trainer.enable_validation) or str(name).startswith(_OUR_GROUPS)
