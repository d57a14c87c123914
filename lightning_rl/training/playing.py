"""Whole episodes of a trained learner, alone or among other agents."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.playing import Move, play_episodes
from lightning_rl.envs.records import Episode, View
from lightning_rl.envs.side_by_side import SideBySide
from lightning_rl.training.actor import Player
from lightning_rl.training.agents.contestants import seats_of
from lightning_rl.training.agents.games import Seating, learning_seats, scored, usual_cast
from lightning_rl.training.learner import Learner


def play(
    learner: Learner,
    env: EnvConfig,
    seeds: Iterable[int],
    cap: int | None,
    *,
    deterministic: bool,
    aim: int | None = None,
    record: Callable[[list[Move]], None] | None = None,
    workers: SideBySide | None = None,
) -> list[Episode]:
    assert learner.spaces is not None
    seats = seats_of(learner) if learner.spaces.agents else None

    def new_player(seed: int) -> Callable[[View], np.ndarray]:
        if seats is not None:
            return Seating(seats, usual_cast(learner, seed, deterministic=deterministic))
        player = Player.of_game(learner, seed, deterministic=deterministic, aim=aim)
        return lambda view: player(view).action

    episodes = (workers or partial(play_episodes, record=record))(env, new_player, seeds, cap)
    if seats is None:
        return episodes
    return [scored(episode, seats, learning_seats(learner)) for episode in episodes]
