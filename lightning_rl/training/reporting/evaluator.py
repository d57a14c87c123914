"""Scored episodes during and after training. They never change the training itself."""

import itertools
import math
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import pytorch_lightning as pl
from pytorch_lightning.trainer.states import TrainerFn
from torchmetrics import Metric

from lightning_rl.core.errors import UsageError
from lightning_rl.envs.building.inspection import require_spaces
from lightning_rl.envs.config import NO_ENV, EnvConfig, settings_of_changes
from lightning_rl.envs.playing import Score, allow_restart
from lightning_rl.envs.records import EnvFailure
from lightning_rl.envs.side_by_side import SideBySide
from lightning_rl.runs.checkpoint_file import INFO_KEY, STOPPED_EARLY_KEY, run_info
from lightning_rl.schedules import Clock
from lightning_rl.settings import checks
from lightning_rl.settings.checks import AUTO
from lightning_rl.settings.recording import explaining_arguments
from lightning_rl.training.agents.arena import Arena
from lightning_rl.training.agents.pool import Pool
from lightning_rl.training.collecting.collector import Collector
from lightning_rl.training.collecting.tables import Tables
from lightning_rl.training.context import callbacks_of, clock_of, data_of, learner_of, timing
from lightning_rl.training.learner import Learner
from lightning_rl.training.listener import Listener
from lightning_rl.training.ranks import Ranks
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
from lightning_rl.training.reporting.scoring.estimating import Estimating
from lightning_rl.training.reporting.scoring.fronts import Fronts
from lightning_rl.training.reporting.scoring.rivals import Rivals
from lightning_rl.training.reporting.scoring.scorer import Playing, Scorer, apart

# Where a checkpoint has the `merit` of its latest evaluation, if that was anything but a return.
MERIT_KEY = "estimated_merit"
_USUAL_GAP = 5000
# Under "auto", training takes this many steps for each one evaluated, once the run is that long.
_TRAINED_PER_PLAYED = 4


class Evaluator(Listener):
    """Plays the same seeded episodes every so often, and once more when the run ends.

    With no environment, it makes estimates from logged episodes that are kept out of training.

    Args:
        every_steps: Environment steps between evaluations. 0 turns them off. "auto" is 5,000, and
            where episodes are long it grows with the run, so that training keeps most of the time.
        episodes: Episodes in each, shared among the ranks.
        max_episode_steps: Where an episode is cut off. By default at the environment's time limit,
            or after 27,000 steps if it has none.
        video: Show the start of each evaluation's first episode in TensorBoard.
        video_steps: The most steps in a video.
        overlay: Draw rewards and values under a video's frames.
        metrics: More to log under `eval/`, by name: each a torchmetrics `Metric`, its class, or
            `{class_path: ..., init_args: {...}}`.
        env: Settings to lay over `data.env` for evaluations, such as `kwargs` with other data.
            Its `workers` play episodes side by side; by default there are as many as train.
        stop_at: The run ends with the first evaluation whose mean return reaches this, within any
            limits.
        deterministic: Score and serve the best actions (true), or draws from the policy (false).
            Under "auto" each evaluation chooses draws if they are clearly better, except in a
            run that began before this setting existed. In self-play it draws unless the game has
            turns, no chance and no hidden move.
        opponents: In self-play, more players to be rated against: checkpoints, or functions as in
            `data.agents.fixed`.

    Examples:
        >>> trainer = rl.Trainer(callbacks=[rl.Evaluator(every_steps=10_000, stop_at=475)])
    """

    @explaining_arguments
    def __init__(
        self,
        every_steps: int | str = AUTO,
        episodes: int = 10,
        max_episode_steps: int | None = None,
        *,
        video: bool = False,
        video_steps: int = 500,
        overlay: bool = True,
        metrics: dict[str, Any] | None = None,
        env: dict[str, Any] | str | EnvConfig | Callable[..., Any] | None = None,
        stop_at: float | None = None,
        deterministic: bool | str = AUTO,
        opponents: list[Any] | None = None,
    ) -> None:
        self.every_steps = checks.count_or_auto("evaluation.every_steps", every_steps, low=0)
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
        given = (self.env or {}).get("workers")
        self._given_workers = given and checks.count("evaluation.env.workers", given, low=0)
        self._workers: SideBySide | None = None
        self.stop_at = None if stop_at is None else checks.number("evaluation.stop_at", stop_at)
        if stop_at is not None and not every_steps:
            raise UsageError("evaluation.stop_at needs evaluations. Set evaluation.every_steps.")
        self.deterministic = checks.flag_or_auto("evaluation.deterministic", deterministic)
        if not isinstance(opponents, list | tuple | None):
            raise UsageError(f"evaluation.opponents={opponents!r} is not allowed. Give a list.")
        self.opponents = opponents
        self._rivals: Rivals | None = None
        self._latest = -math.inf
        self._evaluated_at: int | None = None
        self._earliest = 0

    def env_of(self, trainer: pl.Trainer) -> EnvConfig:
        return data_of(trainer).env.changed(self._changes, "evaluation.env")

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        self._latest, self._evaluated_at, self._may_draw = -math.inf, None, True
        self._earliest, self._rivals = 0, None
        self._merit: float | None = None
        if stage == TrainerFn.FITTING:
            has_env = self.env_of(trainer).id != NO_ENV
            data_of(trainer).holds_out_episodes = bool(self.every_steps) and not has_env
        if self.opponents and stage == TrainerFn.FITTING and not data_of(trainer).agents.pool_share:
            raise UsageError("evaluation.opponents is for self-play. Set data.agents.pool_share.")
        if self.env and stage != TrainerFn.TESTING:
            require_spaces(self.env_of(trainer), data_of(trainer).spaces, "evaluation.env")

    def state_dict(self) -> dict[str, Any]:
        state = {"evaluated_at": self._evaluated_at, "earliest": self._earliest}
        return state if self.stop_at is None else state | {"latest": self._latest}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._latest = state_dict.get("latest", -math.inf)
        self._evaluated_at = state_dict.get("evaluated_at")
        self._earliest = state_dict.get("earliest", 0)

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        trainer.should_stop |= self.is_reached
        learner_of(trainer).deterministic = self.plays_greedily(learner_of(trainer))
        if self._evaluated_at is None:
            self._evaluated_at = clock_of(trainer).steps

    def on_ready(self, trainer: pl.Trainer) -> None:
        """Make up an evaluation that was due when the run failed."""
        if self._evaluated_at != clock_of(trainer).steps:
            self._evaluate_if_due(trainer)

    def plays_greedily(self, learner: Learner) -> bool:
        return learner.deterministic if self.deterministic == AUTO else bool(self.deterministic)

    def on_save_checkpoint(self, trainer: pl.Trainer, _: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint.setdefault(INFO_KEY, {})["may_draw"] = self._may_draw
        if self._merit is not None:
            checkpoint[INFO_KEY][MERIT_KEY] = self._merit
        if self.is_reached:
            checkpoint[INFO_KEY][STOPPED_EARLY_KEY] = True

    def on_load_checkpoint(self, trainer: pl.Trainer, _: Any, checkpoint: dict[str, Any]) -> None:
        self._may_draw = run_info(checkpoint).get("may_draw", True)
        self._merit = run_info(checkpoint).get(MERIT_KEY)

    @property
    def is_reached(self) -> bool:
        return self.stop_at is not None and self._latest >= self.stop_at

    def measure(self, prefix: str, score: Score) -> dict[str, float]:
        return score.metrics(prefix) | measured(prefix, self._metrics, score.episodes)

    def on_train_batch_end(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, *_: Any
    ) -> None:
        self._evaluate_if_due(trainer)

    def _is_due(self, clock: Clock) -> bool:
        if self.every_steps != AUTO:
            return clock.due(self.every_steps)
        return clock.due(_USUAL_GAP) and (clock.finished or clock.steps >= self._earliest)

    def _evaluate_if_due(self, trainer: pl.Trainer) -> None:
        clock = clock_of(trainer)
        if not self._is_due(clock) or (scorer := self._scorer(trainer)) is None:
            return
        with timing(trainer, "evaluating"):
            if (score := scorer.score(learner_of(trainer))) is None:
                self._evaluated_at, self._merit = clock.steps, None
                return
            self._merit = score.merit if isinstance(scorer, Estimating | Fronts | Rivals) else None
            learner_of(trainer).deterministic = score.deterministic
            if self.video and isinstance(scorer, Playing):
                steps = min(self.video_steps, self.max_episode_steps or self.video_steps)
                film = partial(self._film, trainer, steps)
                Ranks(trainer).first(lambda: log_pictures(trainer, "eval/video", *film()))
        metrics = self.measure("eval", score)
        self._latest = -math.inf if score.excess else score.mean_return
        self._evaluated_at = clock.steps
        gap = min(_TRAINED_PER_PLAYED * sum(score.lengths), clock.steps // _TRAINED_PER_PLAYED)
        self._earliest = clock.steps + gap
        trainer.should_stop |= self.is_reached
        log_metrics(trainer, metrics)
        for listener in callbacks_of(trainer, Listener):
            listener.on_evaluation(trainer, score)

    def _scorer(self, trainer: pl.Trainer) -> Scorer | None:
        """Return None where the run has nothing to be scored on."""
        if self._rivals is not None:
            return self._rivals
        deterministic: bool | None = bool(self.deterministic)
        if self.deterministic == AUTO:
            may_draw = self._may_draw and not learner_of(trainer).is_still_exploring
            deterministic = None if may_draw else True
        if (env := self.env_of(trainer)).id == NO_ENV:
            episodes = next(callbacks_of(trainer, Collector)).held_out_episodes()
            return None if episodes is None else Estimating(episodes, deterministic)
        seeds = data_of(trainer).episode_seeds("evaluation", self.episodes)
        if learner_of(trainer).aims:
            return Fronts(env, seeds, self.max_episode_steps, True, self._workers)
        limits = learner_of(trainer).limits
        return Playing(env, seeds, self.max_episode_steps, deterministic, self._workers, limits)

    def _rivals_of(self, trainer: pl.Trainer) -> Rivals | None:
        source = next(callbacks_of(trainer, Collector)).source
        if not (isinstance(source, Tables) and isinstance(source.casting, Pool)):
            return None
        arena = Arena(learner_of(trainer), self.env_of(trainer), self.max_episode_steps)
        seeds = data_of(trainer).episode_seeds("evaluation", self.episodes)
        deterministic = None if self.deterministic == AUTO else bool(self.deterministic)
        return Rivals(arena, source.casting, self.opponents or (), seeds, deterministic)

    def on_environments_open(self, trainer: pl.Trainer) -> None:
        insists = self._given_workers is not None
        count = self._given_workers if insists else data_of(trainer).env.workers
        self._workers = SideBySide(count, insists=insists) if count else None
        self._rivals = self._rivals_of(trainer)
        if self._rivals is not None:  # Also in a run without evaluations.
            learner_of(trainer).deterministic = self._rivals.plays_greedily()
        is_wanted = self.every_steps and not clock_of(trainer).finished
        if not is_wanted or (scorer := self._scorer(trainer)) is None:
            return
        scorer.try_out(learner_of(trainer))
        if self.video and isinstance(scorer, Playing):
            try:
                self._film(trainer, steps=1)
            except UsageError as error:
                raise UsageError(f"evaluation.video=true is not possible. {error}") from error

    def on_fit_end(self, *_: Any) -> None:
        if self._workers is not None:
            self._workers.close()

    def on_exception(self, *_: Any) -> None:
        self.on_fit_end()

    def _film(self, trainer: pl.Trainer, steps: int) -> tuple[list[np.ndarray], float]:
        module, env = learner_of(trainer), self.env_of(trainer)
        (seed,), restarts = data_of(trainer).episode_seeds("evaluation", 1), itertools.count(1)
        style = {"overlay": self.overlay, "deterministic": module.deterministic}
        while True:
            try:
                with apart(module), closing(Camera(module, env, None, **style)) as camera:
                    return list(camera.film(seed, steps)), camera.fps
            except EnvFailure as failure:
                allow_restart(failure, next(restarts), env)


def _usual_metrics() -> dict[str, Metric]:
    return {
        "return": MeanReturn(),
        "return_iqm": InterquartileMean(),
        "length": MeanLength(),
        "success_rate": SuccessRate(),
    }


def score_episodes(module: Learner, seeds: range, *, as_evaluation: bool = False) -> Score:
    """Score the policy as it would be served, for `Trainer.validate` and `Trainer.test`."""
    trainer = module.trainer
    evaluator = next(callbacks_of(trainer, Evaluator), None) or Evaluator()
    env = evaluator.env_of(trainer) if as_evaluation else data_of(trainer).env
    deterministic = evaluator.plays_greedily(module)
    return Playing(env, seeds, evaluator.max_episode_steps, deterministic).score(module)


def log_score(module: pl.LightningModule, prefix: str, score: Score) -> None:
    """Log from a validation or test step. Lightning takes "step" as the curve's x."""
    evaluator = next(callbacks_of(module.trainer, Evaluator), None) or Evaluator()
    metrics = evaluator.measure(prefix, score) | {"step": float(clock_of(module.trainer).steps)}
    module.log_dict(metrics, batch_size=1, sync_dist=True)
