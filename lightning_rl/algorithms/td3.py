"""Twin delayed deep deterministic policy gradient."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_rl.algorithms.parts.twin_critic import TwinCritic
from lightning_rl.algorithms.remembering import RememberingInReplay
from lightning_rl.core.actions import continuous_count
from lightning_rl.core.nested import Tree
from lightning_rl.core.records import Batch
from lightning_rl.core.spaces import Spaces
from lightning_rl.networks.critics import TwinCritics
from lightning_rl.networks.q_network import QNetwork
from lightning_rl.networks.target import Target, predict, predict_with_gradients
from lightning_rl.schedules import ScheduleLike, as_schedule
from lightning_rl.settings import checks
from lightning_rl.training.update.losses import Loss, LossSpec

# Here tanh is 0.995, and its slope 0.01.
_SATURATED, _BOUND = 3.0, 0.995


class TD3(RememberingInReplay, TwinCritic):
    """A deterministic actor, against the lower of two critics (Fujimoto et al., 2018).

    Noises are in units where an action's bounds are ±1.

    Paper: <https://arxiv.org/abs/1802.09477>

    Args:
        hidden_sizes: The layers after the encoder, of the actor and of each critic.
        exploration_noise: The deviation of the noise on actions in training: a number or a
            schedule.
        target_noise: That on a target's action, which smooths the critics.
        target_noise_clip: The most that it can be.
        policy_delay: The actor and the targets change once in this many updates.
        saturation_penalty: The weight of a loss that keeps the actor out of tanh's flat ends. It
            could not return from a bound that it had taken by mistake.
        self_imitation: The weight of a pull towards a replayed action that both critics prefer to
            the actor's. Their slope alone leaves it on the nearest hill or plateau.

    Examples:
        >>> model = rl.TD3(exploration_noise=0.2, hidden_sizes=[256, 256])
    """

    adjustable = (*TwinCritic.adjustable, "exploration_noise", "target_noise", "target_noise_clip")

    def __init__(
        self,
        *,
        hidden_sizes: Sequence[int] = (128, 128),
        exploration_noise: ScheduleLike = 0.1,
        target_noise: float = 0.2,
        target_noise_clip: float = 0.5,
        policy_delay: int = 2,
        saturation_penalty: float = 1.0,
        self_imitation: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.hidden_sizes = checks.counts("model.hidden_sizes", hidden_sizes)
        self.exploration_noise = as_schedule("model.exploration_noise", exploration_noise)
        self.target_noise = checks.number("model.target_noise", target_noise, low=0)
        self.target_noise_clip = checks.number("model.target_noise_clip", target_noise_clip, low=0)
        self.policy_delay = checks.count("model.policy_delay", policy_delay)
        self.saturation_penalty = checks.number(
            "model.saturation_penalty", saturation_penalty, low=0
        )
        self.self_imitation = checks.number("model.self_imitation", self_imitation, low=0)

    def build(self, spaces: Spaces) -> None:
        self.actions, sizes = continuous_count(spaces.action), self.hidden_sizes
        self.actor = QNetwork(
            self.make_encoder(for_acting=True), sizes, self.actions, dueling=False
        )
        self.critics = TwinCritics(self.make_encoder(), self.actions, sizes, 1)
        self.target_actor, self.target = Target(self.actor), Target(self.critics)

    def greedy(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        return self.actor.forward(obs).tanh()

    def value(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        return self.critics.forward(obs, self.greedy(obs, None)).mean(dim=(0, 2))

    def target_value(self, obs: Tree, action: Tensor) -> Tensor:
        values: Tensor = self.target(obs, action)
        return values.mean(dim=(0, 2))

    def with_noise(
        self, rng: np.random.Generator, obs: Tree, action_mask: np.ndarray | None, noise: np.ndarray
    ) -> np.ndarray:
        outputs = self.actor.preferences(obs)
        best = self.greedy_actions(obs, None) if outputs is None else np.tanh(outputs)
        return np.asarray(np.clip(best + self.exploration_noise.at(self.clock) * noise, -1, 1))

    def draw(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        best = self.greedy(obs, None)
        return (best + self.exploration_noise.at(self.clock) * torch.randn_like(best)).clamp(-1, 1)

    def noises(self, batch: Batch) -> dict[str, Tensor]:
        noise = self.target_noise * self._noise(batch.action.shape)
        return {"next_noise": noise.clamp(-self.target_noise_clip, self.target_noise_clip)}

    def losses(self) -> dict[str, LossSpec]:
        return {
            "critic": LossSpec(self.critic_loss, self.critics.parameters(), self.optimizer_spec),
            "actor": LossSpec(
                self.actor_loss,
                self.actor.parameters(),
                self.optimizer_spec,
                every=self.policy_delay,
                after_step=self.move_targets,
            ),
        }

    def critic_loss(self, batch: Batch) -> Loss:
        with torch.no_grad():
            action = self.target_actor(batch.next_obs).tanh() + batch.extras["next_noise"]
            later = self.target(batch.next_obs, action.clamp(-1, 1))[..., 0].amin(dim=0)
            target = batch.reward + batch.discount * later
        action = self.smoothed_actions(batch, target)
        q = self.critics.forward(batch.obs, action)[..., 0]
        errors = target - q
        loss = (batch.weight * errors.square().sum(dim=0)).mean()
        return Loss(loss, errors.abs().mean(dim=0), {"q": q})

    def actor_loss(self, batch: Batch) -> Loss:
        outputs = self.actor.forward(batch.obs)
        q = predict_with_gradients(self.critics, batch.obs, outputs.tanh())[..., 0]
        excess = (outputs.abs() - _SATURATED).relu().square().sum(dim=1)
        losses = self.saturation_penalty * excess - q[0]
        if self.self_imitation:
            taken = predict(self.critics, batch.obs, batch.action)[..., 0]
            gain = (taken - q.detach()).amin(dim=0).relu()
            aim = batch.action.clamp(-_BOUND, _BOUND).atanh()
            losses = losses + self.self_imitation * gain * (outputs - aim).square().mean(dim=1)
        return Loss((batch.weight * losses).mean())

    def move_targets(self) -> None:
        self.target_actor.follow(self.actor, self.target_tau)
        self.target.follow(self.critics, self.target_tau)
