"""Soft actor-critic."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from lightning_rl.buffers.batch import Batch
from lightning_rl.functional.distributions import squashed_action, squashed_sample
from lightning_rl.nested import Tree
from lightning_rl.networks.critics import TwinCritics
from lightning_rl.networks.q_network import QNetwork
from lightning_rl.networks.target import Target, predict, predict_with_gradients
from lightning_rl.schedules import ScheduleLike
from lightning_rl.settings import checks
from lightning_rl.spaces import Spaces
from lightning_rl.training.agent import Actions
from lightning_rl.training.algorithm import Algorithm
from lightning_rl.training.update.losses import Loss, LossSpec
from lightning_rl.training.update.optimizers import OptimizerSpec


class SAC(Algorithm):
    """SAC with a learned temperature (Haarnoja et al., 2018).

    Each critic has a second output that leaves the entropy out, so `value` is of rewards alone.

    Args:
        lr: The learning rate of the actor, the critics and the temperature: a number or a schedule.
        hidden_sizes: The layers after the encoder, of the actor and of each critic.
        target_tau: The target critics move this share of the way after each update.
        temperature: The weight of the entropy, at the start.
        learn_temperature: Adjust it so that the policy's entropy nears `target_entropy`.
        target_entropy: By default, minus the number of action dimensions. Bounds count as ±1.
        max_grad_norm: Gradients are scaled down to this norm; None leaves them alone.
        optimizer: "adam", "adamw", "rmsprop" or "sgd".
        optimizer_kwargs: Its further arguments, such as `eps`.
    """

    action_spaces = (Box,)
    default_pace: ClassVar = {"steps_per_round": 8, "updates_per_round": 8, "batch_size": 256}
    adjustable = (
        *Algorithm.adjustable,
        *("lr", "target_tau", "target_entropy", "max_grad_norm", "optimizer_kwargs"),
    )

    def __init__(
        self,
        *,
        lr: ScheduleLike = 3e-4,
        hidden_sizes: Sequence[int] = (256, 256),
        target_tau: float = 0.005,
        temperature: float = 1.0,
        learn_temperature: bool = True,
        target_entropy: float | None = None,
        max_grad_norm: float | None = None,
        optimizer: str = "adam",
        optimizer_kwargs: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.hidden_sizes = checks.counts("model.hidden_sizes", hidden_sizes)
        self.target_tau = checks.number("model.target_tau", target_tau, low=0, high=1, above=True)
        first = math.log(checks.number("model.temperature", temperature, low=0, above=True))
        is_learned = checks.flag("model.learn_temperature", learn_temperature)
        self.log_temperature = nn.Parameter(torch.tensor(first), requires_grad=is_learned)
        if target_entropy is not None:
            checks.number("model.target_entropy", target_entropy)
        self.target_entropy = target_entropy
        self.optimizer_spec = OptimizerSpec(optimizer, lr, max_grad_norm, optimizer_kwargs)

    def build(self, spaces: Spaces) -> None:
        self.actions = math.prod(spaces.action.shape or ())
        self.actor = QNetwork(
            self.make_encoder(), self.hidden_sizes, 2 * self.actions, dueling=False
        )
        self.critics = TwinCritics(self.make_encoder(), self.actions, self.hidden_sizes, outputs=2)
        self.target = Target(self.critics)

    def greedy(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        return self.actor.forward(obs)[:, : self.actions].tanh()

    def value(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        return self.critics.forward(obs, self.greedy(obs, None))[..., 1].mean(dim=0)

    def act(
        self, obs: Tree, action_mask: np.ndarray | None, episode_start: Sequence[bool]
    ) -> Actions:
        shape = (len(episode_start), self.actions)
        if not self.clock.updates and self.warm_start is None:
            return Actions(self.rng.uniform(-1, 1, shape).astype(np.float32))
        outputs = self.actor.preferences(obs)
        if outputs is None:
            outputs = self.actor(self.tensors(obs)).numpy(force=True)
        return Actions(squashed_action(outputs, self.rng.standard_normal(shape, np.float32)))

    def prepare(self, batch: Batch, sampler: str) -> dict[str, Tensor]:
        return {name: self._noise(batch.action.shape) for name in ("noise", "next_noise")}

    def losses(self) -> dict[str, LossSpec]:
        acting = [*self.actor.parameters(), self.log_temperature]
        return {
            "critic": LossSpec(self.critic_loss, self.critics.parameters(), self.optimizer_spec),
            "actor": LossSpec(self.actor_loss, acting, self.optimizer_spec),
        }

    def critic_loss(self, batch: Batch) -> Loss:
        with torch.no_grad():
            outputs = predict(self.actor, batch.next_obs)
            action, log_density = squashed_sample(outputs, batch.extras["next_noise"])
            soft, plain = self.target(batch.next_obs, action).unbind(dim=2)
            soft = soft.amin(dim=0) - self.log_temperature.exp() * log_density
            later = torch.stack([soft, plain.mean(dim=0)], dim=1)
            target = batch.reward[:, None] + batch.discount[:, None] * later
        q = self.critics(batch.obs, batch.action)
        errors = target - q
        loss = (batch.weight * errors.square().sum(dim=(0, 2))).mean() / 2
        return Loss(loss, errors=errors[..., 0].abs().mean(dim=0), metrics={"q": q[..., 0]})

    def actor_loss(self, batch: Batch) -> Loss:
        """The temperature's loss is added in: neither has a gradient for the other's weights."""
        action, log_density = squashed_sample(self.actor(batch.obs), batch.extras["noise"])
        q = predict_with_gradients(self.critics, batch.obs, action)[..., 0].amin(dim=0)
        temperature, entropy = self.log_temperature.detach().exp(), -log_density.detach()
        wanted = -self.actions if self.target_entropy is None else self.target_entropy
        losses = temperature * log_density - q + self.log_temperature * (entropy - wanted)
        metrics = {"entropy": entropy, "temperature": temperature}
        return Loss((batch.weight * losses).mean(), metrics=metrics)

    def after_update(self) -> None:
        self.target.follow(self.critics, self.target_tau)

    def _noise(self, shape: Sequence[int]) -> Tensor:
        noise: Tensor = self.tensors(self.rng.standard_normal(tuple(shape), np.float32))
        return noise
