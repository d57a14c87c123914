"""What a callback can reach through its Trainer."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import TypeVar, cast

import pytorch_lightning as pl

from lightning_rl.schedules import Clock
from lightning_rl.training.datamodule import RLDataModule
from lightning_rl.training.learner import Learner

T = TypeVar("T")


def learner_of(trainer: pl.Trainer) -> Learner:
    return cast(Learner, trainer.lightning_module)


def callbacks_of(trainer: pl.Trainer, kind: type[T]) -> Iterator[T]:
    return (callback for callback in trainer.callbacks if isinstance(callback, kind))  # type: ignore[attr-defined]


def clock_of(trainer: pl.Trainer) -> Clock:
    return learner_of(trainer).clock


def data_of(trainer: pl.Trainer) -> RLDataModule:
    data: RLDataModule = trainer.datamodule  # type: ignore[attr-defined]
    return data


def timing(trainer: pl.Trainer, part: str) -> AbstractContextManager[None]:
    """Count a block's seconds towards `time/<part>`."""
    return data_of(trainer).dataset.stopwatch.timing(part)
