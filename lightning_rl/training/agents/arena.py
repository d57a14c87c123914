"""Games between two players, who take each side in turn, and the standings that follow."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from lightning_rl.core import nested
from lightning_rl.core.actions import continuous_count
from lightning_rl.core.seeds import spawn_seed
from lightning_rl.envs.agents.seats import Seats
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.playing import Move
from lightning_rl.envs.records import Episode
from lightning_rl.functional.ratings import ratings
from lightning_rl.training.agents.contestants import Contestant, RandomMoves, fixed_player, seats_of
from lightning_rl.training.agents.games import play_games, scored
from lightning_rl.training.learner import Learner

# Makes a player's contestant for one game, from a seed.
Entrant = Callable[[int], Contestant]
_PROBED_GAMES, _PROBED_MOVES = 50, 8


@dataclass(frozen=True)
class Duel:
    """The first player's `episodes`, and the second's `replies`, in the same games."""

    episodes: list[Episode]
    replies: list[Episode]

    @classmethod
    def joined(cls, duels: Sequence["Duel"]) -> "Duel":
        return cls([x for y in duels for x in y.episodes], [x for y in duels for x in y.replies])

    @property
    def margins(self) -> np.ndarray:
        return np.array(
            [x.total - y.total for x, y in zip(self.episodes, self.replies, strict=True)]
        )

    @property
    def win_rate(self) -> float:
        """A draw counts as half a win."""
        return float(1 + np.sign(self.margins).mean()) / 2

    @property
    def mean_return(self) -> float:
        return float(np.mean([x.total for x in self.episodes]))

    def reversed(self) -> "Duel":
        return Duel(self.replies, self.episodes)


@dataclass(frozen=True)
class Arena:
    """The game that `learner` is for. The agents that it has fixed stay so."""

    learner: Learner
    env: EnvConfig
    max_episode_steps: int | None

    @cached_property
    def seats(self) -> Seats:
        return seats_of(self.learner)

    @cached_property
    def lineups(self) -> list[frozenset[int]]:
        """The seats that the first player takes: each side alone, and all the sides but that."""
        sides = self.learner.agents.sides(self.seats.names)
        return list(dict.fromkeys([*sides, *(frozenset().union(*sides) - x for x in sides)]))

    def duel(
        self,
        first: Entrant,
        second: Entrant,
        seeds: Sequence[int],
        record: Callable[[list[Move]], None] | None = None,
    ) -> Duel:
        """Play each seed in every lineup, so that both players meet the same luck."""
        duel, seats, free = Duel([], []), self.seats, frozenset().union(*self.lineups)
        for own in self.lineups:
            cast = partial(self._cast, first, second, own)
            games = play_games(self.env, seats, cast, seeds, self.max_episode_steps, record=record)
            for side, episodes in ((own, duel.episodes), (free - own, duel.replies)):
                episodes += [
                    scored(x, seats, [k in side for k in range(seats.count)]) for x in games
                ]
        return duel

    @cached_property
    def has_perfect_information(self) -> bool:
        """Whether, in some random openings, nothing is left to chance and each move is seen.

        Such a game has a best strategy that never draws lots (Zermelo, 1913). In any other, an
        opponent may exploit a player whose moves can be foreseen.
        """
        seats = self.seats
        if not seats.roster.takes_turns or continuous_count(seats.action_space):
            return False
        games: list[list[Move]] = []
        play_games(
            self.env,
            seats,
            lambda seed: [RandomMoves(seats, spawn_seed(seed, "probe"))] * seats.count,
            range(_PROBED_GAMES),
            _PROBED_MOVES,
            record=games.append,
        )
        sight_after: dict[Any, bytes] = {}
        history_behind: dict[Any, Any] = {}
        for moves in games:
            history: tuple[bytes, ...] = ()
            for move in moves:
                view, is_mover = seats.turn(move.view.obs)
                sight = b"".join(x[is_mover].tobytes() for x in nested.leaves(view.obs))
                has_chance = sight_after.setdefault(history, sight) != sight
                is_unseen = history_behind.setdefault((history[:-1], sight), history) != history
                if has_chance or is_unseen:
                    return False
                history += (move.action.tobytes(),)
        return True

    def _cast(
        self, first: Entrant, second: Entrant, own: frozenset[int], seed: int
    ) -> list[Contestant]:
        cast = [second(spawn_seed(seed, "second"))] * self.seats.count
        player = first(spawn_seed(seed, "first"))
        for seat, agent in enumerate(self.seats.names):
            if seat in own:
                cast[seat] = player
            elif (fixed := self.learner.agents.fixed.get(agent)) is not None:
                cast[seat] = fixed_player(self.learner, fixed, spawn_seed(seed, agent))
        return cast


def ratings_from(duels: Mapping[tuple[str, str], Duel], anchor: str) -> dict[str, float]:
    """Return each player's rating, where `anchor` has 0.

    The largest margin of any game counts as a whole win, and a smaller one as a share of the way
    from a draw. So in poker it is the chips that count, and not the hands.
    """
    names = list(dict.fromkeys(name for pair in duels for name in pair))
    stake = max(np.abs(duel.margins).max() for duel in duels.values()) or 1.0
    points = np.zeros((len(names), len(names)))
    for (first, second), duel in duels.items():
        row, column, shares = names.index(first), names.index(second), duel.margins / stake
        points[row, column] += (1 + shares).sum() / 2
        points[column, row] += (1 - shares).sum() / 2
    return dict(zip(names, ratings(points, names.index(anchor)).tolist(), strict=True))
