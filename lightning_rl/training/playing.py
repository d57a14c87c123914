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
from lightning_rl.training.agents.games import learning_seats, play_games, scored, usual_cast
from lightning_rl.training.learner import Learner


def play(
    learner: Learner,
    env: EnvConfig,
    seeds: Iterable[int],
    cap: int | None,
    *,
    deterministic: bool,
    record: Callable[[list[Move]], None] | None = None,
    workers: SideBySide | None = None,
) -> list[Episode]:
    assert learner.spaces is not None
    if learner.spaces.agents is not None:
        seats, cast = seats_of(learner), partial(usual_cast, learner, deterministic=deterministic)
        games = play_games(env, seats, cast, seeds, cap, record=record)
        return [scored(game, seats, learning_seats(learner)) for game in games]

    def new_player(seed: int) -> Callable[[View], np.ndarray]:
        player = Player.of_game(learner, seed, deterministic=deterministic)
        return lambda view: player(view).action

    if workers is not None:
        return workers(env, new_player, seeds, cap)
    return play_episodes(env, new_player, seeds, cap, record=record)
