"""An algorithm as the loop's callbacks see it. `Algorithm` documents each member."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Protocol

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor, nn

from lightning_rl.buffers.base import Buffer
from lightning_rl.buffers.sequences import Sequences
from lightning_rl.core.nested import Tree
from lightning_rl.core.records import Actions, Batch, Steps
from lightning_rl.core.spaces import Spaces
from lightning_rl.networks.reward_scales import RewardScale
from lightning_rl.schedules import Clock


class Agent(Protocol):
    action_spaces: ClassVar[tuple[type, ...]]
    vector_reward: ClassVar[bool]
    on_policy: ClassVar[bool]
    learns_online: ClassVar[bool]
    scores_are_values: ClassVar[bool]
    objective_metrics: ClassVar[tuple[str, ...]]
    action_metrics: ClassVar[tuple[str, ...]]
    default_pace: ClassVar[dict[str, int]]
    default_num_envs: ClassVar[int]
    default_total_steps: ClassVar[int]
    default_total_updates: ClassVar[int | None]

    settings: dict[str, Any]
    clock: Clock
    rng: np.random.Generator
    spaces: Spaces | None
    gamma: float
    n_step: int
    channel_order: str
    most_updates_per_item: int | None
    has_action_masks: bool | None
    deterministic: bool
    reward_scale: RewardScale | None
    sequences: Sequences | None
    state_size: int
    reads_inner_steps: bool

    @property
    def loss_specs(self) -> Mapping[str, Any]: ...
    @property
    def trainer(self) -> pl.Trainer: ...
    @property
    def device(self) -> torch.device: ...
    @property
    def reward_unit(self) -> float: ...
    @property
    def is_still_exploring(self) -> bool: ...
    def modules(self) -> Iterator[nn.Module]: ...
    def build_for(self, spaces: Spaces) -> None: ...
    def tensors(self, arrays: Tree) -> Tree: ...

    def remember(self, obs: Tree, state: Tensor) -> tuple[Tensor, Tensor]: ...
    def act(self, obs: Tree, action_mask: np.ndarray | None, episode_start: Any) -> Actions: ...
    def greedy_actions(self, obs: Tree, action_mask: np.ndarray | None) -> np.ndarray: ...
    def sampled_actions(
        self, rng: np.random.Generator, obs: Tree, action_mask: np.ndarray | None
    ) -> np.ndarray: ...
    def value(self, obs: Tree, action_mask: Tensor | None) -> Tensor: ...
    def action_scores(self, obs: Tree, action_mask: Tensor | None) -> Tensor | None: ...
    def pictures(self, obs: Tree) -> dict[str, Tensor]: ...

    @classmethod
    def default_buffer(cls) -> Buffer: ...
    def updates_per_round(self) -> int: ...
    def start_learning(self, rounds: int) -> int: ...
    def after_collect(self) -> None: ...
    def measure_rewards(self, steps: Steps | None) -> None: ...
    def as_learned(self, batch: Batch) -> Batch: ...
    def in_game_units(self, values: np.ndarray) -> np.ndarray: ...
    def scores_in_game_units(self, scores: np.ndarray, obs: Tree) -> np.ndarray: ...
    def served(self) -> AbstractContextManager[None]: ...
    def logged_extras(self, rows: int) -> dict[str, np.ndarray]: ...
    def prepare(self, batch: Batch, sampler: str) -> dict[str, Tensor]: ...

    def metrics(self) -> dict[str, float]: ...
    def episode_metrics(self) -> dict[str, float]: ...
    def rank_state(self) -> dict[str, Any]: ...
    def load_rank_state(self, state: dict[str, Any]) -> None: ...


def prepare(agent: Agent, batch: Batch, sampler: str) -> Batch:
    """Return a batch of tensors as the agent's losses take it."""
    batch = agent.as_learned(batch)
    batch.extras |= agent.prepare(batch, sampler)
    return batch


def values_of(agent: Agent, obs: Tree, action_mask: Tensor | None) -> np.ndarray:
    """Return `value` in the game's units."""
    return agent.in_game_units(agent.value(obs, action_mask).numpy(force=True))


def scores_of(agent: Agent, obs: Tree, action_mask: Tensor | None) -> np.ndarray | None:
    """Return `action_scores`, with values in the game's units."""
    if (scores := agent.action_scores(obs, action_mask)) is None:
        return None
    if agent.scores_are_values:
        return agent.scores_in_game_units(scores.numpy(force=True), obs)
    return scores.numpy(force=True)
