"""FlashSAC."""

import math
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from lightning_rl.algorithms.actor_critic import ActorCritic
from lightning_rl.algorithms.remembering import RememberingInReplay
from lightning_rl.core import nested
from lightning_rl.core.actions import continuous_count
from lightning_rl.core.errors import UsageError
from lightning_rl.core.nested import Tree
from lightning_rl.core.records import Batch
from lightning_rl.core.spaces import Spaces
from lightning_rl.functional.distributional import categorical_loss, categorical_target
from lightning_rl.functional.distributions import squashed_action, squashed_sample
from lightning_rl.functional.exploration import HeldNoise
from lightning_rl.networks.critics import UnitNormCritics
from lightning_rl.networks.scaling.reward_scales import BoundingScale, RewardScale
from lightning_rl.networks.target import Target, predict, predict_with_gradients
from lightning_rl.networks.unit_norm import UnitNormNetwork
from lightning_rl.schedules import Schedule, ScheduleLike
from lightning_rl.settings import checks
from lightning_rl.training.update.losses import Loss, LossSpec

# The critics' atoms reach this far each way, and rewards are scaled so that returns do too.
_LARGEST_VALUE = 5.0


class FlashSAC(RememberingInReplay, ActorCritic):
    """SAC on residual networks with batch and weight normalisation, and categorical critics.

    Each critic has one more output, which leaves the entropy out, so `value` is of rewards alone.
    The defaults suit a CPU. The published sizes are in the config `flash_sac_gpu`.

    Source: <https://github.com/Holiday-Robot/FlashSAC>

    Args:
        lr: The learning rate of every network: a number or a schedule.
        actor_width: The actor's units. Inside a block there are four times as many.
        critic_width: Likewise for each critic.
        blocks: Residual blocks in each network.
        atoms: Points of a critic's distribution.
        temperature: The weight of the entropy, at the start.
        target_std: The temperature steers the policy's entropy to that of normals of this
            deviation, where an action's bounds are ±1.
        policy_delay: The actor and the temperature change once in this many updates.
        longest_noise: In training an action's noise is held for k steps, up to this many, with a
            chance in proportion to 1 / k².
        normalize_rewards: It must stay on, since the atoms have a fixed range.

    Examples:
        >>> model = rl.FlashSAC(critic_width=256, actor_width=128, blocks=2)
    """

    default_pace: ClassVar = ActorCritic.default_pace | {"warmup_steps": 2000}
    adjustable = (*ActorCritic.adjustable, "target_std")
    rank_attributes: ClassVar = {"held": "held_noise.held"}

    support: Tensor

    def __init__(
        self,
        *,
        lr: ScheduleLike = Schedule(3e-3, 3e-4, steps=100_000),
        actor_width: int = 32,
        critic_width: int = 64,
        blocks: int = 1,
        atoms: int = 101,
        temperature: float = 0.01,
        target_std: float = 0.15,
        policy_delay: int = 2,
        longest_noise: int = 16,
        normalize_rewards: bool | str = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(lr=lr, normalize_rewards=normalize_rewards, **kwargs)
        if self._scales_rewards is False:
            raise UsageError("FlashSAC's values have a fixed range: set normalize_rewards to true.")
        self.actor_width = checks.count("model.actor_width", actor_width)
        self.critic_width = checks.count("model.critic_width", critic_width)
        self.blocks = checks.count("model.blocks", blocks)
        atoms = checks.count("model.atoms", atoms, low=2)
        support = torch.linspace(-_LARGEST_VALUE, _LARGEST_VALUE, atoms)
        self.register_buffer("support", support, persistent=False)
        first = math.log(checks.number("model.temperature", temperature, low=0, above=True))
        self.log_temperature = nn.Parameter(torch.tensor(first))
        std = checks.number("model.target_std", target_std, low=0, above=True)
        self.entropy_per_dimension = math.log(2 * math.pi * math.e * std**2) / 2
        self.policy_delay = checks.count("model.policy_delay", policy_delay)
        self.held_noise = HeldNoise(checks.count("model.longest_noise", longest_noise))

    def build(self, spaces: Spaces) -> None:
        self.actions = actions = continuous_count(spaces.action)
        encoder = self.make_encoder(for_acting=True)
        self.actor_head = UnitNormNetwork(
            encoder.features, self.actor_width, self.blocks, 2 * actions
        )
        self.actor_encoder = encoder
        self.critics = UnitNormCritics(
            self.make_encoder(), actions, self.critic_width, self.blocks, len(self.support) + 1
        )
        self.target = Target(self.critics, batch_statistics=True)

    def greedy(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        return self._normals(obs)[:, : self.actions].tanh()

    def value(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        return self.critics.forward(obs, self.greedy(obs, None))[..., -1].mean(dim=0)

    @torch.no_grad()
    def explore(self, obs: Tree, action_mask: np.ndarray | None) -> np.ndarray:
        noise = self.held_noise.draw(self.rng, len(nested.leaves(obs)[0]), self.actions)
        return self.with_noise(self.rng, obs, action_mask, noise)

    def with_noise(
        self, rng: np.random.Generator, obs: Tree, action_mask: np.ndarray | None, noise: np.ndarray
    ) -> np.ndarray:
        return squashed_action(self._normals(self.tensors(obs)).numpy(force=True), noise)

    def draw(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        normals = self._normals(obs)
        return squashed_sample(normals, torch.randn_like(normals[:, : self.actions]))[0]

    def losses(self) -> dict[str, LossSpec]:
        acting = [*self.actor_encoder.parameters(), *self.actor_head.parameters()]
        return {
            "actor": LossSpec(
                self.actor_loss,
                [*acting, self.log_temperature],
                self.optimizer_spec,
                every=self.policy_delay,
                after_step=self.actor_head.project,
            ),
            "critic": LossSpec(
                self.critic_loss,
                self.critics.parameters(),
                self.optimizer_spec,
                after_step=self.critics.project,
            ),
        }

    def actor_loss(self, batch: Batch) -> Loss:
        """The temperature's loss is added in: neither has a gradient for the other's weights."""
        normals = self._normals(_both_states(batch))[: len(batch.weight)]
        action, log_density = squashed_sample(normals, batch.extras["noise"])
        logits = predict_with_gradients(self.critics, batch.obs, action)[..., :-1]
        temperature, entropy = self.log_temperature.exp(), -log_density.detach()
        losses = temperature.detach() * log_density - self._mean(logits.softmax(2)).amin(dim=0)
        losses = losses + temperature * (entropy - self.actions * self.entropy_per_dimension)
        metrics = {"entropy": entropy, "temperature": temperature}
        return Loss((batch.weight * losses).mean(), metrics=metrics)

    def critic_loss(self, batch: Batch) -> Loss:
        """Both networks see s and s' in one batch, or each would have statistics of its own."""
        rows = len(batch.weight)
        with torch.no_grad():
            normals = _bounded(
                predict(self.actor_head, predict(self.actor_encoder, batch.next_obs))
            )
            next_action, log_density = squashed_sample(normals, batch.extras["next_noise"])
            inputs = _both_states(batch), torch.cat([batch.action, next_action])
            later = self.target(*inputs)[:, rows:]
            first, second = later[..., :-1].softmax(dim=2)
            is_lower = self._mean(first) <= self._mean(second)
            target = categorical_target(
                reward=batch.reward - batch.discount * self.log_temperature.exp() * log_density,
                discount=batch.discount,
                next_probabilities=torch.where(is_lower[:, None], first, second),
                support=self.support,
            )
            plain_target = batch.reward + batch.discount * later[..., -1].mean(dim=0)
        outputs = self.critics.forward(*inputs)[:, :rows]
        log_p = outputs[..., :-1].log_softmax(dim=2)
        loss, divergence = categorical_loss(log_p.mean(dim=0), target, weight=batch.weight)
        loss = loss + (batch.weight * (plain_target - outputs[..., -1]).square()).mean()
        return Loss(loss, divergence, {"q": self._mean(log_p.exp())})

    def after_update(self) -> None:
        self.target.follow(self.critics, self.target_tau)

    def make_reward_scale(self, spaces: Spaces) -> RewardScale:
        return BoundingScale(self.gamma, _LARGEST_VALUE)

    def _normals(self, obs: Tree) -> Tensor:
        return _bounded(self.actor_head.forward(self.actor_encoder.forward(obs)))

    def _mean(self, probabilities: Tensor) -> Tensor:
        return (probabilities * self.support).sum(dim=-1)


def _bounded(outputs: Tensor) -> Tensor:
    """Turn the actor's outputs [B, 2A] into means, and log-deviations from -10 to 2."""
    mean, spread = outputs.chunk(2, dim=1)
    return torch.cat([mean, 6 * spread.tanh() - 4], dim=1)


def _both_states(batch: Batch) -> Tree:
    return nested.join([batch.obs, batch.next_obs], torch.cat)
