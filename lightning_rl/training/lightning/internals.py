"""Every use of a name that Lightning or its loggers keep private. Each has a test."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from subprocess import Popen
from typing import Any, NamedTuple

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint, Timer
from pytorch_lightning.loops import _TrainingEpochLoop
from pytorch_lightning.plugins.environments import ClusterEnvironment
from pytorch_lightning.strategies import DDPStrategy, SingleDeviceStrategy
from pytorch_lightning.trainer import call
from pytorch_lightning.trainer.connectors.logger_connector import _LoggerConnector
from pytorch_lightning.utilities.exceptions import SIGTERMException
from torch import Tensor
from torch.utils.tensorboard import FileWriter

# Lightning sets this attribute of the module around every hook.
HOOK_NAME = "_current_fx_name"


class Items(NamedTuple):
    """How many items have reached each stage of Lightning's loop."""

    ready: int
    started: int
    processed: int
    completed: int


class Triggers(NamedTuple):
    """When a `ModelCheckpoint` was told to save. 0 is never."""

    updates: int
    seconds: float | None
    epochs: int


def trainer_of(module: pl.LightningModule) -> pl.Trainer | None:
    return module._trainer


def checkpoint_to_load(trainer: pl.Trainer) -> dict[str, Any] | None:
    """Read the `ckpt_path` of the call in progress, which Lightning tells only after `setup`."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code is not pl.Trainer._run.__code__:
        frame = frame.f_back
    if frame is None or not (path := frame.f_locals["ckpt_path"]):
        return None
    return trainer.strategy.load_checkpoint(path, weights_only=frame.f_locals["weights_only"])


def cluster_of(trainer: pl.Trainer) -> ClusterEnvironment | None:
    return trainer._accelerator_connector.cluster_environment


@contextmanager
def without_signal_handlers(trainer: pl.Trainer) -> Iterator[None]:
    """Within this block, Lightning sets none of its own."""
    replaced = vars(trainer._signal_connector)
    replaced["register_signal_handlers"] = lambda: None
    try:
        yield
    finally:
        del replaced["register_signal_handlers"]


def move(strategy: SingleDeviceStrategy, accelerator: Any, device: torch.device) -> None:
    strategy.accelerator, strategy._root_device = accelerator, device


def items_of(trainer: pl.Trainer) -> Items:
    current = trainer.fit_loop.epoch_loop.batch_progress.current
    return Items(*(getattr(current, name) for name in Items._fields))


def set_global_step(trainer: pl.Trainer, step: int) -> None:
    trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress.total.completed = step


def call_hook(trainer: pl.Trainer, name: str, *arguments: Any) -> None:
    """Call it on the callbacks and then on the module, such that `self.log` works there."""
    call._call_callback_hooks(trainer, name, *arguments)
    call._call_lightning_module_hook(trainer, name, *arguments)


def changes_gradients(strategy: DDPStrategy) -> bool:
    return bool(strategy._ddp_comm_hook or strategy._model_averaging_period)


def start_method(strategy: DDPStrategy) -> str:
    return strategy._start_method


def take_child_ranks(trainer: pl.Trainer) -> "list[Popen[bytes]]":
    """Return the other ranks' processes, which Lightning then no longer watches."""
    watched = getattr(trainer.strategy.launcher, "procs", [])
    taken = [child for child in watched if isinstance(child, Popen)]
    watched.clear()
    return taken


def take_epoch_values(trainer: pl.Trainer) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """End the epoch for `self.log` alone. Return its values for loggers, and for callbacks."""
    results = trainer.fit_loop.epoch_loop._results
    values = results.metrics(on_step=False)
    for result in results.values():
        if result.meta.on_epoch:
            result.reset()
    return values["log"], values["callback"] | results.metrics(on_step=True)["callback"]


def triggers_of(saver: ModelCheckpoint) -> Triggers:
    interval = saver._train_time_interval
    seconds = None if interval is None else interval.total_seconds()
    return Triggers(saver._every_n_train_steps, seconds, saver._every_n_epochs)


def event_writer(board: Any) -> FileWriter:
    """Return a `TensorBoardLogger`'s writer, on a new file if the last one was closed."""
    writer: FileWriter = board.experiment._get_file_writer()
    return writer


def waits_for_epochs(timer: Timer) -> bool:
    return timer._interval == "epoch"


def act_now(watcher: ModelCheckpoint | EarlyStopping, trainer: pl.Trainer) -> None:
    """Let it do what it does at an epoch's end."""
    if isinstance(watcher, EarlyStopping):
        watcher._run_early_stopping_check(trainer)
    elif watcher._last_global_step_saved != trainer.global_step and not trainer.fast_dev_run:  # type: ignore[attr-defined]
        values = watcher._monitor_candidates(trainer)
        watcher._save_topk_checkpoint(trainer, values)
        watcher._save_last_checkpoint(trainer, values)


@contextmanager
def muted(watcher: ModelCheckpoint | EarlyStopping) -> Iterator[None]:
    """Within this block, only `act_now` makes it act."""
    is_stopper = isinstance(watcher, EarlyStopping)
    name = "_should_skip_check" if is_stopper else "_should_skip_saving_checkpoint"
    vars(watcher)[name] = lambda trainer: True
    try:
        yield
    finally:
        del vars(watcher)[name]


@contextmanager
def counting_steps(
    trainer: pl.Trainer, position: Callable[[], int], on_any_rank: Callable[[bool], bool]
) -> Iterator[None]:
    """Within this block, whatever Lightning logs stands at `position`, not at a count of batches.

    Its question before each batch, whether SIGTERM has come, goes through `on_any_rank` too.
    """
    loop, connector = trainer.fit_loop.epoch_loop, trainer._logger_connector
    names: list[str] = []

    class Loop(_TrainingEpochLoop):
        _batches_that_stepped: Any = property(lambda _: position(), lambda *_: None)

        def _build_kwargs(self, kwargs: Any, batch: Any, batch_idx: int) -> Any:
            """Lightning would read the signature of `training_step` anew for each batch."""
            if not names:
                names.extend(super()._build_kwargs(kwargs, batch, batch_idx))
            kwargs.update(zip(names, (batch, batch_idx), strict=False))
            return kwargs

        def _broadcast_sigterm_tensor(self) -> None:
            if on_any_rank(trainer.received_sigterm):
                raise SIGTERMException

    class Connector(_LoggerConnector):
        @property
        def should_update_logs(self) -> bool:
            items, every = loop.batch_progress.total.ready, trainer.log_every_n_steps  # type: ignore[attr-defined]
            return every > 0 and items > 0 and items % every == 0

    loop.__class__, connector.__class__ = Loop, Connector
    try:
        yield
    finally:
        loop.__class__, connector.__class__ = _TrainingEpochLoop, _LoggerConnector
