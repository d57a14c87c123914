"""What an algorithm adds to the record of each episode."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lightning_rl.envs.records import Episode, Step
from lightning_rl.training.agent import Agent


class EpisodeReports:
    """`totals` holds, by environment, the sums of `Actions.reports` over its episode so far."""

    def __init__(self) -> None:
        self.totals: dict[int, Any] = {}

    def complete(
        self,
        results: Sequence[Step],
        reports: dict[str, np.ndarray] | None,
        num_envs: int,
        module: Agent,
    ) -> dict[int, Episode]:
        """Take in some steps and their reports, and return the episodes that they end, by row."""
        episodes = {row: x.episode for row, x in enumerate(results) if x.episode is not None}
        means = self._means(reports, episodes, num_envs) if reports else {}
        current = module.episode_metrics() if episodes else {}
        if not (means or current):
            return episodes
        return {
            row: replace(episode, details=episode.details | means.get(row, {}) | current)
            for row, episode in episodes.items()
        }

    def _means(
        self, reports: dict[str, np.ndarray], episodes: dict[int, Episode], num_envs: int
    ) -> dict[int, dict[str, float]]:
        names = [
            column
            for name, x in reports.items()
            for column in ([name] if x.ndim == 1 else [f"{name}_{k}" for k in range(x.shape[1])])
        ]
        values = np.column_stack(list(reports.values())).astype(np.float64)
        firsts, means = list(range(num_envs)), {}
        for row, episode in episodes.items():
            env = row % num_envs
            total = self.totals.pop(env, 0) + values[firsts[env] : row + 1 : num_envs].sum(axis=0)
            means[row] = dict(zip(names, (total / episode.length).tolist(), strict=True))
            firsts[env] = row + num_envs
        for env, first in enumerate(firsts):
            self.totals[env] = self.totals.get(env, 0) + values[first::num_envs].sum(axis=0)
        return means
