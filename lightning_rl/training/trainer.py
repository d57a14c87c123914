"""A Lightning `Trainer` with a run folder and safe defaults."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.accelerators import CPUAccelerator, MPSAccelerator
from pytorch_lightning.callbacks import Checkpoint, ProgressBar
from pytorch_lightning.plugins.io import CheckpointIO
from pytorch_lightning.profilers import PassThroughProfiler
from pytorch_lightning.strategies import SingleDeviceStrategy

from lightning_rl.core.errors import RunError, UsageError
from lightning_rl.runs.checkpoint_file import SafeCheckpointIO, read_checkpoint
from lightning_rl.settings.recording import explaining_arguments
from lightning_rl.system.files import naming_unreadable
from lightning_rl.training.collecting.training_envs import TrainingEnvs
from lightning_rl.training.context import clock_of
from lightning_rl.training.datamodule import RLDataModule
from lightning_rl.training.lightning import internals, refusals
from lightning_rl.training.module.restorable import Restorable
from lightning_rl.training.processes.child_ranks import Children, is_lost_peer
from lightning_rl.training.processes.hardware import Threads, deterministic_kernels, needs_gpu
from lightning_rl.training.reporting.monitors import Monitors
from lightning_rl.training.reporting.progress import Progress
from lightning_rl.training.run_config import CALLBACK_SECTIONS, config_of, to_yaml
from lightning_rl.training.saving.checkpointer import Checkpointer
from lightning_rl.training.saving.run_folder import RunFolder
from lightning_rl.training.update.compiling import CompileFailure

SHOWN_DEFAULTS: dict[str, Any] = {"accelerator": "auto", "devices": 1, "precision": "32-true"}
# A run is one long epoch, with its own evaluation, checkpoints and progress bar.
_FIXED_VALUES: dict[str, Any] = {
    "max_epochs": -1,
    "num_sanity_val_steps": 0,
    "val_check_interval": None,
    "gradient_clip_val": None,
    "accumulate_grad_batches": 1,
}
TRAINER_DEFAULTS = {"devices": SHOWN_DEFAULTS["devices"]} | _FIXED_VALUES
# Ours take the place of Lightning's default callbacks, so these are on only for a user's own.
_SWITCHES: dict[str, type] = {"checkpointing": Checkpoint, "progress_bar": ProgressBar}
_SECONDS_AFTER_FAILURE, _SECONDS_TO_EXIT = 3, 30


class NoFolderYet(UsageError, AttributeError):
    """It is an `AttributeError` too, so that `hasattr` tells whether there is one."""


class _NoProfiler(PassThroughProfiler):
    """Lightning's own starts a generator around each hook of each callback."""

    def profile(self, action_name: str) -> Any:
        return nullcontext()


class Trainer(pl.Trainer):
    """Takes Lightning's own arguments too.

    Among `callbacks`, an `Evaluator`, `Checkpointer`, `TrainingLog` or `Diagnostics` replaces the
    default one.

    Args:
        run_dir: The run's folder; by default a new one under `checkpoints/`.
        threads: CPU threads for torch; by default as many as an update keeps busy.

    Examples:
        >>> data = rl.RLDataModule("CartPole-v1", total_steps=1024)
        >>> rl.Trainer(run_dir="runs/a").fit(rl.PPO(), datamodule=data)
    """

    @explaining_arguments
    def __init__(
        self, *, run_dir: str | Path | None = None, threads: int | None = None, **kwargs: Any
    ) -> None:
        # What `config.yaml` says under `trainer`. Objects cannot be written there.
        given = SHOWN_DEFAULTS | kwargs | ({} if threads is None else {"threads": threads})
        self.settings = {k: v for k, v in given.items() if isinstance(v, bool | int | float | str)}
        refusals.check_arguments(kwargs)
        logger, keeps_nothing = kwargs.get("logger"), bool(kwargs.get("fast_dev_run"))
        self._scratch = TemporaryDirectory() if keeps_nothing else None
        run_dir = run_dir if self._scratch is None else self._scratch.name
        self._folder = RunFolder(
            None if run_dir is None else Path(run_dir).expanduser(),
            Path(kwargs.get("default_root_dir") or "checkpoints"),
            lambda: (config := config_of(self), to_yaml(config)),
            tensorboard=logger is not False,
        )
        self._threads, self._children = Threads(threads), Children()
        self.envs = TrainingEnvs()
        theirs = _as_list(kwargs.get("callbacks"))
        sections = [_take(theirs, kind) for kind in CALLBACK_SECTIONS.values()]
        self._checkpointer: Checkpointer = sections[-1]
        saves, shows = (kwargs.get(f"enable_{x}") is not False for x in _SWITCHES)
        self._checkpointer.enabled = saves and not keeps_nothing
        has_saver, has_bar = (any(isinstance(x, y) for x in theirs) for y in _SWITCHES.values())
        # In this order an item is logged and evaluated before the save that includes it.
        callbacks = [self._children, self._folder, self._threads, *sections[:-1], *theirs]
        callbacks += [Monitors(), *[Progress(self._folder, has_bar)] * shows, self._checkpointer]
        plugins = _as_list(kwargs.get("plugins"))
        if any(isinstance(plugin, CheckpointIO) for plugin in plugins):
            raise UsageError("trainer.plugins holds a CheckpointIO, but rl.Trainer needs its own.")

        ours = _FIXED_VALUES | {
            "callbacks": callbacks,
            "plugins": [*plugins, SafeCheckpointIO()],
            "logger": False if isinstance(logger, bool | None) else logger,
            "profiler": kwargs.get("profiler") or _NoProfiler(),
            "enable_checkpointing": saves and has_saver,
            "enable_progress_bar": shows and has_bar,
            "enable_model_summary": bool(kwargs.get("enable_model_summary")),
        }
        kwargs.setdefault("devices", TRAINER_DEFAULTS["devices"])
        is_auto = kwargs.get("accelerator", "auto") == "auto"
        if is_auto and MPSAccelerator.is_available():
            kwargs["accelerator"] = "cpu"  # Apple's GPU lacks float64, which we use.
        kwargs.update(ours)
        with quiet_lightning():
            super().__init__(**kwargs)
        device = self.strategy.root_device if self.world_size == 1 else torch.device("cpu")
        can_leave = is_auto and kwargs["devices"] == 1 and self.precision == "32-true"
        self._auto_gpu = (self.accelerator, device) if can_leave and device.type == "cuda" else None

    @property
    def run_dir(self) -> Path:
        """The run's folder. One that was not given is chosen when training starts."""
        if (path := self._folder.known_path) is None:
            raise NoFolderYet(
                "The run has no folder before `fit` starts. To know it earlier, give it as "
                "rl.Trainer(run_dir=...)."
            )
        return path

    def fit(
        self,
        model: pl.LightningModule,
        train_dataloaders: Any = None,
        val_dataloaders: Any = None,
        datamodule: pl.LightningDataModule | None = None,
        ckpt_path: str | Path | None = None,
        weights_only: bool | None = True,
    ) -> None:
        """Train, or continue from `ckpt_path`. "last" continues `run_dir`'s run if it has one.

        After a signal the run is saved, and `SystemExit` is raised with 128 + the signal's number.
        """
        refusals.check_strategy(self)
        refusals.check_callbacks(self)
        with naming_unreadable():
            source = self._folder.plan("last" if self._scratch else ckpt_path)
        self._place(model, datamodule or train_dataloaders, source)
        signals = self._checkpointer.signals
        try:
            with ExitStack() as cleanup, quiet_lightning(), signals.noted(self):
                cleanup.callback(self._folder.close, self)
                cleanup.callback(self._threads.restore)
                cleanup.enter_context(
                    deterministic_kernels(self.strategy.root_device, self.settings)
                )
                # Lightning would validate once more when the run stops.
                cleanup.callback(setattr, self, "limit_val_batches", self.limit_val_batches)
                self.limit_val_batches = 0
                super().fit(model, train_dataloaders, val_dataloaders, datamodule, source, True)
        except Exception as error:
            self._children.reap(self, _SECONDS_AFTER_FAILURE)
            if isinstance(error, CompileFailure) and signals.received:
                raise SystemExit(128 + signals.received) from error  # It hit the compiler too.
            if self.world_size > 1 and not isinstance(error, RunError) and is_lost_peer(error):
                raise RunError(
                    f"Rank {self.global_rank} stops, since another rank failed or was killed."
                ) from error
            raise
        if signals.received and not clock_of(self).finished:
            self.wait_for_ranks()
            if self.is_global_zero:
                signals.requeue_if_asked()
            raise SystemExit(128 + signals.received)

    def validate(self, *args: Any, ckpt_path: str | Path | None = None, **kwargs: Any) -> Any:
        """As Lightning's; "best" and "last" are the run folder's."""
        kwargs["ckpt_path"] = self._folder.named(ckpt_path)
        return super().validate(*args, **kwargs)

    def test(self, *args: Any, ckpt_path: str | Path | None = None, **kwargs: Any) -> Any:
        """As Lightning's; "best" and "last" are the run folder's."""
        kwargs["ckpt_path"] = self._folder.named(ckpt_path)
        return super().test(*args, **kwargs)

    def keep_shipped_configs(self, configs: dict[str, Any]) -> None:
        """Save these with the run, so that its command line means the same after an upgrade."""
        self._folder.shipped_configs = configs

    def wait_for_ranks(self) -> None:
        """Wait until the processes that this one started have exited, before it does itself."""
        self._children.reap(self, _SECONDS_TO_EXIT)

    def _place(self, model: pl.LightningModule, data: Any, source: Path | None) -> None:
        """Only now is the model known, on which `accelerator: auto` depends."""
        strategy, is_small = self.strategy, False
        if self._auto_gpu and isinstance(strategy, SingleDeviceStrategy):
            if isinstance(model, Restorable) and isinstance(data, RLDataModule):
                model.settle_run(data, None if source is None else read_checkpoint(source))
                is_small = not needs_gpu(model, data)
            cpu = CPUAccelerator(), torch.device("cpu")
            internals.move(strategy, *(cpu if is_small else self._auto_gpu))


def _as_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _take(callbacks: list[Any], kind: type) -> Any:
    """Remove the callback of this kind from `callbacks` and return it, or return a default one."""
    found = [callback for callback in callbacks if isinstance(callback, kind)]
    if len(found) > 1:
        raise UsageError(f"trainer.callbacks holds a second {kind.__name__}. Give only one.")
    callbacks[:] = [callback for callback in callbacks if callback not in found]
    return found[0] if found else kind()


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Hold back Lightning's tips and hardware reports. Its warnings still show."""
    # Once the package `lightning` is imported, they go through its loggers.
    names = ("pytorch_lightning", "lightning_fabric", "lightning.pytorch", "lightning.fabric")
    loggers = [logging.getLogger(name) for name in names]
    with ExitStack() as cleanup:
        for logger in loggers:
            cleanup.callback(logger.setLevel, logger.level)
            logger.setLevel(max(logger.level, logging.WARNING))
        yield
