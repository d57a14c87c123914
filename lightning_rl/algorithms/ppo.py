"""Proximal policy optimisation."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, cast

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from torch import Tensor

from lightning_rl.algorithms.on_policy import OnPolicyAlgorithm
from lightning_rl.algorithms.parts.limited import Limited
from lightning_rl.algorithms.remembering import Remembering
from lightning_rl.core.nested import Tree
from lightning_rl.core.records import Actions, Batch, Steps
from lightning_rl.core.spaces import Spaces
from lightning_rl.functional.distributions import Gaussians, distribution_for
from lightning_rl.functional.policy_gradient import (
    clipped_surrogate,
    explained_variance,
    standardized,
    value_error,
    weighted_mean,
)
from lightning_rl.networks.mlp import ACTIVATIONS, MLP, initialize_orthogonally
from lightning_rl.networks.scaling.multipliers import COSTS, Multipliers
from lightning_rl.schedules import Schedule, ScheduleLike, as_schedule
from lightning_rl.settings import checks
from lightning_rl.training.ranks import Ranks
from lightning_rl.training.update.losses import Loss, LossSpec
from lightning_rl.training.update.optimizers import OptimizerSpec

# The share of its weight that a rollout keeps in the advantages' size with each later one.
_ADVANTAGE_MEMORY = 0.95
# The learning rate follows this power of the KL divergence's ratio to its limit.
_STEERING, _LEAST_LR_SHARE = 0.25, 0.02
# A good policy has much to lose, and its first advantages come from a critic that is not yet right.
_WARM_LR_SHARE = 0.1


class PPO(Limited, Remembering, OnPolicyAlgorithm):
    """PPO with the clipped objective (Schulman et al., 2017), on one encoder and two stacks.

    Paper: <https://arxiv.org/abs/1707.06347>

    Args:
        gamma: The discount: a number or a schedule. It rises by default, since a long view from
            the start rewards mere survival, and a short one to the end misses distant goals.
        lr: The learning rate: a number or a schedule.
        kl_limit: If set, the learning rate is lowered for as long as rollouts move the policy by
            a KL divergence above this. After a `warm_start` it climbs from a tenth.
        gae_lambda: From 0, which trusts the values, to 1, which trusts only the rewards.
        clip_range: How far a chance's ratio may leave 1 and still gain: a number or a schedule.
        value_clip_range: If set, how far a value may leave the rollout's and still gain.
        value_weight: The weight of the values' squared error in the loss.
        entropy_weight: The weight of the entropy bonus: a number or a schedule.
        normalize_advantages: "running" divides them by their size over recent rollouts. True
            standardises each minibatch's, which shrinks a rare, large loss to an ordinary one, as
            clipping the gradients does.
        hidden_sizes: The policy's layers after the encoder.
        value_sizes: The value's layers after the encoder; by default as `hidden_sizes`.
        activation: "tanh" or "relu", in both stacks.
        log_std: For Box actions, the first log-deviation, where the bounds are ±1.
        max_grad_norm: Gradients are scaled down to this norm; None leaves them alone.
        optimizer: "adam", "adamw", "radam", "rmsprop" or "sgd".
        optimizer_kwargs: Its further arguments. Adam's `eps` is 1e-5 unless it is given here.
        critic_keys: Keys of a Dict observation that only the critic sees. The policy, and its
            export, act without them.

    Examples:
        >>> model = rl.PPO(lr=3e-4, epochs=4, entropy_weight=0.01)
    """

    action_spaces = (Discrete, MultiDiscrete, MultiBinary, Box, Dict, Tuple)
    scores_are_values = False
    default_pace: ClassVar = OnPolicyAlgorithm.default_pace | {"batch_size": 256}
    default_num_envs, default_total_steps = 8, 200_000
    adjustable = (
        *OnPolicyAlgorithm.adjustable,
        *("lr", "gae_lambda", "clip_range", "value_clip_range", "value_weight", "entropy_weight"),
        *("kl_limit", "normalize_advantages", "max_grad_norm", "optimizer_kwargs"),
    )
    rank_attributes: ClassVar = {
        "explained_variance": "explained_variance",
        "advantage_sums": "_advantage_sums",
        "lr_share": "optimizer_spec.lr_share",
    }

    def __init__(
        self,
        *,
        gamma: ScheduleLike = Schedule(0.99, 0.995, steps=500_000),
        lr: ScheduleLike = 1e-3,
        kl_limit: float | None = 0.02,
        gae_lambda: float = 0.95,
        clip_range: ScheduleLike = 0.2,
        value_clip_range: float | None = None,
        value_weight: float = 0.5,
        entropy_weight: ScheduleLike = 0.0,
        normalize_advantages: bool | str = "running",
        hidden_sizes: Sequence[int] = (64, 64),
        value_sizes: Sequence[int] | None = None,
        activation: str = "tanh",
        log_std: float = 0.0,
        max_grad_norm: float | None = None,
        optimizer: str = "adam",
        optimizer_kwargs: dict[str, Any] | None = None,
        critic_keys: Sequence[str] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(gamma=gamma, **kwargs)
        self.gae_lambda = checks.number("model.gae_lambda", gae_lambda, low=0, high=1)
        self.kl_limit = checks.limit("model.kl_limit", kl_limit)
        self.clip_range = as_schedule("model.clip_range", clip_range)
        self.value_clip_range = checks.limit("model.value_clip_range", value_clip_range)
        self.value_weight = checks.number("model.value_weight", value_weight, low=0)
        self.entropy_weight = as_schedule("model.entropy_weight", entropy_weight)
        if not isinstance(normalize_advantages, bool):
            checks.choice("model.normalize_advantages", normalize_advantages, ("running",))
        self.normalize_advantages = normalize_advantages
        self._advantage_sums = (0.0, 0.0)  # Of recent rollouts' variances, and of their weights.
        self.hidden_sizes = checks.counts("model.hidden_sizes", hidden_sizes)
        value_sizes = hidden_sizes if value_sizes is None else value_sizes
        self.value_sizes = checks.counts("model.value_sizes", value_sizes)
        self.activation = ACTIVATIONS[checks.choice("model.activation", activation, ACTIVATIONS)]
        self.log_std = checks.number("model.log_std", log_std, low=-20, high=20)
        options = ({"eps": 1e-5} if optimizer == "adam" else {}) | (optimizer_kwargs or {})
        self.optimizer_spec = OptimizerSpec(optimizer, lr, max_grad_norm, options)
        if self.warm_start is not None and kl_limit is not None:
            self.optimizer_spec.lr_share = _WARM_LR_SHARE
        self.critic_keys = checks.names("model.critic_keys", critic_keys)
        self.explained_variance = 0.0

    def build(self, spaces: Spaces) -> None:
        self.distribution = distribution_for(spaces.action, self.log_std)
        self.encoder = self.make_encoder(for_acting=True)
        encoders = [self.encoder]
        if self.critic_keys:
            self.critic_encoder = self.make_encoder()
            encoders.append(self.critic_encoder)
        features, outputs = self.encoder.features, self.distribution.size
        self.actor = MLP(features, self.hidden_sizes, outputs, self.activation)
        self.critic = MLP(encoders[-1].features, self.value_sizes, 1, self.activation)
        for encoder in () if self.encoder.is_custom else encoders:
            initialize_orthogonally(encoder, last_gain=math.sqrt(2))
        initialize_orthogonally(self.actor, last_gain=0.01)
        initialize_orthogonally(self.critic, last_gain=1.0)
        if self.limits:
            sizes = encoders[-1].features, self.value_sizes, len(self.limits)
            self.cost_critic = MLP(*sizes, self.activation)
            initialize_orthogonally(self.cost_critic, last_gain=1.0)

    def greedy(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        return self.distribution.mode(self.actor(self.encoder.for_layers(obs)), action_mask)

    def value(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        encoder = self.critic_encoder if self.critic_keys else self.encoder
        return self.critic.forward(encoder.for_layers(obs)).squeeze(1)

    def cost_values(self, obs: Tree) -> Tensor:
        """Return [N, limits]."""
        encoder = self.critic_encoder if self.critic_keys else self.encoder
        return self.cost_critic.forward(encoder.for_layers(obs))

    def action_scores(self, obs: Tree, action_mask: Tensor | None) -> Tensor | None:
        return self.distribution.chances(self.actor(self.encoder.for_layers(obs)), action_mask)

    def action_chances(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        return cast(Tensor, self.action_scores(obs, action_mask))

    def sampled_actions(
        self, rng: np.random.Generator, obs: Tree, action_mask: np.ndarray | None
    ) -> np.ndarray:
        features = self.encoder.forward_arrays(obs) if self.encoder.has_arrays else None
        outputs = None if features is None else self.actor.forward_arrays(features)
        if outputs is None:
            outputs = self.distribution.on_host(
                self.actor(self.encoder.for_layers(self.tensors(obs)))
            )
        return self.distribution.sample(rng, outputs, action_mask)

    def draw(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        return self.distribution.draw(self.actor(self.encoder.for_layers(obs)), action_mask)

    def act(
        self, obs: Tree, action_mask: np.ndarray | None, episode_start: Sequence[bool]
    ) -> Actions:
        return Actions(self.sampled_actions(self.rng, obs, action_mask))

    @property
    def acts_in_tensors(self) -> bool:
        return self.memory is None and type(self).act is PPO.act

    def acting_noise(self, rows: int) -> np.ndarray:
        shape = (rows, self.distribution.size)
        if isinstance(self.distribution, Gaussians):
            return self.rng.standard_normal(shape, np.float32)
        return self.rng.gumbel(size=shape)

    def act_in_tensors(self, obs: Tree, noise: Tensor) -> Tensor:
        if isinstance(self.distribution, Gaussians):
            noise = noise * self.distribution.log_std.exp()
        return self.distribution.mode(self.actor(self.encoder.for_layers(obs)) + noise, None)

    def assess(self, rollout: Steps, num_envs: int) -> dict[str, np.ndarray]:
        inputs = (rollout.obs, rollout.action_mask, rollout.action)
        log_probability, _, value = self.in_pieces(self._judge, *inputs)
        advantage = self.advantages(rollout, value, self.value, self.gae_lambda)
        steps = slice(None) if rollout.valid is None else rollout.valid
        self.explained_variance = explained_variance(value[steps], (value + advantage)[steps])
        fields = {"log_probability": log_probability, "value": value, "advantage": advantage}
        if self.multipliers is not None:
            fields["cost_target"], of_costs = self._assess_costs(rollout, self.multipliers)
            penalized = self.multipliers.penalized(*self.tensors((advantage, of_costs)))
            fields["penalized_advantage"] = advantage = penalized.numpy(force=True)
        if self.normalize_advantages == "running":
            fields["scaled_advantage"] = self._scaled(advantage, advantage[steps])
        return {name: x.astype(np.float32) for name, x in fields.items()}

    def _assess_costs(self, rollout: Steps, multipliers: Multipliers) -> tuple[np.ndarray, ...]:
        """Return the cost critic's targets and the costs' advantages, each [M, limits]."""
        arrays = rollout.extras[COSTS], self.gamma * ~rollout.terminated
        costs = multipliers.as_learned(*map(torch.from_numpy, arrays)).numpy()
        values = self.in_pieces(self.cost_values, rollout.obs)

        def advantage_of(k: int) -> np.ndarray:
            steps = replace(rollout, reward=costs[:, k])
            return self.advantages(
                steps, values[:, k], lambda obs, _: self.cost_values(obs)[:, k], self.gae_lambda
            )

        advantages = np.column_stack([advantage_of(k) for k in range(len(self.limits))])
        return values + advantages, advantages

    def _scaled(self, advantage: np.ndarray, counted: np.ndarray) -> np.ndarray:
        """A rollout that missed a rare outcome takes a short step, and none takes a long one."""
        ranks = Ranks(self.trainer)
        variance = ranks.sum(torch.tensor(float(counted.var()))).item() / ranks.size
        total, weight = (_ADVANTAGE_MEMORY * x for x in self._advantage_sums)
        self._advantage_sums = total, weight = total + variance, weight + 1
        size = math.sqrt(max(variance, total / weight))
        return np.asarray((advantage - counted.mean()) / (size + 1e-8))

    def prepare(self, batch: Batch, sampler: str) -> dict[str, Tensor]:
        return {
            name: torch.full((self.updates_in(batch),), schedule.at(self.clock), device=self.device)
            for name, schedule in (("clip", self.clip_range), ("bonus", self.entropy_weight))
        }

    def losses(self) -> dict[str, LossSpec]:
        return {"ppo": LossSpec(self.ppo_loss, self.parameters(), self.optimizer_spec)}

    def ppo_loss(self, batch: Batch) -> Loss:
        old, weight = batch.extras, batch.weight
        log_probability, entropy, value = self._judge(batch.obs, batch.action_mask, batch.action)
        log_ratio = log_probability - old["log_probability"]
        ratio, advantage = log_ratio.exp(), old["advantage"]
        target = old["value"] + advantage
        advantage = old.get("penalized_advantage", advantage)
        if self.normalize_advantages is True:
            advantage = standardized(advantage, weight)
        advantage = old.get("scaled_advantage", advantage)
        surrogate = clipped_surrogate(ratio, advantage, old["clip"])
        error = value_error(
            value, target=target, old=old["value"], clip_range=self.value_clip_range
        )
        loss = surrogate + self.value_weight * error - old["bonus"] * entropy
        if self.limits:
            cost_errors = self.cost_values(batch.obs) - old["cost_target"]
            loss = loss + self.value_weight * cost_errors.square().sum(dim=1)
        with torch.no_grad():
            rows = {
                "policy_loss": surrogate,
                "value_loss": error,
                "entropy": entropy,
                "approx_kl": ratio - 1 - log_ratio,
                "clip_fraction": ((ratio - 1).abs() > old["clip"]).float(),
            }
            means = weighted_mean(torch.stack(list(rows.values())), weight)
        return Loss(
            weighted_mean(loss, weight), metrics=dict(zip(rows, means.unbind(), strict=True))
        )

    def after_item(self, means: dict[str, float], updates: int) -> None:
        if self.kl_limit is not None and not self.clock.updates_owed:
            ranks, spec = Ranks(self.trainer), self.optimizer_spec
            kl = ranks.sum(torch.tensor(means["train/approx_kl"])).item() / ranks.size
            change = np.clip(self.kl_limit / max(kl, 1e-9), 0.5, 2) ** _STEERING
            spec.lr_share = float(np.clip(spec.lr_share * change, _LEAST_LR_SHARE, 1))

    def metrics(self) -> dict[str, float]:
        clip_range = self.clip_range.at(self.clock)
        own = {"clip_range": clip_range, "explained_variance": self.explained_variance}
        return super().metrics() | own

    def _judge(self, obs: Tree, mask: Tensor | None, action: Tensor) -> tuple[Tensor, ...]:
        """Return the action's log-probability, the entropy and the value, each [B]."""
        features = self.encoder.for_layers(obs)
        seen = self.critic_encoder.for_layers(obs) if self.critic_keys else features
        outputs, value = self.actor.forward(features), self.critic.forward(seen)
        return *self.distribution.forward(outputs, mask, action), value.squeeze(1)
