"""What the actor-critics that learn from replay share."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor

from lightning_rl.algorithms.base import Algorithm
from lightning_rl.buffers.base import Buffer
from lightning_rl.buffers.replay import PrioritizedReplayBuffer
from lightning_rl.core.nested import Tree, leaves
from lightning_rl.core.records import Actions, Batch
from lightning_rl.schedules import ScheduleLike
from lightning_rl.settings import checks
from lightning_rl.training.update.optimizers import OptimizerSpec


class ActorCritic(Algorithm):
    """Acts at random until its first update, and by `explore` from then on.

    Args:
        lr: The learning rate of every network: a number or a schedule.
        target_tau: Target networks move this share of the way at a time.
        max_grad_norm: Gradients are scaled down to this norm; None leaves them alone.
        optimizer: "adam", "adamw", "radam", "rmsprop" or "sgd".
        optimizer_kwargs: Its further arguments, such as `eps`.
        critic_keys: Keys of a Dict observation that only the critic sees. The policy, and its
            export, act without them.
    """

    action_spaces: ClassVar[tuple[type, ...]] = (Box,)
    scores_are_values = False
    default_pace: ClassVar = {"steps_per_round": 8, "updates_per_round": 8, "batch_size": 128}
    adjustable = (*Algorithm.adjustable, "lr", "target_tau", "max_grad_norm", "optimizer_kwargs")

    # How many continuous dimensions an action has.
    actions: int

    def __init__(
        self,
        *,
        lr: ScheduleLike = 1e-3,
        target_tau: float = 0.01,
        max_grad_norm: float | None = None,
        optimizer: str = "adam",
        optimizer_kwargs: dict[str, Any] | None = None,
        critic_keys: Sequence[str] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.target_tau = checks.number("model.target_tau", target_tau, low=0, high=1, above=True)
        self.critic_keys = checks.names("model.critic_keys", critic_keys)
        self.optimizer_spec = OptimizerSpec(optimizer, lr, max_grad_norm, optimizer_kwargs)

    @classmethod
    def default_buffer(cls) -> Buffer:
        """With priorities a critic learns each rare outcome by heart, and the actor dodges it."""
        return PrioritizedReplayBuffer(capacity=100_000, alpha=0)

    def act(
        self, obs: Tree, action_mask: np.ndarray | None, episode_start: Sequence[bool]
    ) -> Actions:
        if self.clock.updates or self.warm_start is not None:
            return Actions(self.explore(obs, action_mask))
        return Actions(self.random_actions(len(episode_start), action_mask))

    def explore(self, obs: Tree, action_mask: np.ndarray | None) -> np.ndarray:
        return self.sampled_actions(self.rng, obs, action_mask)

    @torch.no_grad()
    def sampled_actions(
        self, rng: np.random.Generator, obs: Tree, action_mask: np.ndarray | None
    ) -> np.ndarray:
        noise = rng.standard_normal((len(leaves(obs)[0]), self.actions), np.float32)
        return self.with_noise(rng, obs, action_mask, noise)

    def with_noise(
        self, rng: np.random.Generator, obs: Tree, action_mask: np.ndarray | None, noise: np.ndarray
    ) -> np.ndarray:
        """Return the policy's actions under standard normal `noise` [N, actions]."""
        return self.greedy_actions(obs, action_mask)

    def random_actions(self, count: int, action_mask: np.ndarray | None) -> np.ndarray:
        return self.rng.uniform(-1, 1, (count, self.actions)).astype(np.float32)

    def prepare(self, batch: Batch, sampler: str) -> dict[str, Tensor]:
        return self.noises(batch)

    def noises(self, batch: Batch) -> dict[str, Tensor]:
        """Return the random numbers for the actor's actions in the losses."""
        shape = (len(batch.action), self.actions)
        return {name: self._noise(shape) for name in ("noise", "next_noise")}

    def _noise(self, shape: Sequence[int]) -> Tensor:
        noise: Tensor = self.tensors(self.rng.standard_normal(tuple(shape), np.float32))
        return noise
