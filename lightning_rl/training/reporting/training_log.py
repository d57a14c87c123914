"""The training curves."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from pytorch_lightning.trainer.states import TrainerFn
from torchmetrics import MeanMetric

from lightning_rl.core.tensor_codec import from_plain, to_plain
from lightning_rl.envs.records import Episode
from lightning_rl.settings import checks
from lightning_rl.system import ram
from lightning_rl.training.collecting.collector import Collector
from lightning_rl.training.context import callbacks_of, clock_of, data_of, learner_of
from lightning_rl.training.lightning import internals
from lightning_rl.training.listener import EpisodeEnd, Listener
from lightning_rl.training.ranks import Ranks
from lightning_rl.training.reporting.log import log_metrics
from lightning_rl.training.reporting.metrics import built_metrics, measured


class _RowMeans(MeanMetric):
    """The weighted mean of each row. A metric for each would cost a fast run a twentieth."""

    def update(self, value: Any, weight: Any = None) -> None:
        self.mean_value = self.mean_value + (value * weight).sum(dim=1)
        self.weight = self.weight + weight.sum(dim=1)


class TrainingLog(Listener):
    """Logs means over the episodes and updates of each period, against environment steps.

    Args:
        every_steps: Environment steps between points.
        every_updates: If set, the losses also get a point after this many updates of a long round.
            Those points are spread over the round's steps.
        metrics: More to log under `episode/`, by name, as in `evaluation.metrics`.

    Examples:
        >>> trainer = rl.Trainer(callbacks=[rl.TrainingLog(every_steps=5000)])
    """

    def __init__(
        self,
        every_steps: int = 500,
        every_updates: int = 0,
        *,
        metrics: dict[str, Any] | None = None,
    ) -> None:
        self.every_steps = checks.count("logging.every_steps", every_steps)
        self.every_updates = checks.count("logging.every_updates", every_updates, low=0)
        self.metrics, self._metrics = metrics, built_metrics("logging.metrics", metrics)
        self._episodes: list[Episode] = []
        # Pairs of value and weight. A metric's update costs too much to make one for each.
        self._pending: dict[str, list[tuple[float, int]]] = defaultdict(list)
        self._means = _RowMeans(nan_strategy="disable", sync_on_compute=False)

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        self._ranks = Ranks(trainer)
        if stage == TrainerFn.FITTING:
            self._pending.clear()
            self._episodes = []

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._logged_steps = clock_of(trainer).steps
        data_of(trainer).dataset.stopwatch.restart()

    def on_episodes(self, trainer: pl.Trainer, episodes: Sequence[EpisodeEnd]) -> None:
        if self._metrics:
            self._episodes += [episode for _, episode in episodes]
        for _, episode in episodes if trainer.is_global_zero else ():
            self._pending["episode/return"].append((episode.total, 1))
            self._pending["episode/length"].append((episode.length, 1))
            for name, value in episode.extras.items():
                if not math.isnan(value):
                    self._pending[f"episode/{name}"].append((value, 1))

    def on_train_batch_end(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, outputs: Any, batch: Any, *_: Any
    ) -> None:
        for name, value in (outputs or {}).items():
            self._pending[name].append((float(value), batch.updates))
        clock = clock_of(trainer)
        if clock.due(self.every_steps):
            episodes, self._episodes = self._episodes, []
            own = measured("episode", self._metrics, episodes)
            log_metrics(trainer, self._take_means() | own | self._current_values(trainer))
            _log_users_values(trainer)
        elif self.every_updates and clock.updates_owed:
            before = clock.round_updates - batch.updates
            crossed = clock.round_updates // self.every_updates > before // self.every_updates
            if crossed and clock.position > clock.position_after(before):
                log_metrics(trainer, self._take_means(("train/", "val/")), clock.position)

    def state_dict(self) -> dict[str, Any]:
        episodes = [dict(vars(episode)) for episode in self._episodes]
        return {"pending": self._ranks.gather(dict(self._pending)), "episodes": to_plain(episodes)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._episodes = [Episode(**x) for x in from_plain(state_dict["episodes"])]
        if self._ranks.rank < len(state_dict["pending"]):
            self._pending = defaultdict(list, state_dict["pending"][self._ranks.rank])

    def _take_means(self, groups: str | tuple[str, ...] = "") -> dict[str, float]:
        names = [name for name in self._pending if name.startswith(groups)]
        of_ranks = self._ranks.gather({name: self._pending.pop(name) for name in names})
        names = list(dict.fromkeys(name for pending in of_ranks for name in pending))
        rows = [[pair for pending in of_ranks for pair in pending.get(name, ())] for name in names]
        if not rows:
            return {}
        pairs = np.zeros((len(rows), max(map(len, rows)), 2))
        for padded, row in zip(pairs, rows, strict=True):
            padded[: len(row)] = row
        self._means.reset()
        self._means.update(*torch.from_numpy(pairs).unbind(dim=2))
        return dict(zip(names, self._means.compute().reshape(-1).tolist(), strict=True))

    def _current_values(self, trainer: pl.Trainer) -> dict[str, float]:
        module, clock = learner_of(trainer), clock_of(trainer)
        train = module.metrics() | {"updates": clock.updates}
        for name, spec in module.loss_specs.items():
            tag = "lr" if len(module.loss_specs) == 1 else f"lr_{name}"
            train[tag] = spec.optimizer.lr_at(clock)
        dataset = data_of(trainer).dataset
        steps, self._logged_steps = clock.steps - self._logged_steps, clock.steps
        seconds = dataset.stopwatch.take()
        source = next(callbacks_of(trainer, Collector)).source
        can_restart = data_of(trainer).env.max_restarts
        return {
            **({"env/restarts": self._ranks.total(source.restarts)} if can_restart else {}),
            **source.metrics(),
            **{f"train/{name}": value for name, value in train.items()},
            **{f"buffer/{name}": value for name, value in dataset.buffer.metrics().items()},
            **{f"time/{part}": value for part, value in seconds.items()},
            "episode/count": clock.episodes,
            "memory/resident_gb": ram.resident_bytes() / 1e9,
            "speed/steps_per_second": steps / sum(seconds.values()),
        }


def _log_users_values(trainer: pl.Trainer) -> None:
    """What `self.log` gathers over an epoch is logged for each period instead."""
    logged, monitored = internals.take_epoch_values(trainer)
    if logged:
        log_metrics(trainer, {name: float(value) for name, value in logged.items()})
    if monitored:
        trainer.callback_metrics.update(monitored)
        others = {name: float(x) for name, x in monitored.items() if name not in logged}
        for listener in callbacks_of(trainer, Listener):
            listener.on_metrics(trainer, others)
