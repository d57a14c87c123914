"""Behaviour cloning."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, cast

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from torch import Tensor

from lightning_rl.algorithms.base import Algorithm
from lightning_rl.algorithms.remembering import RememberingInReplay
from lightning_rl.core.actions import action_shape, discrete_counts
from lightning_rl.core.nested import Tree
from lightning_rl.core.records import Actions, Batch
from lightning_rl.core.spaces import Spaces
from lightning_rl.functional.distributions import distribution_for
from lightning_rl.functional.mixture import Mixture
from lightning_rl.functional.q_learning import td_loss
from lightning_rl.networks.q_network import QNetwork
from lightning_rl.networks.target import Target
from lightning_rl.schedules import ScheduleLike
from lightning_rl.settings import checks
from lightning_rl.training.needs import Needs
from lightning_rl.training.update.losses import Loss, LossSpec
from lightning_rl.training.update.optimizers import OptimizerSpec


class BehaviorCloning(RememberingInReplay):
    """Makes the logged actions likely (Pomerleau, 1991). Rewards play no part in the policy.

    A separate network learns `value`, which is that of the controller that was logged.

    Paper: [Pomerleau, 1991](https://doi.org/10.1162/neco.1991.3.1.88)

    Args:
        lr: The learning rate: a number or a schedule.
        hidden_sizes: The layers after the encoder, in each network.
        components: The policy is a mixture of this many parts, and plays the likeliest. With 1,
            it steers between two ways that the logs show.
        target_tau: The target network moves this share of the way after each update.
        max_grad_norm: Gradients are scaled down to this norm; None leaves them alone.
        optimizer: "adam", "adamw", "radam", "rmsprop" or "sgd".
        optimizer_kwargs: Its further arguments, such as `weight_decay`.

    Examples:
        >>> model = rl.BehaviorCloning(hidden_sizes=[64, 64])
    """

    action_spaces = (Discrete, MultiDiscrete, MultiBinary, Box, Dict, Tuple)
    learns_online = False
    scores_are_values = False
    default_pace: ClassVar = {"steps_per_round": 8, "updates_per_round": 8, "batch_size": 256}
    default_total_updates = 20_000
    adjustable = (*Algorithm.adjustable, "lr", "target_tau", "max_grad_norm", "optimizer_kwargs")

    def __init__(
        self,
        *,
        lr: ScheduleLike = 1e-3,
        hidden_sizes: Sequence[int] = (128, 128),
        components: int = 5,
        target_tau: float = 0.01,
        max_grad_norm: float | None = None,
        optimizer: str = "adam",
        optimizer_kwargs: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.hidden_sizes = checks.counts("model.hidden_sizes", hidden_sizes)
        self.components = checks.count("model.components", components)
        self.target_tau = checks.number("model.target_tau", target_tau, low=0, high=1, above=True)
        self.optimizer_spec = OptimizerSpec(optimizer, lr, max_grad_norm, optimizer_kwargs)

    def needs(self) -> Needs:
        return replace(super().needs(), online=self.learns_online)

    def build(self, spaces: Spaces) -> None:
        self.counts = discrete_counts(spaces.action)
        is_mixture = self.components > 1 and action_shape(spaces.action)
        self.distribution = (
            Mixture(spaces.action, self.components, log_std=-1.0)
            if is_mixture
            else distribution_for(spaces.action, log_std=-0.5)
        )
        self.actor, self.state_value = (
            QNetwork(self.make_encoder(), self.hidden_sizes, outputs, dueling=False)
            for outputs in (self.distribution.size, 1)
        )
        self.target = Target(self.build_followed(spaces))

    def build_followed(self, spaces: Spaces) -> Any:
        """Return the network that `target` follows."""
        return self.state_value

    def greedy(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        return self.distribution.mode(self.actor.forward(obs), action_mask)

    def value(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        return self.state_value.forward(obs).squeeze(1)

    def action_scores(self, obs: Tree, action_mask: Tensor | None) -> Tensor | None:
        return self.distribution.chances(self.actor.forward(obs), action_mask)

    def action_chances(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        return cast(Tensor, self.action_scores(obs, action_mask))

    def sampled_actions(
        self, rng: np.random.Generator, obs: Tree, action_mask: np.ndarray | None
    ) -> np.ndarray:
        outputs = self.distribution.on_host(self.actor(self.tensors(obs)))
        action = self.distribution.sample(rng, outputs, action_mask)
        continuous = action.reshape(len(action), -1)[:, len(self.counts) :]
        continuous.clip(-1, 1, out=continuous)  # A critic must see the action that was carried out.
        return action

    def draw(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        action, branches = self.distribution.draw(self.actor(obs), action_mask), len(self.counts)
        if not action.is_floating_point():
            return action
        return torch.cat([action[:, :branches], action[:, branches:].clamp(-1, 1)], dim=1)

    def act(
        self, obs: Tree, action_mask: np.ndarray | None, episode_start: Sequence[bool]
    ) -> Actions:
        return Actions(self.sampled_actions(self.rng, obs, action_mask))

    def losses(self) -> dict[str, LossSpec]:
        acting = [*self.actor.parameters(), *self.distribution.parameters()]
        return {
            "actor": LossSpec(self.actor_loss, acting, self.optimizer_spec),
            "value": LossSpec(self.value_loss, self.state_value.parameters(), self.optimizer_spec),
        }

    def actor_loss(self, batch: Batch) -> Loss:
        return Loss(-(batch.weight * self.log_likelihood(batch)).mean())

    def value_loss(self, batch: Batch) -> Loss:
        value = self.value(batch.obs, None)
        target = batch.reward + batch.discount * self.target(batch.next_obs).squeeze(1)
        loss, errors = td_loss(value, target, weight=batch.weight, kind="mse")
        return Loss(loss, errors, {"q": value})

    def log_likelihood(self, batch: Batch) -> Tensor:
        """Return the log-probability [B] of the actions that were taken."""
        outputs = self.actor.forward(batch.obs)
        return self.distribution.forward(outputs, batch.action_mask, batch.action)[0]

    def after_update(self) -> None:
        self.target.follow(self.state_value, self.target_tau)
