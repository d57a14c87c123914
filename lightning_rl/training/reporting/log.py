"""Numbers, pictures and the config, for any logger and against environment steps."""

import io
import json
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard.summary import hparams

from lightning_rl.media.pictures import encode
from lightning_rl.settings.variables import as_written
from lightning_rl.training.context import callbacks_of, clock_of, data_of, learner_of
from lightning_rl.training.lightning.internals import event_writer
from lightning_rl.training.listener import Listener

_NUMBERED = re.compile(r"(?P<group>\w+)/(?P<stem>\w+)_(?P<number>\d+)")
# TensorBoard's HParams tab shows the last point of each beside the config.
_SCORES = ("eval/return", "episode/return")


def named_twins(trainer: pl.Trainer, metrics: Mapping[str, float]) -> dict[str, float]:
    """Return `episode/won_1` as `episode_won/1_reverse`, and likewise all that has a name."""
    names, module = data_of(trainer).spaces.names, learner_of(trainer)
    by_stem = dict.fromkeys(("return", *module.objective_metrics), names.objectives)
    by_stem |= dict.fromkeys(module.action_metrics, sum(names.actions, ()))
    twins = {}
    for tag, value in metrics.items() if any(by_stem.values()) else ():
        if found := _NUMBERED.fullmatch(tag):
            group, stem, number = found.groups()
            if int(number) < len(labels := by_stem.get(stem, ())):
                label = re.sub(r"[^\w-]", "_", labels[int(number)])  # Loggers refuse other signs.
                twins[f"{group}_{stem}/{number}_{label}"] = value
    return twins


def shared_charts(trainer: pl.Trainer) -> dict[str, dict[str, list[str]]]:
    """Return, by section and title, the patterns of the tags that each chart shows."""
    data, module = data_of(trainer), learner_of(trainer)
    learning = {
        "return: training and greedy": ["episode/return$", "eval/return$"],
        "loss: training and held out": ["train/loss$", "val/loss$"],
        "return: observed and predicted": ["returns/observed$", "returns/predicted$"],
    }
    objectives = {}
    for stem in ("return", *module.objective_metrics) if data.spaces.objectives > 1 else ():
        numbered = f"episode_{stem}/" if data.spaces.names.objectives else rf"episode/{stem}_\d"
        objectives[stem] = [numbered, f"episode/{stem}_random$"]
    charts = {"learning": learning, "objectives": objectives, "time": {"seconds": ["time/"]}}
    return {section: titles for section, titles in charts.items() if titles}


def log_metrics(trainer: pl.Trainer, metrics: Mapping[str, float], step: int | None = None) -> None:
    """As `self.log`, for loggers and for callbacks that monitor, at a fraction of its cost."""
    twins = named_twins(trainer, metrics)
    for logger in trainer.loggers:
        logger.log_metrics(
            {**metrics, **twins}, step=clock_of(trainer).steps if step is None else step
        )
        logger.save()
    values = torch.tensor(list(metrics.values()), dtype=torch.float32).unbind()
    trainer.callback_metrics.update(zip(metrics, values, strict=True))
    for listener in callbacks_of(trainer, Listener):
        listener.on_metrics(trainer, metrics)


def log_charts(trainer: pl.Trainer) -> None:
    """Lay out TensorBoard's Custom Scalars tab. On rank 0 only."""
    layout = {
        section: {title: ["Multiline", tags] for title, tags in charts.items()}
        for section, charts in shared_charts(trainer).items()
    }
    boards: list[Any] = [x for x in trainer.loggers if _is(x, "TensorBoardLogger")]
    for board in boards:
        board.experiment.add_custom_scalars(layout)


def log_config(trainer: pl.Trainer, config: dict[str, Any]) -> None:
    """On rank 0 only."""
    flat = dict(_by_flag(as_written(config)))
    for logger in trainer.loggers:
        if _is(logger, "TensorBoardLogger"):
            board: Any = logger
            board.log_hyperparams(flat, metrics={})  # Any score here would be a false point.
            texts = {key: "null" if x is None else x for key, x in flat.items()}
            for summary in hparams(texts, dict.fromkeys(_SCORES)):
                event_writer(board).add_summary(summary)
        else:
            logger.log_hyperparams(flat)
        logger.save()


def log_pictures(
    trainer: pl.Trainer, tag: str, pictures: Sequence[np.ndarray], fps: float = 30
) -> None:
    """Show a picture [H, W, 3], or several as a video, where a logger can. On rank 0 only.

    A video is a GIF, since the loggers' own encoders need moviepy, or log nothing without it.
    """
    data, step = encode(pictures, fps), clock_of(trainer).steps
    loggers: list[Any] = trainer.loggers
    for logger in loggers:
        if _is(logger, "TensorBoardLogger"):
            height, width, _ = pictures[0].shape
            image = Summary.Image(height=height, width=width, encoded_image_string=data)
            summary = Summary(value=[Summary.Value(tag=tag, image=image)])
            event_writer(logger).add_summary(summary, step)
        elif _is(logger, "MLFlowLogger"):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, f"step_{step}.{'gif' if pictures[1:] else 'png'}")
                path.write_bytes(data)
                logger.experiment.log_artifact(logger.run_id, str(path), tag)
        elif len(pictures) > 1 and hasattr(logger, "log_video"):
            logger.log_video(tag, [io.BytesIO(data)], step, format=["gif"])
        elif len(pictures) == 1 and hasattr(logger, "log_image"):
            logger.log_image(tag, list(pictures), step)


def _is(logger: Any, name: str) -> bool:
    """By name, since `lightning.pytorch` has a twin of each class."""
    return any(base.__name__ == name for base in type(logger).__mro__)


def _by_flag(config: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in config.items():
        if isinstance(value, dict) and value:
            yield from _by_flag(value, prefix if name == "init_args" else f"{prefix}{name}.")
        else:
            is_plain = not isinstance(value, list | dict)
            yield f"{prefix}{name}", value if is_plain else json.dumps(value, default=str)
