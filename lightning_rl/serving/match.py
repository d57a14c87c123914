"""A tournament of checkpoints and other players, in which every pair meets in both seats."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from lightning_rl.core.errors import UsageError
from lightning_rl.envs.agents.config import RANDOM
from lightning_rl.serving.person import Person
from lightning_rl.serving.policy import Policy, load_policy
from lightning_rl.system.text import aligned
from lightning_rl.training.agents.arena import Duel, Entrant, ratings_from
from lightning_rl.training.agents.contestants import fixed_player, require_same_game, trained

HUMAN = "human"


@dataclass(frozen=True)
class Standings:
    """Each matrix [P, P] has the result of the row's player against the column's, or else NaN."""

    players: Sequence[str]
    duels: Mapping[tuple[str, str], Duel]
    # Whether some pair would only have repeated its games, and so has played fewer.
    has_repeats: bool

    @property
    def anchor(self) -> str:
        """The player whose rating is 0."""
        return RANDOM if RANDOM in self.players else self.players[0]

    @cached_property
    def ratings(self) -> list[float]:
        by_name = ratings_from(self.duels, self.anchor)
        return [by_name[name] for name in self.players]

    @property
    def win_rates(self) -> np.ndarray:
        return self._matrix(lambda duel: duel.win_rate)

    @property
    def returns(self) -> np.ndarray:
        return self._matrix(lambda duel: duel.mean_return)

    def as_data(self) -> dict[str, Any]:
        return {
            "players": self.players,
            "ratings": self.ratings,
            "win_rates": self.win_rates,
            "returns": self.returns,
            "games": self._matrix(lambda duel: len(duel.margins), none=0),
            "wins": self._matrix(lambda duel: int((duel.margins > 0).sum()), none=0),
            "unfinished": self._unfinished,
        }

    def __str__(self) -> str:
        numbers = range(1, len(self.players) + 1)
        rows: list[list[Any]] = [["", "Player", "Rating", *(f"Against {k}" for k in numbers)]]
        results = zip(self.players, self.ratings, self.win_rates, self.returns, strict=True)
        for number, (name, rating, rates, returns) in enumerate(results, 1):
            pairs = zip(rates, returns, strict=True)
            cells = ["-" if np.isnan(rate) else f"{rate:.0%} ({x:+.2f})" for rate, x in pairs]
            rows.append([number, name, round(rating), *cells])
        key = "Win rates count a draw as half a win, and mean returns are in brackets."
        lines = [aligned(rows), key, f"Ratings are on Elo's scale, with {self.anchor} at 0."]
        if self.has_repeats:
            lines.append(
                "Two players that always take their best moves would repeat their games, so they "
                "meet once in each seat. For varied games, add --stochastic."
            )
        if self._unfinished:
            lines.append(f"{self._unfinished} were cut off unfinished; see --max_episode_steps.")
        return "\n".join(lines)

    @property
    def _unfinished(self) -> int:
        return sum(not x.finished for duel in self.duels.values() for x in duel.episodes)

    def _matrix(self, measure: Callable[[Duel], float], none: float = np.nan) -> np.ndarray:
        both = {**self.duels, **{pair[::-1]: x.reversed() for pair, x in self.duels.items()}}
        names = self.players
        return np.array([[none if a == b else measure(both[a, b]) for b in names] for a in names])


def match(
    players: Sequence[str],
    seeds: range,
    max_episode_steps: int | None = None,
    *,
    deterministic: bool | None = None,
    allow_import: Collection[str] = (),
) -> Standings:
    """Play in the first checkpoint's environment.

    Args:
        players: Each is a checkpoint, "random", "human" or a function's path.
        deterministic: Whether checkpoints take their best actions; by default, as their runs chose.
    """
    if len(players) < 2 or len(set(players)) < len(players):
        raise UsageError(f"A match needs two or more different players. One may be {RANDOM}.")
    policies = {x: load_policy(x, allow_import=allow_import) for x in players if _is_file(x)}
    if not policies:
        raise UsageError("A match needs a checkpoint among its players, which names the game.")
    for name, policy in policies.items():
        _require_two_sides(name, policy)
    host = next(iter(policies.values()))
    arena = host.arena(max_episode_steps)
    entrants: dict[str, Entrant] = {x: partial(fixed_player, arena.learner, x) for x in players}
    greedy = set()
    for name, policy in policies.items():
        require_same_game(arena.learner.spaces, policy.module.spaces, name)
        is_greedy = policy.deterministic if deterministic is None else deterministic
        entrants[name] = partial(trained, policy.module, deterministic=is_greedy)
        greedy |= {name} if is_greedy else set()
    if HUMAN in players:
        person = Person(arena.seats, host.names)
        entrants[HUMAN] = lambda seed: person
    for entrant in entrants.values():  # So that a wrong name is told before the first game.
        entrant(0)

    # Every seed would give the same game, and the ratings would take each for news.
    has_repeats = len(greedy) > 1 and arena.has_perfect_information

    def duel(first: str, second: str) -> Duel:
        repeats = has_repeats and greedy >= {first, second}
        record = person.see_end if HUMAN in (first, second) else None
        return arena.duel(
            entrants[first], entrants[second], seeds[:1] if repeats else seeds, record
        )

    return Standings(players, {pair: duel(*pair) for pair in combinations(players, 2)}, has_repeats)


def _is_file(player: str) -> bool:
    return player not in (RANDOM, HUMAN) and (player.endswith(".ckpt") or Path(player).exists())


def _require_two_sides(name: str, policy: Policy) -> None:
    assert policy.module.spaces is not None
    if (roster := policy.module.spaces.agents) is None or len(roster.names) < 2:
        raise UsageError(f"{name} is for one agent, which has no opponent. Score it with `test`.")
    if policy.module.agents.team:
        raise UsageError(f"{name} is for one team, which has no opponent. Score it with `test`.")
    if len(policy.module.agents.sides(roster.names)) < 2:
        raise UsageError(
            f"{name} has learned only one seat, so it cannot play both. Score it with `test`."
        )
