"""Steers the multipliers of `model.limits` by what the policy's episodes cost."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pytorch_lightning as pl

from lightning_rl.core import nested
from lightning_rl.core.errors import UsageError
from lightning_rl.core.records import Steps
from lightning_rl.envs.config import NO_ENV
from lightning_rl.envs.conventions import require_signals
from lightning_rl.envs.records import Episode
from lightning_rl.logged.estimating.estimate import QUICK, estimate_sums, obstacle_to_estimating
from lightning_rl.networks.scaling.multipliers import COSTS
from lightning_rl.training.actor import acting_function
from lightning_rl.training.collecting.logged_steps import LoggedSteps
from lightning_rl.training.collecting.observers import Observer
from lightning_rl.training.learner import Learner

# How many updates from replay a policy takes to answer to a new multiplier.
_RESPONSE_UPDATES = 250
_FEWEST_EPISODES = 4
_ESTIMATES, _FEWEST_UPDATES_BETWEEN = 32, 128


def with_costs(learner: Learner, steps: Steps) -> Steps:
    """Return `steps` as the buffer is to keep them."""
    if not learner.limits:
        return steps
    costs = np.column_stack([steps.signals[name] for name in learner.limits])
    return replace(steps, extras=steps.extras | {COSTS: costs})


class LimitKeeper(Observer):
    """Limits are undiscounted and critics are not, so it goes by whole episodes.

    Those are the run's own, or while it learns from logs alone, estimates of the policy's.
    """

    def __init__(self, trainer: pl.Trainer, logs: LoggedSteps) -> None:
        super().__init__(trainer)
        assert self._learner.multipliers is not None
        self._trainer, self._logs, self._multipliers = trainer, logs, self._learner.multipliers
        if self._data.env.id != NO_ENV and not self._learner.clock.steps:
            names = list(self._learner.limits)
            self._ranks.first(lambda: require_signals(self._data.env, self._data.spaces, names))

    def observe_stored(self, pieces: Sequence[Callable[[], nested.Tree]]) -> None:
        if self._data.logged is None:
            return
        episodes = self._logs.trained_on(self._trainer)
        obstacle = obstacle_to_estimating(episodes, has_memory=bool(self._learner.sequences))
        if self._data.total_updates and obstacle:
            raise UsageError(f"From logs, model.limits is kept by estimates. {obstacle}")
        self._multipliers.count(episodes.costs, episodes.steps.terminated, self._ranks)

    def observe(self, steps: Steps) -> None:
        rows = slice(None) if steps.valid is None else steps.valid
        self._multipliers.count(steps.extras[COSTS][rows], steps.terminated[rows], self._ranks)

    def observe_episodes(self, episodes: Sequence[Episode]) -> None:
        whole, data = [x for x in episodes if x.finished], self._data
        if not whole or not self._learner.clock.updates:  # No policy has answered to anything yet.
            return
        rounds = 1 if self._learner.on_policy else _RESPONSE_UPDATES / (data.updates_per_round or 1)
        self._multipliers.follow_episodes(
            np.array([[x.cost(name) for name in self._learner.limits] for x in whole]),
            np.array([x.length for x in whole]),
            response_steps=rounds * data.steps_per_round * self._ranks.size,
            fewest=max(_FEWEST_EPISODES, data.env.num_envs * self._ranks.size),
        )

    def before_offline_round(self, updates: int) -> None:
        steps, total = self._learner.clock.steps, self._data.total_updates or 0
        period = max(total // _ESTIMATES, _FEWEST_UPDATES_BETWEEN)
        if steps >= period and steps % period < updates:
            self._multipliers.follow_estimate(*self._ranks.first(self._estimated_costs))

    def _estimated_costs(self) -> tuple[np.ndarray, np.ndarray]:
        episodes = self._logs.trained_on(self._trainer)
        act = acting_function(self._learner, self._learner.clock.steps, deterministic=True)
        sums = estimate_sums(episodes, act, episodes.costs, np.ones(episodes.costs.shape[1]), QUICK)
        return sums.values, sums.errors
