"""The score of self-play, where the return against oneself says nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from lightning_rl.envs.agents.config import RANDOM
from lightning_rl.envs.playing import Score
from lightning_rl.envs.reading.readers import column_name
from lightning_rl.functional.ratings import rating_error
from lightning_rl.settings.class_paths import path_of
from lightning_rl.training.agents.arena import Arena, Duel, Entrant, ratings_from
from lightning_rl.training.agents.contestants import fixed_player, trained
from lightning_rl.training.agents.pool import Pool
from lightning_rl.training.learner import Learner
from lightning_rl.training.ranks import Ranks
from lightning_rl.training.reporting.scoring.scorer import Scorer, apart

_NOW = "now"


@dataclass(frozen=True)
class Rated(Score):
    """The `episodes` are those against random play. `results` hold the "rating", and the rest."""

    results: Mapping[str, float] = field(default_factory=dict)

    @property
    def merit(self) -> float:
        return self.results["rating"]

    @property
    def standard_error(self) -> float:
        """That of the rating."""
        return rating_error(len(self.episodes))

    def metrics(self, prefix: str) -> dict[str, float]:
        return super().metrics(prefix) | {f"{prefix}/{k}": x for k, x in self.results.items()}


class Rivals(Scorer):
    """Plays random moves, the `opponents` and each copy in the first rank's pool, in every seat.

    The rivals also play random moves, and each copy the one before it. That gives the ladder on
    which a policy is rated that random play can no longer beat.

    Args:
        deterministic: by the best actions or by draws; with None, as suits the game.
    """

    def __init__(
        self,
        arena: Arena,
        pool: Pool,
        opponents: Sequence[Any],
        seeds: range,
        deterministic: bool | None,
    ) -> None:
        self._arena, self._pool, self._seeds = arena, pool, seeds
        self._deterministic = deterministic
        self._fixed = {
            _name_of(x, place): partial(fixed_player, arena.learner, x)
            for place, x in enumerate([RANDOM, *opponents])
        }
        # It follows from the pool and the seeds, so a resume can play it again.
        self._ladder: dict[tuple[str, str], Duel] = {}

    def plays_greedily(self) -> bool:
        """Greedy play beats the pool even in poker, so no score could tell that it must not."""
        if self._deterministic is not None:
            return self._deterministic
        with apart(self._arena.learner):
            return self._arena.has_perfect_information

    def try_out(self, learner: Learner) -> None:
        arena = Arena(learner, self._arena.env, 2 * self._arena.seats.count)
        with apart(learner):
            for opponent in self._fixed.values():
                arena.duel(opponent, opponent, self._seeds[:1])

    def score(self, learner: Learner) -> Score:
        is_greedy = self.plays_greedily()
        with apart(learner):
            return Ranks(learner.trainer).first(partial(self._rate, learner, is_greedy))

    def _rate(self, learner: Learner, is_greedy: bool) -> Rated:
        copies: dict[str, Entrant] = {
            name: partial(trained, x.learner, deterministic=False)
            for name, x in self._pool.copies.items()
        }
        rivals, duel = self._fixed | copies, partial(self._arena.duel, seeds=self._seeds)
        rungs = [*((name, RANDOM) for name in rivals if name != RANDOM), *pairwise(copies)]
        self._ladder = {x: self._ladder.get(x) or duel(rivals[x[0]], rivals[x[1]]) for x in rungs}
        own = partial(trained, learner, deterministic=is_greedy)
        duels = {name: duel(own, rival) for name, rival in rivals.items()}
        everyone = self._ladder | {(_NOW, name): x for name, x in duels.items()}
        results = {"rating": ratings_from(everyone, RANDOM)[_NOW]}
        shown = {name: duels[name] for name in self._fixed}
        if copies:
            shown["pool"] = Duel.joined([duels[name] for name in copies])
            results["win_rate_against_hardest_copy"] = min(duels[x].win_rate for x in copies)
        for name, x in shown.items():
            results[f"win_rate_against_{name}"] = x.win_rate
            results[f"return_against_{name}"] = x.mean_return
        return Rated(duels[RANDOM].episodes, is_greedy, results=results)


def _name_of(opponent: Any, place: int) -> str:
    """Its place tells apart two runs' `best.ckpt`."""
    if not place:
        return RANDOM
    path = path_of(opponent) if callable(opponent) else str(opponent)
    name = Path(path).stem if path.endswith(".ckpt") else path.rpartition(".")[2]
    return column_name(f"{place}_{name}")
