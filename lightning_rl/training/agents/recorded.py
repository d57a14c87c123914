"""A played game as episodes of a dataset: one for each learning agent."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from lightning_rl.core import nested
from lightning_rl.core.actions import action_shape
from lightning_rl.core.records import Actions, Steps
from lightning_rl.envs.agents.seats import STATE
from lightning_rl.envs.playing import Move
from lightning_rl.training.agents.contestants import seats_of
from lightning_rl.training.agents.games import learning_seats
from lightning_rl.training.agents.ledgers import Ledger, Played
from lightning_rl.training.learner import Learner


def agents_episodes(learner: Learner, moves: Sequence[Move]) -> Iterator[tuple[Steps, np.ndarray]]:
    """Yield each agent's steps as they are learned from, with its own rewards [steps].

    A central critic's state is left out, so that any algorithm can learn from them.
    """
    own = _steps(learner, moves, team=False)
    learned = _steps(learner, moves, team=True) if learner.agents.team else own
    for seat, steps in learned.items():
        yield steps, own[seat].reward[: len(steps.reward)]


def _steps(learner: Learner, moves: Sequence[Move], *, team: bool) -> dict[int, Steps]:
    """Where the game was cut off, a step whose outcome is not known is left out."""
    seats, learns = seats_of(learner), np.array(learning_seats(learner))
    ledger = Ledger(seats, 1, lambda: learner.gamma, team=team)
    shape = action_shape(seats.action_space)
    pieces = []
    for view, action, tick, _ in moves:
        actions = Actions(seats.agents_actions(action).reshape(-1, *shape))
        played = Played(seats.turn(view.obs).of(learns), actions, tick, learns)
        if (steps := ledger.enter(played)) is not None:
            obs, after = ({k: x[k] for k in x if k != STATE} for x in (steps.obs, steps.next_obs))
            pieces.append(vars(replace(steps, obs=obs, next_obs=after)))
    if not pieces:
        return {}
    steps = Steps(**nested.join(pieces, np.concatenate))
    return {seat: steps.take(steps.stream == seat) for seat in np.unique(steps.stream).tolist()}
