"""Whole episodes of several players, and their scores."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from lightning_rl.core.seeds import spawn_seed
from lightning_rl.envs.agents.seats import Seats
from lightning_rl.envs.agents.table import return_name
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.playing import Move, play_episodes
from lightning_rl.envs.records import Episode, View
from lightning_rl.training.agents.contestants import Contestant, fixed_player, seats_of, trained
from lightning_rl.training.learner import Learner


class Seating:
    """Plays one table, with a contestant for each seat. One may have several seats."""

    def __init__(self, seats: Seats, contestants: Sequence[Contestant]) -> None:
        self._seats = seats
        self._rows = {x: np.array([y is x for y in contestants]) for x in contestants}

    def __call__(self, view: View) -> np.ndarray:
        turn, seats = self._seats.turn(view.obs), self._seats
        actions = np.zeros((seats.count, seats.width))
        for contestant, rows in self._rows.items():
            if (own := turn.of(rows)).moves.any():
                actions[own.moves] = contestant(own).action.reshape(actions.shape)[own.moves]
        return seats.table_actions(actions)


def usual_cast(learner: Learner, seed: int, *, deterministic: bool) -> list[Contestant]:
    """Return a contestant for each seat: the fixed players, and the learner everywhere else."""
    own, fixed = trained(learner, seed, deterministic=deterministic), learner.agents.fixed
    return [
        fixed_player(learner, fixed[agent], spawn_seed(seed, agent)) if agent in fixed else own
        for agent in seats_of(learner).names
    ]


def learning_seats(learner: Learner) -> list[bool]:
    return [agent not in learner.agents.fixed for agent in seats_of(learner).names]


def play_games(
    env: EnvConfig,
    seats: Seats,
    cast: Callable[[int], Sequence[Contestant]],
    seeds: Iterable[int],
    cap: int | None,
    *,
    record: Callable[[list[Move]], None] | None = None,
) -> list[Episode]:
    """Play an episode for each seed, with its `cast`. `objectives` are the seats' returns."""
    return play_episodes(env, lambda seed: Seating(seats, cast(seed)), seeds, cap, record=record)


def scored(episode: Episode, seats: Seats, counted: Sequence[bool]) -> Episode:
    """Return a table's episode with the mean return of the `counted` agents that took part."""
    names = [return_name(x) for x, counts in zip(seats.names, counted, strict=True) if counts]
    returns = [episode.details[name] for name in names if name in episode.details]
    return replace(episode, total=sum(returns) / max(len(returns), 1), objectives=())
