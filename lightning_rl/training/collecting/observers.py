"""The running statistics that follow a run's steps: of its observations, and of its rewards."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pytorch_lightning as pl
import torch

from lightning_rl.core import nested
from lightning_rl.core.ranges import SeenRanges
from lightning_rl.core.records import Steps
from lightning_rl.core.spaces import example_observation, require_objectives
from lightning_rl.envs.records import Episode
from lightning_rl.networks.scaling.normalizer import Normalizer
from lightning_rl.networks.scaling.reward_scales import RewardScale
from lightning_rl.training.context import data_of, learner_of
from lightning_rl.training.ranks import Ranks


class Observer(ABC):
    """Sees the steps as they reach the buffer. Unlike a `Listener`, it changes what is learned.

    What it gathers belongs in the learner's buffers or `rank_state`, which are saved.
    """

    def __init__(self, trainer: pl.Trainer) -> None:
        self._learner, self._data = learner_of(trainer), data_of(trainer)
        self._buffer, self._ranks = self._data.dataset.buffer, Ranks(trainer)

    @abstractmethod
    def observe_stored(self, pieces: Sequence[Callable[[], nested.Tree]]) -> None:
        """Take in what the buffer holds before a new run. `pieces` give its observations."""

    def begin_round(self) -> None:  # noqa: B027
        """Called before each round's steps."""

    @abstractmethod
    def observe(self, steps: Steps) -> None: ...

    def observe_episodes(self, episodes: Sequence[Episode]) -> None:  # noqa: B027
        """Take in those that have ended on any rank."""

    def end_round(self, *, learns: bool) -> None:  # noqa: B027
        """Called before the round's updates, if it has any."""

    def before_offline_round(self, updates: int) -> None:  # noqa: B027
        """Called instead of all the above, before `updates` from logged steps alone."""


def observers_of(trainer: pl.Trainer) -> list[Observer]:
    learner = learner_of(trainer)
    observers: list[Observer] = []
    if normalizers := [x for x in learner.modules() if isinstance(x, Normalizer)]:
        observers.append(_Observations(trainer, normalizers))
    if learner.reward_scale is not None:
        observers.append(_Rewards(trainer, learner.reward_scale))
    if not learner.clock.steps:  # A run that began without them would record only a part.
        learner.seen_ranges = SeenRanges.for_run(data_of(trainer).spaces, learner.seen_ranges)
    if learner.seen_ranges is not None:
        observers.append(_Ranges(trainer, learner.seen_ranges))
    return observers


class _Observations(Observer):
    def __init__(self, trainer: pl.Trainer, normalizers: list[Normalizer]) -> None:
        super().__init__(trainer)
        self._normalizers = normalizers

    def observe_stored(self, pieces: Sequence[Callable[[], nested.Tree]]) -> None:
        example = example_observation(self._data.spaces.observation)
        nothing = nested.take_rows(nested.join([example]), slice(0))
        for position in range(*self._ranks.max(len(pieces))):
            self._update(pieces[position]() if position < len(pieces) else nothing)

    def begin_round(self) -> None:
        for normalizer in self._normalizers:
            normalizer.commit()

    def observe(self, steps: Steps) -> None:
        self._update(steps.obs if steps.valid is None else nested.take_rows(steps.obs, steps.valid))

    def end_round(self, *, learns: bool) -> None:
        if not self._learner.clock.round_start:
            self.begin_round()  # Or the first rollout would be learned from unscaled.

    def _update(self, obs: nested.Tree) -> None:
        for shown in (obs, *self._buffer.variants(obs)):
            for normalizer in self._normalizers:
                normalizer.update(shown, self._ranks.sum)


class _Ranges(Observer):
    def __init__(self, trainer: pl.Trainer, seen: SeenRanges) -> None:
        super().__init__(trainer)
        self._seen = seen

    def observe_stored(self, pieces: Sequence[Callable[[], nested.Tree]]) -> None:
        for piece in pieces:
            self._seen.take_in(piece())
        self.end_round(learns=False)

    def begin_round(self) -> None:
        pass

    def observe(self, steps: Steps) -> None:
        obs = steps.obs if steps.valid is None else nested.take_rows(steps.obs, steps.valid)
        self._seen.take_in(obs)

    def end_round(self, *, learns: bool) -> None:
        if self._ranks.size > 1:
            for ends in self._seen.ends.values():
                of_ranks = np.zeros((self._ranks.size, *ends.shape))
                of_ranks[self._ranks.rank] = ends
                self._ranks.sum(torch.from_numpy(of_ranks))
                ends[:] = of_ranks[:, 0].min(axis=0), of_ranks[:, 1].max(axis=0)


class _Rewards(Observer):
    def __init__(self, trainer: pl.Trainer, scale: RewardScale) -> None:
        super().__init__(trainer)
        self._scale = scale
        self._rollout: list[Steps] = []

    def observe_stored(self, pieces: Sequence[Callable[[], nested.Tree]]) -> None:
        nothing = np.zeros((0, 1), np.float32), np.zeros(0, bool)
        reward, terminated = self._buffer.stored_outcomes() or nothing
        self._scale.count(reward, terminated, self._ranks)

    def begin_round(self) -> None:
        self._rollout = []

    def observe(self, steps: Steps) -> None:
        if self._learner.vector_reward:
            require_objectives(self._data.spaces, steps.reward.shape[1])
        if self._scale.by_rollout:
            self._rollout.append(replace(steps, obs=None, next_obs=None, extras={}))
        else:
            self._scale.observe(steps, self._data.streams, self._ranks)

    def end_round(self, *, learns: bool) -> None:
        if learns and self._rollout:
            steps = Steps(**nested.join(list(map(vars, self._rollout)), np.concatenate))
            self._scale.observe(steps, self._data.streams, self._ranks)
