"""Numbers and pictures, logged against environment steps."""

from collections.abc import Mapping, Sequence

import numpy as np
import pytorch_lightning as pl
from pytorch_lightning.loggers import TensorBoardLogger
from tensorboard.compat.proto.summary_pb2 import Summary

from lightning_rl.media.pictures import encode
from lightning_rl.training.context import clock_of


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
