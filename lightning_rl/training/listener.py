"""Callback hooks for what only reinforcement learning has, and the way to log from them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
import pytorch_lightning as pl
from pytorch_lightning.loggers import TensorBoardLogger
from tensorboard.compat.proto.summary_pb2 import Summary

from lightning_rl.buffers.batch import Steps
from lightning_rl.envs.checked import Episode
from lightning_rl.envs.episodes import Score
from lightning_rl.media.pictures import encode
from lightning_rl.schedules import Clock

if TYPE_CHECKING:
    from lightning_rl.training.datamodule import RLDataModule

T = TypeVar("T")


class EpisodeEnd(NamedTuple):
    step: int
    episode: Episode


class GameEvent(NamedTuple):
    """An item of `info["events"]`, from environment number `env` over all ranks."""

    step: int
    env: int
    fields: dict[str, Any]


class Listener(pl.Callback):
    """A callback that also hears of episodes. Every rank hears of all ranks' episodes."""

    def on_episodes(self, trainer: pl.Trainer, episodes: Sequence[EpisodeEnd]) -> None:
        """Called after a round in which training episodes ended."""

    def on_events(self, trainer: pl.Trainer, events: Sequence[GameEvent]) -> None:
        """Called after a round in which training environments reported events."""

    def on_steps(self, trainer: pl.Trainer, steps: Steps) -> None:
        """Called with this rank's steps as they reach the buffer, before they are learned from."""

    def on_tick(self, trainer: pl.Trainer, render: Callable[[], Any]) -> None:
        """Called when this rank's environments have stepped. `render` draws the first of them."""

    def on_evaluation(self, trainer: pl.Trainer, score: Score) -> None:
        """Called after each periodic evaluation."""


def callbacks_of(trainer: pl.Trainer, kind: type[T]) -> Iterator[T]:
    return (callback for callback in trainer.callbacks if isinstance(callback, kind))  # type: ignore[attr-defined]


def clock_of(trainer: pl.Trainer) -> Clock:
    clock = trainer.lightning_module.clock
    assert isinstance(clock, Clock)
    return clock


def data_of(trainer: pl.Trainer) -> "RLDataModule":
    data: RLDataModule = trainer.datamodule  # type: ignore[attr-defined]
    return data


def timing(trainer: pl.Trainer, part: str) -> AbstractContextManager[None]:
    """Count a block's seconds towards `time/<part>`."""
    return data_of(trainer).dataset.stopwatch.timing(part)


def log_metrics(trainer: pl.Trainer, metrics: Mapping[str, float], step: int | None = None) -> None:
    """Log against environment steps, which `self.log` cannot, and at a fraction of its cost."""
    for logger in trainer.loggers:
        logger.log_metrics(dict(metrics), step=clock_of(trainer).steps if step is None else step)


def log_pictures(
    trainer: pl.Trainer, tag: str, pictures: Sequence[np.ndarray], fps: float = 30
) -> None:
    """Show a picture [H, W, 3], or several as a video, among TensorBoard's images. On rank 0 only.

    Torch's `add_video` would need an old moviepy, and logs nothing without it.
    """
    height, width, _ = pictures[0].shape
    image = Summary.Image(height=height, width=width, encoded_image_string=encode(pictures, fps))
    summary = Summary(value=[Summary.Value(tag=tag, image=image)])
    for logger in trainer.loggers:
        if isinstance(logger, TensorBoardLogger):
            logger.experiment.file_writer.add_summary(summary, clock_of(trainer).steps)
