"""Lightning's features that cannot work here, each refused at the start with what to use."""

from collections.abc import Mapping
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning import callbacks
from pytorch_lightning.accelerators import MPSAccelerator
from pytorch_lightning.strategies import DDPStrategy, SingleDeviceStrategy

from lightning_rl.core.errors import UsageError
from lightning_rl.training.lightning import internals

AUTOCAST_DTYPES = {"32-true": None, "bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}
# `rl.Trainer`'s arguments, with the values that they may have.
_ARGUMENTS: dict[str, tuple[tuple[Any, ...], str]] = {
    "max_epochs": ((-1,), "data.total_steps ends a run"),
    "num_sanity_val_steps": ((0,), "the evaluation settings decide what is played"),
    "val_check_interval": ((), "use evaluation.every_steps"),
    "check_val_every_n_epoch": ((1,), "use evaluation.every_steps"),
    "gradient_clip_val": ((), "use model.max_grad_norm"),
    "gradient_clip_algorithm": (("norm",), "use model.max_grad_norm or model.max_grad_value"),
    "accumulate_grad_batches": ((1,), "raise data.batch_size instead"),
    "overfit_batches": ((0,), "there is no fixed data, so try the model on a tiny environment"),
    "limit_predict_batches": ((1,), "nothing is predicted. Use rl.load_policy and policy.act"),
    "sync_batchnorm": ((False,), "batch statistics are averaged over the ranks already"),
    "barebones": ((False,), "set logger, enable_checkpointing and enable_progress_bar to false"),
    "model_registry": ((), "upload the run's best.ckpt when it has ended"),
}
_BY_EPOCHS = "it goes by epochs, and a run is only one"
_NO_SEARCH = "a loss says little of how well a policy learns. Compare values with `sweep --grid`"
_NO_AVERAGE = "the policy is an average of the weights already. See model.average_updates"
_NO_RESCUE = "it could save half an update. rl.Trainer saves after a failure by itself"
_CALLBACKS: dict[type, str] = {
    callbacks.BaseFinetuning: f"{_BY_EPOCHS}. Use model.warm_start, and a frozen encoder",
    callbacks.BasePredictionWriter: "nothing is predicted. Use rl.load_policy and policy.act",
    callbacks.BatchSizeFinder: f"the batch size changes what is learned, and {_NO_SEARCH}",
    callbacks.LearningRateFinder: _NO_SEARCH,
    callbacks.GradientAccumulationScheduler: f"{_BY_EPOCHS}. Raise data.batch_size",
    callbacks.ModelPruning: f"{_BY_EPOCHS}. Prune a loaded policy's `module`",
    callbacks.OnExceptionCheckpoint: _NO_RESCUE,
    callbacks.SpikeDetection: "losses here jump by nature. Use EarlyStopping on eval/return",
    callbacks.StochasticWeightAveraging: _NO_AVERAGE,
    callbacks.WeightAveraging: _NO_AVERAGE,
}


def check_arguments(given: Mapping[str, Any]) -> None:
    for name, (allowed, instead) in _ARGUMENTS.items():
        if given.get(name) not in (None, *allowed):
            raise UsageError(f"trainer.{name}={given[name]!r} is not supported: {instead}.")
    for name in ("accelerator", "strategy", "profiler", "plugins"):
        for value in x if isinstance(x := given.get(name), list | tuple) else [x]:
            _refuse_twin(value)


def check_strategy(trainer: pl.Trainer) -> None:
    strategy = trainer.strategy
    is_plain_ddp = type(strategy) is DDPStrategy and not internals.changes_gradients(strategy)
    if not is_plain_ddp and type(strategy) is not SingleDeviceStrategy:
        raise UsageError(
            f"trainer.strategy={type(strategy).__name__} could let the ranks' weights drift apart. "
            "Use ddp, with no communication hook or model averaging."
        )
    if isinstance(strategy, DDPStrategy) and internals.start_method(strategy) != "popen":
        raise UsageError(
            "trainer.strategy cannot be ddp_spawn, ddp_fork or ddp_notebook, which would not bring "
            "the run back into this process. Use ddp from a script or the command line; in a "
            "notebook, one device."
        )
    if isinstance(trainer.accelerator, MPSAccelerator):
        raise UsageError("Apple's GPU lacks float64, which we use. Set trainer.accelerator to cpu.")


def check_features(trainer: pl.Trainer) -> None:
    check_strategy(trainer)
    if trainer.precision not in AUTOCAST_DTYPES:
        raise UsageError(
            f"trainer.precision={trainer.precision!r} is not supported, since values need float32. "
            f"Choose from: {', '.join(AUTOCAST_DTYPES)}."
        )
    for name in ("min_steps", "min_epochs"):
        if getattr(trainer, name):
            raise UsageError(f"trainer.{name} is not supported: data.total_steps ends a run.")


def check_callbacks(trainer: pl.Trainer) -> None:
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        _refuse_twin(callback)
        if reason := _objection_to(callback):
            raise UsageError(f"{type(callback).__name__} is not supported: {reason}.")


def _objection_to(callback: Any) -> str | None:
    if isinstance(callback, callbacks.ModelCheckpoint) and callback.save_on_exception:
        return f"with save_on_exception {_NO_RESCUE}"
    if isinstance(callback, callbacks.Timer) and internals.waits_for_epochs(callback):
        return f"with interval='epoch' {_BY_EPOCHS}. Use interval='step'"
    return next((x for kind, x in _CALLBACKS.items() if isinstance(callback, kind)), None)


def _refuse_twin(value: Any) -> None:
    """`lightning.pytorch` is a second copy of Lightning, whose classes this copy does not know."""
    for base in type(value).__mro__:
        if base.__module__.startswith("lightning.") and base.__name__ != "Callback":
            refuse_twin_path(f"{base.__module__}.{base.__name__}")


def refuse_twin_path(path: str) -> None:
    if path.startswith("lightning."):
        words = path.split(".")
        home, name = ".".join(["pytorch_lightning", *words[2:-1][:1]]), words[-1]
        raise UsageError(
            f"{path} is from the package lightning, and lightning_rl is built on its twin. Use "
            f"`from {home} import {name}`."
        )
