"""The score of a policy that can be aimed: the hypervolume of what it reaches in play."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from lightning_rl.core import nested
from lightning_rl.core.actions import discrete_counts
from lightning_rl.core.front import Front
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.playing import Game, Score, play_episodes
from lightning_rl.envs.records import Episode, View
from lightning_rl.envs.runner import open_for_playing
from lightning_rl.envs.side_by_side import SideBySide
from lightning_rl.functional.exploration import best_legal
from lightning_rl.functional.fronts import hypervolume, non_dominated
from lightning_rl.media import figures
from lightning_rl.training.actor import Actor
from lightning_rl.training.learner import Learner
from lightning_rl.training.playing import play
from lightning_rl.training.ranks import Ranks
from lightning_rl.training.reporting.log import log_pictures
from lightning_rl.training.reporting.scoring.scorer import Playing, apart

# Where no run gives any. They lie apart from those that `test` plays.
_SEEDS = range(2**30, 2**30 + 10)
_TRIAL_EPISODES = 2
# Short episodes are played on, until an outcome of one in ten would have shown, and where any
# outcomes differ, until their means are fairly well known.
_ENOUGH_ALIKE, _MOST_EPISODES, _MOST_STEPS = 32, 256, 10_000
# How far the default reference point lies below random play's worst returns.
_MARGIN = 0.1
# By aim, equally many.
Played = dict[int, list[Episode]]


@dataclass(frozen=True, kw_only=True)
class FrontScore(Score):
    """The `episodes` are those of the front's row with the best weighted sum."""

    hypervolume: float
    points: int

    @property
    def merit(self) -> float:
        return self.hypervolume

    @property
    def headline(self) -> float:
        return self.hypervolume

    @property
    def standard_error(self) -> float:
        """That of the hypervolume is not known, so any fall counts."""
        return 0.0

    def metrics(self, prefix: str) -> dict[str, float]:
        own = {f"{prefix}/hypervolume": self.hypervolume, f"{prefix}/front_size": self.points}
        return super().metrics(prefix) | own


class Fronts(Playing):
    """Measures the learner's `front` on the first rank, and draws it."""

    def score(self, learner: Learner) -> Score:
        assert learner.spaces is not None
        given = (learner, self.env, self.max_episode_steps, self.seeds, self.workers)
        with apart(learner):
            front, episodes = Ranks(learner.trainer).first(partial(measure_front, *given))
        learner.front = front
        if learner.trainer.is_global_zero and learner.trainer.loggers:
            names = list(map(learner.spaces.names.objective, range(learner.spaces.objectives)))
            log_pictures(learner.trainer, "eval/front", [figures.front(front.returns, names)])
        volume = hypervolume(front.returns, front.reference)
        return FrontScore(episodes, hypervolume=volume, points=len(front.aims))


def measure_front(
    learner: Learner,
    env: EnvConfig,
    cap: int | None,
    seeds: range = _SEEDS,
    workers: SideBySide | None = None,
) -> tuple[Front, list[Episode]]:
    """Return the front, and the episodes of its best row by the weighted sum.

    A short trial merges the aims that play alike. No row comes from it, as luck would flatter one.
    """

    def episodes_of(aim: int, first: int, count: int) -> list[Episode]:
        own = range(seeds.start + first, seeds.start + first + count)
        return play(learner, env, own, cap, deterministic=True, aim=aim, workers=workers)

    trials = {
        tuple((x.objectives, x.total, x.length) for x in episodes_of(aim, 0, _TRIAL_EPISODES)): aim
        for aim in _first_aims(learner, env, seeds).tolist()
    }
    played = {aim: episodes_of(aim, _TRIAL_EPISODES, _TRIAL_EPISODES) for aim in trials.values()}
    while not _is_settled(played, len(seeds)):
        played = _contenders(played) if _is_dear(played) else played
        for aim, episodes in played.items():
            episodes += episodes_of(aim, _TRIAL_EPISODES + len(episodes), len(episodes))
    returns = np.array([_returns(x).mean(axis=0) for x in played.values()])
    rows = sorted(non_dominated(returns), key=lambda row: returns[row].tolist())
    aims, reference = np.array(list(played))[rows], _reference(learner, env, cap)
    best = max((played[aim] for aim in aims), key=lambda x: Score(x).mean_return)
    return Front(returns[rows], aims, reference, learner.clock.updates), best


def _returns(episodes: Sequence[Episode]) -> np.ndarray:
    return np.array([x.objectives or [x.total] for x in episodes])


def _is_dear(played: Played) -> bool:
    return 2 * sum(x.length for episodes in played.values() for x in episodes) > _MOST_STEPS


def _is_settled(played: Played, asked: int) -> bool:
    count = len(next(iter(played.values())))
    varies = any(np.ptp(_returns(x), axis=0).any() for x in played.values())
    if _is_dear(played):
        return 2 * count > asked or not varies
    return count >= (_MOST_EPISODES if varies else _ENOUGH_ALIKE)


def _contenders(played: Played) -> Played:
    """Leave out the aims that another beats by two standard errors."""
    returns = np.array(list(map(_returns, played.values())))
    means, errors = returns.mean(axis=1), 2 * returns.std(axis=1) / np.sqrt(returns.shape[1])
    margins = (means - errors)[:, None] - (means + errors)
    is_beaten = ((margins >= 0).all(axis=2) & (margins > 0).any(axis=2)).any(axis=0)
    return {aim: played[aim] for aim, lost in zip(played, is_beaten, strict=True) if not lost}


@torch.no_grad()
def _first_aims(learner: Learner, env: EnvConfig, seeds: range) -> np.ndarray:
    views = []
    with closing(open_for_playing(env, 1)) as runner:
        for seed in seeds:
            with Game(runner, range(seed, seed + 1), None).played():
                views.append(nested.map_leaves(np.copy, runner.view[:2]))
    obs, mask = nested.join(views, np.concatenate)
    return learner.first_aims(*learner.tensors((Actor(learner).see(obs, True), mask)))


def _reference(learner: Learner, env: EnvConfig, cap: int | None) -> np.ndarray:
    """It stays the same all through a run, or its hypervolumes could not be compared."""
    if (given := learner.settings.get("reference_point")) is not None:
        return np.array(given, float)
    if learner.front is not None:
        return learner.front.reference
    assert learner.spaces is not None
    (actions,) = discrete_counts(learner.spaces.action)

    def random_player(seed: int) -> Callable[[View], np.ndarray]:
        rng = np.random.default_rng(seed + 1)
        return lambda x: best_legal(rng.random((len(x.episode_start), actions)), x.action_mask)

    returns = _returns(play_episodes(env, random_player, _SEEDS, cap))
    size = np.maximum(np.ptp(returns, axis=0), np.abs(worst := returns.min(axis=0)))
    return np.asarray(worst - _MARGIN * np.where(size > 0, size, 1))
