"""Puts a run's logged steps where it learns from them."""

import numpy as np
import pytorch_lightning as pl

from lightning_rl import nested
from lightning_rl.buffers.batch import Steps
from lightning_rl.buffers.mixed import MixedBuffer
from lightning_rl.envs.records import weigh
from lightning_rl.errors import UsageError
from lightning_rl.training.agent import Agent
from lightning_rl.training.context import agent_of, data_of
from lightning_rl.training.ranks import Ranks

_ROWS_PER_PIECE = 2048


def load_logged_steps(trainer: pl.Trainer) -> Steps:
    """Read `data.dataset` into the buffer. Return none of its rows, but all of its fields."""
    data, agent = data_of(trainer), agent_of(trainer)
    assert data.logged is not None
    steps = data.logged.read(data.spaces, Ranks(trainer).per_machine)
    steps.reward = as_learned(agent, steps.reward, data.env.reward_weights)
    rows, buffer = len(steps.reward), data.dataset.buffer
    steps.extras = agent.logged_extras(rows)
    agent.has_action_masks = steps.action_mask is not None
    if isinstance(buffer, MixedBuffer):
        buffer = buffer.make_room(rows)
    elif rows > (capacity := getattr(buffer, "capacity", rows)):
        raise UsageError(
            f"data.dataset has {rows} rows, but data.buffer.capacity={capacity}. Raise that, or "
            "keep the dataset apart with data.dataset_share."
        )
    for start in range(0, rows, _ROWS_PER_PIECE):
        piece = nested.take_rows(vars(steps), slice(start, start + _ROWS_PER_PIECE))
        buffer.extend(Steps(**piece), 1)
    return Steps(**nested.take_rows(vars(steps), np.arange(0)))


def as_learned(agent: Agent, reward: np.ndarray, weights: list[float] | None) -> np.ndarray:
    """Return rewards [M] or [M, objectives] in the form that the agent learns from."""
    if agent.vector_reward:
        return reward.reshape(len(reward), -1)
    if reward.ndim > 1 or weights:
        reward = weigh(reward.reshape(len(reward), -1), weights)
    return reward


def require_same_fields(logged: Steps, own: Steps) -> None:
    if (logged.action_mask is None) != (own.action_mask is None):
        raise UsageError(
            "The environment and data.dataset must both have action masks, or neither. A "
            "dataset's are action_masks and next_action_masks."
        )
    if logged.extras.keys() != own.extras.keys():
        raise UsageError(
            f"The algorithm's `act` gives the extra fields {sorted(own.extras)}, which "
            "data.dataset lacks. Give them from its `logged_extras`."
        )
