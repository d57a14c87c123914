"""How good the policy is, as a checkpoint would serve it. Asking never changes the training."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from pytorch_lightning.utilities.seed import isolate_rng

from lightning_rl.core.errors import RunError, UsageError
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.conventions import require_signals
from lightning_rl.envs.playing import Score
from lightning_rl.envs.records import Episode
from lightning_rl.envs.side_by_side import SideBySide
from lightning_rl.training.context import data_of
from lightning_rl.training.learner import Learner
from lightning_rl.training.playing import play
from lightning_rl.training.ranks import Ranks
from lightning_rl.training.reporting.scoring.draws import draws_if_better
from lightning_rl.training.reporting.scoring.limits import score_within_limits


class Scorer(ABC):
    """Every rank makes the same calls, and gets the same score."""

    @abstractmethod
    def try_out(self, learner: Learner) -> None:
        """Raise now what would otherwise be raised hours into the run."""

    @abstractmethod
    def score(self, learner: Learner) -> Score | None:
        """Return None where it cannot tell."""


@dataclass(frozen=True)
class Playing(Scorer):
    """Plays an episode for each seed, on a new environment. The ranks share them out.

    Attributes:
        deterministic: by the best actions or by draws; with None, by draws if those are better.
        workers: if given, they step the environments.
        limits: with any, it plays further episodes if `seeds` are too few to judge them.
    """

    env: EnvConfig
    seeds: range
    max_episode_steps: int | None
    deterministic: bool | None
    workers: SideBySide | None = None
    limits: Mapping[str, float] = field(default_factory=dict)

    def try_out(self, learner: Learner) -> None:
        seeds = self.seeds[:1]
        try:
            with apart(learner):
                ranks = Ranks(learner.trainer)
                ranks.each(lambda: self._play(learner, seeds, 1, True))
        except (UsageError, RunError) as error:
            kind = UsageError if isinstance(error, UsageError) else RunError
            raise kind(
                f"{error}\nEvaluation needs an environment of its own, beside those that train. "
                "Where there can be none, set evaluation.every_steps to 0."
            ) from error
        if self.limits:
            spaces = data_of(learner.trainer).spaces
            with apart(learner):
                ranks.first(lambda: require_signals(self.env, spaces, list(self.limits)))

    def score(self, learner: Learner) -> Score:
        ranks, cap = Ranks(learner.trainer), self.max_episode_steps

        def score_on(seeds: Sequence[int], is_greedy: bool) -> Score:
            first, stop = (len(seeds) * x // ranks.size for x in (ranks.rank, ranks.rank + 1))
            with apart(learner):
                played = ranks.each(lambda: self._play(learner, seeds[first:stop], cap, is_greedy))
            return Score([x for episodes in played for x in episodes], is_greedy, self.limits)

        if self.limits:
            return score_within_limits(score_on, self.seeds, self.deterministic)
        if self.deterministic is not None:
            return score_on(self.seeds, self.deterministic)
        greedy = score_on(self.seeds, True)
        return draws_if_better(score_on, self.seeds, greedy, drew_before=not learner.deterministic)

    def _play(
        self, learner: Learner, seeds: Sequence[int], cap: int | None, is_greedy: bool
    ) -> list[Episode]:
        return play(learner, self.env, seeds, cap, deterministic=is_greedy, workers=self.workers)


@contextmanager
def apart(learner: Learner) -> Iterator[None]:
    """An environment may draw from the global generators, which training must find untouched."""
    with learner.served(), isolate_rng(), torch.autocast(learner.device.type, enabled=False):
        yield
