"""Greedy episodes during and after training. They never change the training itself."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from pytorch_lightning.trainer.states import TrainerFn
from pytorch_lightning.utilities.seed import isolate_rng
from torchmetrics import Metric

from lightning_rl.envs.config import NO_ENV, EnvConfig, settings_of_changes
from lightning_rl.envs.episodes import Score
from lightning_rl.envs.survey import require_spaces
from lightning_rl.errors import RunError, UsageError
from lightning_rl.settings import checks
from lightning_rl.settings.recording import explaining_arguments
from lightning_rl.training.agent import Agent
from lightning_rl.training.checkpoint_file import INFO_KEY, STOPPED_EARLY_KEY
from lightning_rl.training.context import agent_of, callbacks_of, clock_of, data_of, timing
from lightning_rl.training.listener import Listener
from lightning_rl.training.ranks import Ranks
from lightning_rl.training.recall import play_greedily
from lightning_rl.training.reporting.camera import Camera
from lightning_rl.training.reporting.log import log_metrics, log_pictures
from lightning_rl.training.reporting.metrics import (
    InterquartileMean,
    MeanLength,
    MeanReturn,
    SuccessRate,
    built_metrics,
    measured,
)


class Evaluator(Listener):
    """Plays the same seeded episodes every so often, and once more when the run ends.

    Args:
        every_steps: Environment steps between evaluations. 0 turns them off.
        episodes: Episodes in each, shared among the ranks.
        max_episode_steps: Where an episode is cut off. By default at the environment's time limit,
            or after 27,000 steps if it has none.
        video: Show the start of each evaluation's first episode in TensorBoard.
        video_steps: The most steps in a video.
        overlay: Draw rewards and values under a video's frames.
        metrics: More to log under `eval/`, by name: each a torchmetrics `Metric`, its class, or
            `{class_path: ..., init_args: {...}}`.
        env: Settings to lay over `data.env` for evaluations, such as `kwargs` with other data.
        stop_at: The run ends with the first evaluation whose mean return reaches this.

    Examples:
        >>> trainer = rl.Trainer(callbacks=[rl.Evaluator(every_steps=10_000, stop_at=475)])
    """

    @explaining_arguments
    def __init__(
        self,
        every_steps: int = 5000,
        episodes: int = 10,
        max_episode_steps: int | None = None,
        *,
        video: bool = False,
        video_steps: int = 500,
        overlay: bool = True,
        metrics: dict[str, Any] | None = None,
        env: dict[str, Any] | str | EnvConfig | Callable[..., Any] | None = None,
        stop_at: float | None = None,
    ) -> None:
        self.every_steps = checks.count("evaluation.every_steps", every_steps, low=0)
        self.episodes = checks.count("evaluation.episodes", episodes)
        if max_episode_steps is not None:
            max_episode_steps = checks.count("evaluation.max_episode_steps", max_episode_steps)
        self.max_episode_steps = max_episode_steps
        self.video = checks.flag("evaluation.video", video)
        self.video_steps = checks.count("evaluation.video_steps", video_steps)
        self.overlay = checks.flag("evaluation.overlay", overlay)
        self.metrics = metrics
        self._metrics = _usual_metrics() | built_metrics("evaluation.metrics", metrics)
        self._changes, self.env = env, settings_of_changes(env)
        self.stop_at = None if stop_at is None else checks.number("evaluation.stop_at", stop_at)
        if stop_at is not None and not every_steps:
            raise UsageError("evaluation.stop_at needs evaluations. Set evaluation.every_steps.")
        self._latest = -math.inf

    def env_of(self, trainer: pl.Trainer) -> EnvConfig:
        return data_of(trainer).env.changed(self._changes, "evaluation.env")

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        self._latest = -math.inf
        if self.env and stage != TrainerFn.TESTING:
            require_spaces(self.env_of(trainer), data_of(trainer).spaces, "evaluation.env")

    def state_dict(self) -> dict[str, Any]:
        return {} if self.stop_at is None else {"latest": self._latest}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._latest = state_dict["latest"]

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        trainer.should_stop |= self.is_reached

    def on_save_checkpoint(self, trainer: pl.Trainer, _: Any, checkpoint: dict[str, Any]) -> None:
        if self.is_reached:
            checkpoint.setdefault(INFO_KEY, {})[STOPPED_EARLY_KEY] = True

    @property
    def is_reached(self) -> bool:
        return self.stop_at is not None and self._latest >= self.stop_at

    def measure(self, prefix: str, score: Score) -> dict[str, float]:
        return score.metrics(prefix) | measured(prefix, self._metrics, score.episodes)

    def on_train_batch_end(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, *_: Any
    ) -> None:
        if not clock_of(trainer).due(self.every_steps) or self.env_of(trainer).id == NO_ENV:
            return
        seeds = data_of(trainer).episode_seeds("evaluation", self.episodes)
        with timing(trainer, "evaluating"):
            score = score_episodes(agent_of(trainer), seeds, as_evaluation=True)
        self._latest = score.mean_return
        trainer.should_stop |= self.is_reached
        log_metrics(trainer, self.measure("eval", score))
        if self.video:
            steps = min(self.video_steps, self.max_episode_steps or self.video_steps)
            with timing(trainer, "evaluating"):
                Ranks(trainer).first(
                    lambda: log_pictures(trainer, "eval/video", *self._film(trainer, steps))
                )
        for listener in callbacks_of(trainer, Listener):
            listener.on_evaluation(trainer, score)

    def on_environments_open(self, trainer: pl.Trainer) -> None:
        """Try one step of an evaluation now, so that it cannot fail for the first time hours on."""
        if not self.every_steps or clock_of(trainer).finished or self.env_of(trainer).id == NO_ENV:
            return
        module, data = agent_of(trainer), data_of(trainer)
        seeds = data.episode_seeds("evaluation", 1)
        try:
            with _apart(module):
                Ranks(trainer).each(lambda: play_greedily(module, self.env_of(trainer), seeds, 1))
        except (UsageError, RunError) as error:
            kind = UsageError if isinstance(error, UsageError) else RunError
            raise kind(
                f"{error}\nEvaluation needs an environment of its own, beside those that train. "
                "Where there can be none, set evaluation.every_steps to 0."
            ) from error
        if self.video:
            try:
                self._film(trainer, steps=1)
            except UsageError as error:
                raise UsageError(f"evaluation.video=true is not possible. {error}") from error

    def _film(self, trainer: pl.Trainer, steps: int) -> tuple[list[np.ndarray], float]:
        module, data = agent_of(trainer), data_of(trainer)
        with (
            _apart(module),
            closing(Camera(module, self.env_of(trainer), None, overlay=self.overlay)) as camera,
        ):
            return list(camera.film(data.episode_seeds("evaluation", 1)[0], steps)), camera.fps


def _usual_metrics() -> dict[str, Metric]:
    return {
        "return": MeanReturn(),
        "return_iqm": InterquartileMean(),
        "length": MeanLength(),
        "success_rate": SuccessRate(),
    }


def score_episodes(module: Agent, seeds: range, *, as_evaluation: bool = False) -> Score:
    """Play this rank's share of `seeds` on a new environment, and return all ranks' score."""
    trainer, ranks = module.trainer, Ranks(module.trainer)
    evaluator = next(callbacks_of(trainer, Evaluator), None) or Evaluator()
    env = evaluator.env_of(trainer) if as_evaluation else data_of(trainer).env
    share = seeds[
        len(seeds) * ranks.rank // ranks.size : len(seeds) * (ranks.rank + 1) // ranks.size
    ]
    with _apart(module):
        played = ranks.each(lambda: play_greedily(module, env, share, evaluator.max_episode_steps))
    return Score([episode for episodes in played for episode in episodes])


@contextmanager
def _apart(module: Agent) -> Iterator[None]:
    """An environment may draw from the global generators, which training must find untouched."""
    with isolate_rng(), torch.autocast(module.device.type, enabled=False):
        yield


def log_score(module: pl.LightningModule, prefix: str, score: Score) -> None:
    """Log from a validation or test step. Lightning takes "step" as the curve's x."""
    evaluator = next(callbacks_of(module.trainer, Evaluator), None) or Evaluator()
    metrics = evaluator.measure(prefix, score) | {"step": float(clock_of(module.trainer).steps)}
    module.log_dict(metrics, batch_size=1, sync_dist=True)
