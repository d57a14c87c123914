"""What the actor-critics that learn from replay share."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Box
from torch import Tensor

from lightning_rl.buffers.batch import Batch
from lightning_rl.nested import Tree
from lightning_rl.schedules import ScheduleLike
from lightning_rl.settings import checks
from lightning_rl.training.agent import Actions
from lightning_rl.training.algorithm import Algorithm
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
    default_pace: ClassVar = {"steps_per_round": 8, "updates_per_round": 8, "batch_size": 256}
    adjustable = (*Algorithm.adjustable, "lr", "target_tau", "max_grad_norm", "optimizer_kwargs")

    # How many amounts an action has.
    actions: int

    def __init__(
        self,
        *,
        lr: ScheduleLike = 3e-4,
        target_tau: float = 0.005,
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

    def act(
        self, obs: Tree, action_mask: np.ndarray | None, episode_start: Sequence[bool]
    ) -> Actions:
        if self.clock.updates or self.warm_start is not None:
            return Actions(self.explore(obs, action_mask))
        return Actions(self.random_actions(len(episode_start), action_mask))

    def explore(self, obs: Tree, action_mask: np.ndarray | None) -> np.ndarray:
        return self.sampled_actions(self.rng, obs, action_mask)

    def random_actions(self, count: int, action_mask: np.ndarray | None) -> np.ndarray:
        return self.rng.uniform(-1, 1, (count, self.actions)).astype(np.float32)

    def prepare(self, batch: Batch, sampler: str) -> dict[str, Tensor]:
        shape = (len(batch.action), self.actions)
        return {name: self._noise(shape) for name in ("noise", "next_noise")}

    def _noise(self, shape: Sequence[int]) -> Tensor:
        noise: Tensor = self.tensors(self.rng.standard_normal(tuple(shape), np.float32))
        return noise
