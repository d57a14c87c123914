"""What an algorithm adds to the record of each episode."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from lightning_rl.envs.records import Episode, Tick
from lightning_rl.training.learner import Learner


class EpisodeReports:
    """`totals` [N, columns] holds the sums of `Actions.reports` over each episode so far."""

    def __init__(self) -> None:
        self.totals: np.ndarray | None = None

    def complete(
        self, tick: Tick, reports: dict[str, np.ndarray] | None, module: Learner
    ) -> Mapping[int, Episode]:
        """Take in a tick and its reports, and return the episodes that it ends, by row."""
        means = self._means(tick, reports) if reports else {}
        current = module.episode_metrics() if tick.episodes else {}
        if not (means or current):
            return tick.episodes
        return {
            row: replace(episode, details=episode.details | means.get(row, {}) | current)
            for row, episode in tick.episodes.items()
        }

    def forget(self, rows: Collection[int]) -> None:
        if self.totals is not None:
            self.totals[list(rows)] = 0

    def _means(self, tick: Tick, reports: dict[str, np.ndarray]) -> dict[int, dict[str, float]]:
        values = np.column_stack(list(reports.values())).astype(np.float64)
        if tick.valid is not None:
            values[~tick.valid] = 0
        self.totals = totals = values if self.totals is None else self.totals + values
        if not tick.episodes:
            return {}
        names = [
            column
            for name, x in reports.items()
            for column in ([name] if x.ndim == 1 else [f"{name}_{k}" for k in range(x.shape[1])])
        ]
        means = {
            row: dict(zip(names, (totals[row] / episode.length).tolist(), strict=True))
            for row, episode in tick.episodes.items()
        }
        totals[list(means)] = 0
        return means
