"""A run's folder: choosing it, holding it against other processes, and its running records."""

import itertools
import re
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import filelock
import pytorch_lightning as pl
import yaml
from pytorch_lightning.callbacks import ModelCheckpoint
from pytorch_lightning.trainer.states import TrainerFn

from lightning_rl.core.errors import UsageError, notices, spelled
from lightning_rl.runs.checkpoint_file import (
    BEST,
    INFO_KEY,
    LAST,
    PREVIOUS,
    RESCUED,
    SHIPPED_KEY,
    read_checkpoint,
    run_info,
)
from lightning_rl.settings.recording import is_kept_in
from lightning_rl.system.files import write_atomically
from lightning_rl.system.text import read_lines
from lightning_rl.training.collecting import rank_state
from lightning_rl.training.context import callbacks_of, clock_of, data_of
from lightning_rl.training.listener import EpisodeEnd, GameEvent, Listener
from lightning_rl.training.ranks import Ranks
from lightning_rl.training.saving.journals import EpisodesCsv, EventLines, Extent, keep_changed
from lightning_rl.training.saving.run_logger import EVENT_FILES, RunLogger

CONFIG, EPISODES, GAME_EVENTS, LOCK = "config.yaml", "episodes.csv", "events.jsonl", ".lock"
SAVERS_FOLDER = "checkpoints"


class RunFolder(Listener):
    """Writes nothing until training starts, by when every setting has been checked.

    Only a callback that asks for the logger's folder or writer makes it earlier.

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
        # What the checkpoint that is resumed says of the records.
        self._saved: dict[str, Any] = {}
        self._is_locked = False
        self._claimed: Path | None = None
        self._placed: dict[int, str] = {}

    @property
    def known_path(self) -> Path | None:
        return getattr(self, "path", self._run_dir)

    @property
    def is_writing(self) -> bool:
        """Whether this process keeps the run's records: rank 0, once training has started."""
        return self._csv is not None

    def plan(self, ckpt_path: str | Path | None) -> Path | None:
        """Decide what a `fit` continues from, and in which folder. "last" is the folder's own."""
        self._continues = ckpt_path == "last"
        self._wanted = self._run_dir
        self.resumed_from = resolve_checkpoint(ckpt_path, self._run_dir)
        if self.resumed_from is not None and self.resumed_from.name in (LAST, PREVIOUS, RESCUED):
            home = _home_of(self.resumed_from)
            if home and (self._run_dir is None or self._run_dir.resolve() == home.resolve()):
                self._wanted, self._continues = home, True
        self.in_place = self._continues and self.resumed_from is not None
        if self._wanted is not None:
            self._check_unused(self._wanted)
        return self.resumed_from

    @property
    def resumes_own_save(self) -> bool:
        """Whether it goes on in place, and not from the file of a `ModelCheckpoint`."""
        source = self.resumed_from if self.in_place else None
        return source is not None and source.parent.resolve() == self.path.resolve()

    def named(self, ckpt_path: str | Path | None) -> str | Path | None:
        """Turn "best" and "last" into this run's files."""
        if ckpt_path not in ("best", "last"):
            return ckpt_path
        if (folder := self.known_path) is None:
            raise UsageError(f"ckpt_path={ckpt_path!r} needs run_dir, or a fit before it.")
        return folder / (BEST if ckpt_path == "best" else LAST)

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        if stage != TrainerFn.FITTING:
            return
        self._saved, self._claimed = {}, None
        if self._tensorboard:
            self._logger = RunLogger(partial(self._claim, trainer))
            trainer.loggers = [*trainer.loggers, self._logger]
        for saver in callbacks_of(trainer, ModelCheckpoint):
            self._place(saver, trainer)

    def on_fit_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.config, self._config_text = self._config()
        Ranks(trainer).first(self._lock_if_present)

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.path = self._claimed = Ranks(trainer).first(lambda: self._claim_for_good(trainer))
        if trainer.is_global_zero:
            was_changed = self._keep_changed_config()
            if was_changed or not (self.in_place and clock_of(trainer).finished):
                self._write_config()
            self._open_records(trainer)

    def on_episodes(self, trainer: pl.Trainer, episodes: Sequence[EpisodeEnd]) -> None:
        if self._csv is not None:
            self._csv.append(episodes)

    def on_events(self, trainer: pl.Trainer, events: Sequence[GameEvent]) -> None:
        if self.is_writing:
            (self._events or self._open_events(trainer)).append(events)

    def state_dict(self) -> dict[str, Any]:
        # A checkpoint must never be ahead of the records that it will be resumed with.
        for name, journal in (("csv", self._csv), ("events", self._events)):
            if journal is not None:
                journal.sync()
                self._saved[f"{name}_size"], self._saved[f"{name}_checksum"] = journal.extent
        if self._csv is not None and self._logger is not None:
            self._saved["curves"] = self._logger.flush()
        return {"csv_size": 0} | self._saved | {"config": self._config_text}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._saved = dict(state_dict)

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

    def _place(self, saver: ModelCheckpoint, trainer: pl.Trainer) -> None:
        """Lightning's default is a logger's folder, which is a new one at each resume."""
        if saver.dirpath is None or saver.dirpath == self._placed.get(id(saver)):
            home = self._wanted or Ranks(trainer).first(lambda: self._claim(trainer))
            saver.dirpath = self._placed[id(saver)] = str(home.resolve() / SAVERS_FOLDER)
        is_remote = "://" in str(saver.dirpath)
        if is_remote or (self._wanted and Path(saver.dirpath) == self._wanted.resolve()):
            raise UsageError(
                f"ModelCheckpoint's dirpath={saver.dirpath!r} is not allowed. Give a local folder "
                "other than the run's own, whose files it could replace; or leave it out."
            )

    def _claim(self, trainer: pl.Trainer) -> Path:
        place = self._wanted or self._root
        if self._claimed is None and trainer.is_global_zero:
            with _naming_bad_folder(place):
                place.mkdir(parents=True, exist_ok=True)
                path = self._wanted or self._new_folder(trainer)
            self._lock(path)
            self._check_unused(path)
            self._claimed = path
        return self._claimed or place

    def _claim_for_good(self, trainer: pl.Trainer) -> Path:
        path = self._claim(trainer)
        if not self.in_place and (path / BEST).exists():
            self._require_same_config(path / BEST, run_info(read_checkpoint(path / BEST))["config"])
        if not self.in_place and (path / EPISODES).exists() and read_lines(path / EPISODES)[1:]:
            self._require_same_config(path / EPISODES, _parsed(path / CONFIG))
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

    def _require_same_config(self, record: Path, config: Any) -> None:
        """A run killed before its first save starts over; another run must not take its place."""
        if not any(is_kept_in(config, x) for x in (self.config, yaml.safe_load(self._config_text))):
            raise UsageError(
                f"{record} is from a run with another config, which has no {LAST} to continue "
                f"from. Move it away, or choose another {spelled('run_dir')}."
            )

    def _keep_changed_config(self) -> bool:
        """Return whether `config.yaml` says neither what the last save did nor what holds now."""
        path = self.path / CONFIG
        if not (self.in_place and path.exists() and "config" in self._saved):
            return False
        if _parsed(path) in map(yaml.safe_load, (self._saved["config"], self._config_text)):
            return False
        notices.warning(
            "%s was changed, but a resume reads it only if it is given as a config. It is kept as "
            "%s, and written again with the settings in force.",
            *(path, keep_changed(path).name),
        )
        return True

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
                f"{path} already holds a run. Add {spelled('ckpt_path', 'last')} to continue it, "
                f"or choose another {spelled('run_dir')}."
            )

    def _open_events(self, trainer: pl.Trainer) -> EventLines:
        """Only a run whose environment reports events gets their file."""
        lines = EventLines(self.path / GAME_EVENTS, self._extent("events"), clock_of(trainer).steps)
        self._events = self._opened.enter_context(closing(lines))
        return lines

    def _extent(self, name: str) -> Extent:
        return Extent(self._saved.get(f"{name}_size", 0), self._saved.get(f"{name}_checksum"))

    def _open_records(self, trainer: pl.Trainer) -> None:
        clock = clock_of(trainer)
        if self.resumed_from is not None and not self.in_place:
            home = self.resumed_from.parent
            is_savers = home.name == SAVERS_FOLDER and not (home / EPISODES).exists()
            for earlier in map(
                (home.parent if is_savers else home).joinpath, (EPISODES, GAME_EVENTS)
            ):
                if earlier.is_file():
                    shutil.copyfile(earlier, self.path / earlier.name)
        episodes = EpisodesCsv(self.path / EPISODES, self._extent("csv"), clock.steps)
        self._csv = self._opened.enter_context(closing(episodes))
        if self._extent("events").size or (self.path / GAME_EVENTS).exists():
            self._open_events(trainer)
        if self._logger is not None:
            self._logger.check(self._saved.get("curves", {}) if self.in_place else {})
            self._logger.forget_from(clock.position + 1)


def resolve_checkpoint(ckpt_path: str | Path | None, run_dir: Path | None) -> Path | None:
    """Return the file meant; "last" is the newest in `run_dir`, or None if it has none yet."""
    if ckpt_path != "last":
        return None if ckpt_path is None else Path(ckpt_path).expanduser()
    if run_dir is None:
        raise UsageError(
            f"{spelled('ckpt_path', 'last')} needs {spelled('run_dir')}, to know which run is "
            "meant."
        )
    return next((run_dir / name for name in (LAST, PREVIOUS) if (run_dir / name).exists()), None)


def _home_of(checkpoint: Path) -> Path | None:
    """Return the folder of the run that has saved it, or None if it lies outside of any.

    A `ModelCheckpoint` has a last.ckpt too, which holds the ranks' states itself.
    """
    folder = checkpoint.parent
    if (folder / EPISODES).exists():
        return folder
    if "states" not in (saved := read_checkpoint(checkpoint)).get(rank_state.KEY, {}):
        return folder
    text = saved.get("callbacks", {}).get(RunFolder.__qualname__, {}).get("config", "")
    above = (*folder.parents, *folder.resolve().parents)
    return next((x for x in above if _is_run_of(yaml.safe_load(text), x)), None)


def _is_run_of(config: Any, folder: Path) -> bool:
    """Only what a resume cannot change is compared."""

    def identity(of: Any) -> tuple[Any, ...]:
        return of["seed_everything"], of["model"]["class_path"], of["data"]["env"]["id"]

    with suppress(TypeError, KeyError):
        is_run = (folder / EPISODES).exists()
        return is_run and identity(_parsed(folder / CONFIG)) == identity(config)
    return False


@contextmanager
def _naming_bad_folder(path: Path) -> Iterator[None]:
    try:
        yield
    except filelock.Timeout:
        raise UsageError(
            f"Another process is training in {path}. Stop it, or choose another "
            f"{spelled('run_dir')}."
        ) from None
    except OSError as error:
        raise UsageError(
            f"Cannot write to {path}: {error}. Choose another {spelled('run_dir')}."
        ) from error


def _parsed(config: Path) -> Any:
    with suppress(FileNotFoundError, ValueError, yaml.YAMLError):
        return yaml.safe_load(config.read_bytes())
    return None


def _created(path: Path) -> bool:
    try:
        path.mkdir()
    except FileExistsError:
        return False
    return True
