"""When a run is saved, and which saves are kept."""

import math
import os
import re
import secrets
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.callbacks.early_stopping import EarlyStopping, EarlyStoppingReason

from lightning_rl.core.errors import UsageError, notices
from lightning_rl.envs.playing import Score
from lightning_rl.runs.checkpoint_file import (
    BEST,
    INFO_KEY,
    LAST,
    PREVIOUS,
    RESCUED,
    STOPPED_EARLY_KEY,
    command_line,
    read_checkpoint,
    write_checkpoint,
)
from lightning_rl.settings import checks, variables
from lightning_rl.settings.recording import explaining_arguments
from lightning_rl.system import files
from lightning_rl.training.collecting import rank_state
from lightning_rl.training.collecting.collector import Collector
from lightning_rl.training.context import callbacks_of, clock_of, timing
from lightning_rl.training.lightning import internals
from lightning_rl.training.listener import EpisodeEnd, Listener
from lightning_rl.training.processes.signals import Abandon, StopSignals
from lightning_rl.training.ranks import Ranks
from lightning_rl.training.saving.journals import keep_changed
from lightning_rl.training.saving.run_folder import RunFolder
from lightning_rl.training.saving.setbacks import Setbacks

_STATE, _STAGED = "state", f"next.ckpt{files.TEMPORARY_SUFFIX}"


class Checkpointer(Listener):
    """Keeps `last.ckpt`, `previous.ckpt` and `best.ckpt` of an `rl.Trainer`'s run.

    A run also saves when it ends, is signalled, or fails outside of an update.

    Args:
        every_steps: Environment steps between saves. 0 turns these off.
        every_seconds: The longest time without a save. 0 turns these off.
        save_replay: Without replay a save is small, but a resume must refill and is not exact.
        win_return: If set, it also saves after each training episode whose return reaches this.

    Examples:
        >>> trainer = rl.Trainer(callbacks=[rl.Checkpointer(every_steps=0, every_seconds=600)])
    """

    @explaining_arguments
    def __init__(
        self,
        every_steps: int = 10_000,
        every_seconds: float = 900.0,
        save_replay: bool = True,
        win_return: float | None = None,
    ) -> None:
        self.every_steps = checks.count("checkpoint.every_steps", every_steps, low=0)
        self.every_seconds = checks.number("checkpoint.every_seconds", every_seconds, low=0)
        self.save_replay = checks.flag("checkpoint.save_replay", save_replay)
        if win_return is not None:
            checks.number("checkpoint.win_return", win_return)
        self.win_return, self._has_won = win_return, False
        self.enabled = True
        self.signals = StopSignals()
        self.best_return, self._setbacks = -math.inf, Setbacks()
        self._can_rescue = False
        # The newest checkpoint known to be whole, its state folder, and where the run then stood.
        self._newest: Path | None = None
        self._newest_state: str | None = None
        self._saved_at: tuple[int, int] | None = None

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        folder = next(callbacks_of(trainer, RunFolder), None)
        if folder is None:
            raise UsageError("rl.Checkpointer needs rl.Trainer; a stock one has ModelCheckpoint.")
        self._folder, self._ranks = folder, Ranks(trainer)

    def on_load_checkpoint(self, trainer: pl.Trainer, _: Any, checkpoint: dict[str, Any]) -> None:
        self._loaded_state = checkpoint.get(rank_state.KEY, {}).get("folder")

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.signals.install()  # Again, since a simulator or a logger may have set its own.
        folder = self._folder
        self._newest, self._newest_state, self._saved_at = None, None, None
        if folder.resumes_own_save and (source := folder.resumed_from):
            self._newest, self._newest_state = source, self._loaded_state
            self._saved_at = _position(trainer) if source.name == LAST else None
        elif folder.in_place:
            self._newest, self._newest_state = self._ranks.first(self._newest_whole_save)
        self._saved_time = time.monotonic()
        self.best_return = self._ranks.first(self._stored_best_return)
        self._can_rescue = True

    def on_episodes(self, trainer: pl.Trainer, episodes: Sequence[EpisodeEnd]) -> None:
        if self.win_return is not None:
            self._has_won |= any(episode.total >= self.win_return for _, episode in episodes)

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        overdue = 0 < self.every_seconds < time.monotonic() - self._saved_time
        received, any_overdue = self._ranks.max(self.signals.received, overdue)
        if received:
            self.signals.received, trainer.should_stop = received, True
        has_won, self._has_won = self._has_won, False
        if received or any_overdue or has_won or clock_of(trainer).due(self.every_steps):
            with timing(trainer, "saving"):
                self.save(trainer)

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.save(trainer)
        self._can_rescue = False

    def on_exception(self, trainer: pl.Trainer, _: Any, exception: BaseException) -> None:
        can_rescue, self._can_rescue = self._can_rescue, False
        are_all_here = trainer.world_size == 1 or getattr(exception, "is_shared", False)
        if can_rescue and are_all_here and isinstance(exception, Exception | SystemExit | Abandon):
            try:
                self._rescue(trainer)
            except Exception as error:  # It must not hide the failure that ends the run.
                notices.warning("The run could not be saved after its failure: %s", error)

    def on_save_checkpoint(self, trainer: pl.Trainer, _: Any, checkpoint: dict[str, Any]) -> None:
        is_stopped = trainer.should_stop and any(
            stopper.stopping_reason is not EarlyStoppingReason.NOT_STOPPED
            for stopper in callbacks_of(trainer, EarlyStopping)
        )
        info = checkpoint.setdefault(INFO_KEY, {})
        info[STOPPED_EARLY_KEY] = is_stopped or info.get(STOPPED_EARLY_KEY, False)

    def on_evaluation(self, trainer: pl.Trainer, score: Score) -> None:
        self._saved_at = None  # An evaluation that a resume makes up is news at a saved position.
        # Of equal scores the later wins, having learned longer.
        if self.enabled and not score.excess and score.merit >= self.best_return:
            self.best_return = score.merit
            with timing(trainer, "saving"), self._writing():
                self._ranks.first(lambda: self._write_best(trainer))
        self._setbacks.judge(trainer, score, self.best_return)

    def save(self, trainer: pl.Trainer, name: str = LAST) -> None:
        """Write the ranks' files, then the checkpoint that names them, then rename it into place.

        Whenever the process dies, `last.ckpt` and the files that it names are whole.
        """
        position = _position(trainer)
        if not self.enabled or position == self._saved_at:
            return
        path = self._folder.path
        # A new name each time, so that no file that a checkpoint names is ever rewritten.
        state = self._ranks.first(lambda: f"{_STATE}/{position[0]}-{secrets.token_hex(4)}")
        collector = next(callbacks_of(trainer, Collector))
        try:
            in_files = collector.rank_state.in_files(path, state, with_replay=self.save_replay)
            with self._writing(), in_files:
                trainer.save_checkpoint(path / _STAGED, weights_only=False)
        except Exception:
            shutil.rmtree(path / state, ignore_errors=True)
            raise
        with self._writing():
            self._ranks.first(lambda: self._put_in_place(state, name))
        self._newest, self._newest_state = path / name, state
        self._saved_at, self._saved_time = position, time.monotonic()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """If a save fails, no other is tried."""
        before, self._can_rescue = self._can_rescue, False
        yield
        self._can_rescue = before

    def _rescue(self, trainer: pl.Trainer) -> None:
        """Between two items a save is exact. Any other never replaces one that is."""
        items, clock = internals.items_of(trainer), clock_of(trainer)
        is_in_update = items.started > items.processed
        if (
            is_in_update
            or not self.enabled
            or not clock.steps
            or self._saved_at == _position(trainer)
        ):
            return
        state = next(callbacks_of(trainer, Collector)).rank_state
        is_between = items.processed > items.completed or trainer.should_stop
        state.has_drawn_item = items.ready > items.started or not is_between
        is_exact = not (state.is_in_mid_round or state.has_drawn_item)
        self.save(trainer, name := LAST if is_exact or self._newest is None else RESCUED)
        if trainer.is_global_zero:
            notices.warning(
                "The run is saved at step %s. To go on from there%s:\n  %s",
                f"{clock.steps:,}",
                "" if is_exact else ", though not exactly",
                command_line("fit", self._folder.path / name, self._folder.config),
            )

    def _put_in_place(self, state: str, name: str) -> None:
        path = self._folder.path
        with files.naming_write_failure(path / name):
            # After a resume from the previous checkpoint, the last one is the one to distrust.
            if name == LAST and self._newest is not None and self._newest.name != PREVIOUS:
                with suppress(FileNotFoundError):
                    _duplicate(self._newest, path / PREVIOUS)
            (path / _STAGED).replace(path / name)
            files.sync_folder(path)
            if name == RESCUED:
                return
            (path / RESCUED).unlink(missing_ok=True)
        for folder in (path / _STATE).iterdir():
            is_ours = re.fullmatch(r"\d+-[0-9a-f]{8}", folder.name)
            if is_ours and f"{_STATE}/{folder.name}" not in (state, self._newest_state):
                shutil.rmtree(folder, ignore_errors=True)

    def _write_best(self, trainer: pl.Trainer) -> None:
        module = trainer.lightning_module
        checkpoint = {
            "pytorch-lightning_version": pl.__version__,
            "epoch": trainer.current_epoch,
            "global_step": trainer.global_step,
            "state_dict": module.state_dict(),
            INFO_KEY: {"config": self._folder.config, "eval_return": self.best_return},
        }
        module.on_save_checkpoint(checkpoint)
        write_checkpoint(self._folder.path / BEST, checkpoint)

    def _newest_whole_save(self) -> tuple[Path | None, str | None]:
        for path in (self._folder.path / LAST, self._folder.path / PREVIOUS):
            with suppress(UsageError):
                return path, read_checkpoint(path).get(rank_state.KEY, {}).get("folder")
        return None, None

    def _stored_best_return(self) -> float:
        """The file knows its own score, which may be from after the checkpoint resumed from."""
        if (path := self._folder.path / BEST).exists():
            try:
                info = read_checkpoint(path)[INFO_KEY]
                then, now = map(_scored_by, (info.get("config", {}), self._folder.config))
                changed = [x for x in now if not variables.agree(then[x], now[x])]
                if not changed:
                    return float(info.get("eval_return", -math.inf))
                notices.warning(
                    "evaluation.%s has changed, so the best so far is kept as %s.",
                    *(changed[0], keep_changed(path)),
                )
            except UsageError as error:
                notices.warning("%s The next evaluation's policy takes its place.", error)
        return -math.inf


def _scored_by(config: dict[str, Any]) -> dict[str, Any]:
    """Scores from before a change of these settings cannot be compared with those after it."""
    evaluation = config.get("evaluation", {})
    env = {name: x for name, x in (evaluation.get("env") or {}).items() if name != "workers"}
    return {"env": env or None} | {x: evaluation.get(x) for x in ("max_episode_steps", "opponents")}


def _position(trainer: pl.Trainer) -> tuple[int, int]:
    clock = clock_of(trainer)
    return clock.steps, clock.updates


def _duplicate(source: Path, target: Path) -> None:
    """Give `source` a second name, so that there is never a moment without it."""
    link = target.with_name(target.name + files.TEMPORARY_SUFFIX)
    link.unlink(missing_ok=True)
    try:
        os.link(source, link)
    except OSError:  # A file system without hard links.
        with source.open("rb") as original:
            files.write_atomically(target, lambda file: shutil.copyfileobj(original, file))
    else:
        link.replace(target)
        link.unlink(missing_ok=True)  # Renaming does nothing if both names were one file already.
