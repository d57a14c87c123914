"""The baseline that any agent should beat."""

from collections.abc import Sequence

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from torch import Tensor

from lightning_rl.algorithms.base import Algorithm
from lightning_rl.core.actions import discrete_counts
from lightning_rl.core.nested import Tree, leaves
from lightning_rl.core.records import Actions, Batch
from lightning_rl.core.spaces import Spaces
from lightning_rl.functional.branches import best_by_branch
from lightning_rl.functional.q_learning import td_loss
from lightning_rl.networks.q_network import QNetwork
from lightning_rl.networks.target import predict
from lightning_rl.training.update.losses import Loss, LossSpec


class RandomAgent(Algorithm):
    """Takes uniform legal actions, in evaluation too. All it learns is what they are worth.

    Examples:
        >>> data = rl.RLDataModule("CartPole-v1", total_steps=512)
        >>> rl.Trainer().fit(rl.RandomAgent(), datamodule=data)
    """

    action_spaces = (Discrete, MultiDiscrete, MultiBinary, Box)
    is_baseline = True

    def build(self, spaces: Spaces) -> None:
        self._counts, self._shape = discrete_counts(spaces.action), spaces.action.shape or ()
        self.critic = QNetwork(self.make_encoder(), [64], 1, dueling=False)

    def greedy(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        # Evaluation puts torch's generator back afterwards, which it would not `self.rng`.
        rng = np.random.default_rng(int(torch.randint(2**62, ())))
        mask = None if action_mask is None else action_mask.numpy(force=True)
        return torch.from_numpy(self._draw(rng, len(leaves(obs)[0]), mask))

    def value(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        return self.critic.forward(obs).squeeze(1)

    def act(
        self, obs: Tree, action_mask: np.ndarray | None, episode_start: Sequence[bool]
    ) -> Actions:
        return Actions(self._draw(self.rng, len(episode_start), action_mask))

    def losses(self) -> dict[str, LossSpec]:
        return {"value": LossSpec(self.value_loss, self.parameters())}

    def value_loss(self, batch: Batch) -> Loss:
        target = batch.reward + batch.discount * predict(self.critic, batch.next_obs).squeeze(1)
        return Loss(*td_loss(self.value(batch.obs, None), target, weight=batch.weight, kind="mse"))

    def _draw(self, rng: np.random.Generator, envs: int, mask: np.ndarray | None) -> np.ndarray:
        if not self._counts:
            return rng.uniform(-1, 1, (envs, *self._shape)).astype(np.float32)
        actions = best_by_branch(rng.random((envs, sum(self._counts))), self._counts, mask)
        return actions.reshape(envs, *self._shape)
