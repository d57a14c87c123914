"""A run's folder: choosing it, holding it against other processes, and its running records."""

import itertools
import re
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import filelock
import pytorch_lightning as pl
from pytorch_lightning.trainer.states import TrainerFn

from lightning_rl.errors import UsageError, notices
from lightning_rl.files import write_atomically
from lightning_rl.settings.recording import is_kept_in
from lightning_rl.training.checkpoint_file import (
    BEST,
    INFO_KEY,
    LAST,
    PREVIOUS,
    SHIPPED_KEY,
    read_checkpoint,
    run_info,
)
from lightning_rl.training.context import clock_of, data_of
from lightning_rl.training.listener import EpisodeEnd, GameEvent, Listener
from lightning_rl.training.ranks import Ranks
from lightning_rl.training.saving.journals import EpisodesCsv, EventLines
from lightning_rl.training.saving.run_logger import EVENT_FILES, RunLogger

CONFIG, EPISODES, GAME_EVENTS, LOCK = "config.yaml", "episodes.csv", "events.jsonl", ".lock"


class RunFolder(Listener):
    """Writes nothing until training starts, by when every setting has been checked.

    Args:
        run_dir: The folder, or None for a new one under `root`.
        config: Returns the run's resolved config, as data and as YAML.
    """

    path: Path

    def __init__(
        self,
        run_dir: Path | None,
        root: Path,
        config: Callable[[], tuple[dict[str, Any], str]],
        *,
        tensorboard: bool,
    ) -> None:
        self._run_dir, self._root, self._config = run_dir, root, config
        self._tensorboard = tensorboard
        # None in a run from before they were kept.
        self.shipped_configs: dict[str, Any] | None = {}
        self._opened = ExitStack()
        self._csv: EpisodesCsv | None = None
        self._logger: RunLogger | None = None
        self._events: EventLines | None = None
        self._csv_size = self._events_size = 0
        self._is_locked = False

    @property
    def is_writing(self) -> bool:
        """Whether this process keeps the run's records: rank 0, once training has started."""
        return self._csv is not None

    def plan(self, ckpt_path: str | Path | None) -> Path | None:
        """Decide what a `fit` continues from, and in which folder. "last" is the folder's own."""
        self._continues = ckpt_path == "last"
        self._wanted = self._run_dir
        self.resumed_from = resolve_checkpoint(ckpt_path, self._run_dir)
        if self.resumed_from is not None and self.resumed_from.name in (LAST, PREVIOUS):
            home = self.resumed_from.parent
            if self._run_dir is None or self._run_dir.resolve() == home.resolve():
                self._wanted, self._continues = home, True
        self.in_place = self._continues and self.resumed_from is not None
        if self._wanted is not None:
            self._check_unused(self._wanted)
        return self.resumed_from

    def named(self, ckpt_path: str | Path | None) -> str | Path | None:
        """Turn "best" and "last" into this run's files."""
        if ckpt_path not in ("best", "last"):
            return ckpt_path
        folder = self._run_dir or getattr(self, "path", None)
        if folder is None:
            raise UsageError(f"ckpt_path={ckpt_path!r} needs run_dir, or a fit before it.")
        return folder / (BEST if ckpt_path == "best" else LAST)

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        if stage == TrainerFn.FITTING:
            self._csv_size = self._events_size = 0

    def on_fit_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.config, self._config_text = self._config()
        Ranks(trainer).first(self._lock_if_present)

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.path = Ranks(trainer).first(lambda: self._claim(trainer))
        if self._tensorboard:
            self._logger = RunLogger(self.path)
            trainer.loggers = [self._logger, *trainer.loggers]
        if trainer.is_global_zero:
            if not (self.in_place and clock_of(trainer).finished):
                self._write_config()
            self._open_records(trainer)

    def on_episodes(self, trainer: pl.Trainer, episodes: Sequence[EpisodeEnd]) -> None:
        if self._csv is not None:
            self._csv.append(episodes)
            self._csv_size = self._csv.size

    def on_events(self, trainer: pl.Trainer, events: Sequence[GameEvent]) -> None:
        if self.is_writing:
            lines = self._events or self._open_events()
            lines.append(events)
            self._events_size = lines.size

    def state_dict(self) -> dict[str, Any]:
        # A checkpoint must never be ahead of the records that it will be resumed with.
        if self._csv is not None:
            self._csv.sync()
            if self._events is not None:
                self._events.sync()
            if self._logger is not None:
                self._logger.flush()
        return {"csv_size": self._csv_size, "events_size": self._events_size}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._csv_size = state_dict["csv_size"]
        self._events_size = state_dict.get("events_size", 0)  # Format 1 had none.

    def on_save_checkpoint(self, trainer: pl.Trainer, _: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint.setdefault(INFO_KEY, {})["config"] = self.config
        if self.shipped_configs is not None:
            checkpoint[INFO_KEY][SHIPPED_KEY] = self.shipped_configs

    def on_load_checkpoint(self, trainer: pl.Trainer, _: Any, checkpoint: dict[str, Any]) -> None:
        kept = run_info(checkpoint).get(SHIPPED_KEY)
        self.shipped_configs = None if kept is None else kept | (self.shipped_configs or {})

    def close(self, trainer: pl.Trainer) -> None:
        trainer.loggers = [logger for logger in trainer.loggers if logger is not self._logger]
        self._csv = self._events = self._logger = None
        self._is_locked = False
        self._opened.close()

    def _claim(self, trainer: pl.Trainer) -> Path:
        place = self._wanted or self._root
        with _naming_bad_folder(place):
            place.mkdir(parents=True, exist_ok=True)
            path = self._wanted or self._new_folder(trainer)
        self._lock(path)
        self._check_unused(path)
        if not self.in_place and (path / BEST).exists():
            self._check_same_config(path / BEST)
        return path

    def _lock_if_present(self) -> None:
        """A folder in use is refused before its replay is loaded."""
        if self._wanted is not None and self._wanted.is_dir():
            self._lock(self._wanted)

    def _lock(self, path: Path) -> None:
        if not self._is_locked:
            with _naming_bad_folder(path):
                self._opened.enter_context(filelock.FileLock(path / LOCK, timeout=0))
            self._is_locked = True

    def _check_same_config(self, best: Path) -> None:
        """A run killed before its first save starts over; another run must not take its place."""
        if not is_kept_in(run_info(read_checkpoint(best)).get("config"), self.config):
            raise UsageError(
                f"{best} is from a run with another config, which has no {LAST} to continue from. "
                "Move it away, or choose another --run_dir."
            )

    def _write_config(self) -> None:
        path, text = self.path / CONFIG, self._config_text.encode()
        if path.exists() and not (self.path / EPISODES).exists() and path.read_bytes() != text:
            path.replace(self.path / "config.given.yaml")  # It is the user's own, not a run's.
        write_atomically(path, lambda file: file.write(text))

    def _new_folder(self, trainer: pl.Trainer) -> Path:
        name = f"{type(trainer.lightning_module).__name__}-{data_of(trainer).env.name}".lower()
        name = re.sub(r"[^a-z0-9_]+", "-", name).strip("-")[:80]
        stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
        paths = (self._root / (f"{stem}-{n}" if n > 1 else stem) for n in itertools.count(1))
        return next(path for path in paths if _created(path))

    def _check_unused(self, path: Path) -> None:
        patterns = (CONFIG, EPISODES, GAME_EVENTS, LAST, PREVIOUS, BEST, EVENT_FILES)
        if not self._continues and any(any(path.glob(pattern)) for pattern in patterns):
            raise UsageError(
                f"{path} already holds a run. Add --ckpt_path last to continue it, or choose "
                "another --run_dir."
            )

    def _open_events(self) -> EventLines:
        """Only a run whose environment reports events gets their file."""
        lines = EventLines(self.path / GAME_EVENTS, self._events_size)
        self._events = self._opened.enter_context(closing(lines))
        return lines

    def _open_records(self, trainer: pl.Trainer) -> None:
        episodes, clock = self.path / EPISODES, clock_of(trainer)
        if self.resumed_from is not None and not self.in_place:
            for earlier in map(self.resumed_from.with_name, (EPISODES, GAME_EVENTS)):
                if earlier.is_file():
                    shutil.copyfile(earlier, self.path / earlier.name)
        if (self.path / GAME_EVENTS).exists():
            self._events_size = self._open_events().size
        self._csv = self._opened.enter_context(closing(EpisodesCsv(episodes, self._csv_size)))
        if self._csv.size < self._csv_size:
            notices.warning("%s lacks some of the episodes before step %d.", episodes, clock.steps)
        self._csv_size = self._csv.size
        if self._logger is not None:
            self._logger.forget_from(clock.position + 1)


def resolve_checkpoint(ckpt_path: str | Path | None, run_dir: Path | None) -> Path | None:
    """Return the file meant; "last" is the newest in `run_dir`, or None if it has none yet."""
    if ckpt_path != "last":
        return None if ckpt_path is None else Path(ckpt_path).expanduser()
    if run_dir is None:
        raise UsageError("--ckpt_path last needs --run_dir, to know which run is meant.")
    return next((run_dir / name for name in (LAST, PREVIOUS) if (run_dir / name).exists()), None)


@contextmanager
def _naming_bad_folder(path: Path) -> Iterator[None]:
    try:
        yield
    except filelock.Timeout:
        raise UsageError(
            f"Another process is training in {path}. Stop it, or choose another --run_dir."
        ) from None
    except OSError as error:
        raise UsageError(f"Cannot write to {path}: {error}. Choose another --run_dir.") from error


def _created(path: Path) -> bool:
    try:
        path.mkdir()
    except FileExistsError:
        return False
    return True
