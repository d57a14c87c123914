"""Soft actor-critic."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Tuple
from torch import Tensor, nn

from lightning_rl.algorithms.parts.limited import Limited
from lightning_rl.algorithms.parts.twin_critic import TwinCritic
from lightning_rl.algorithms.remembering import RememberingInReplay
from lightning_rl.core.actions import continuous_count, discrete_counts
from lightning_rl.core.errors import UsageError
from lightning_rl.core.nested import Tree
from lightning_rl.core.records import Batch
from lightning_rl.core.spaces import Spaces
from lightning_rl.functional.distributional import quantile_loss
from lightning_rl.functional.distributions import (
    Categoricals,
    joint_index,
    joint_log_chances,
    squashed_action,
    squashed_sample,
)
from lightning_rl.networks.critics import TwinCritics
from lightning_rl.networks.q_network import QNetwork
from lightning_rl.networks.scaling.multipliers import COSTS
from lightning_rl.networks.target import Target, predict, predict_with_gradients
from lightning_rl.settings import checks
from lightning_rl.training.update.losses import Loss, LossSpec

_MOST_COMBINATIONS = 1024


class SAC(Limited, RememberingInReplay, TwinCritic):
    """SAC with a learned temperature (Haarnoja et al., 2018).

    Each critic has a second output that leaves the entropy out, so `value` is of rewards alone.
    With discrete actions too, a critic has those outputs for each combination of them, and the
    losses sum over all (Delalleau et al., 2019). They have a temperature of their own.

    Papers: [SAC](https://arxiv.org/abs/1812.05905) and [TQC](https://arxiv.org/abs/2005.04269).

    Args:
        hidden_sizes: The layers after the encoder, of the actor and of each critic.
        temperature: The weight of the entropy, at the start.
        learn_temperature: Adjust it so that the policy's entropy nears `target_entropy`.
        target_entropy: By default, minus the number of action dimensions. Bounds count as ±1.
        choice_entropy: The entropy that discrete actions aim at, as a share of the most possible.
        quantiles: If set, each critic learns this many quantiles of the return, which is TQC
            (Kuznetsov et al., 2020).
        dropped_quantiles: How many of each critic's highest are left out of a target. That counters
            overestimation, where SAC takes the lower critic.
        act_on_mean: An actor of continuous actions alone follows the critics' mean, since the lower
            critic shuns what is little tried. With `quantiles`, each critic also learns the
            expected return, which any actor follows, as they miss what is rarer than their spacing.
            Dropping some lowers its target no further than to the lower critic.
        critic_head_start: After a `warm_start`, the steps for which only the critics learn. New
            replay holds few states, and an actor that follows them at once loses what it knew.

    Examples:
        >>> model = rl.SAC(hidden_sizes=[256, 256], lr=3e-4)
    """

    action_spaces = (Box, Dict, Tuple)
    adjustable = (
        *TwinCritic.adjustable,
        *("target_entropy", "choice_entropy", "dropped_quantiles", "critic_head_start"),
    )

    def __init__(
        self,
        *,
        hidden_sizes: Sequence[int] = (128, 128),
        temperature: float = 0.1,
        learn_temperature: bool = True,
        target_entropy: float | None = None,
        choice_entropy: float = 0.2,
        quantiles: int | None = None,
        dropped_quantiles: int = 2,
        act_on_mean: bool = True,
        critic_head_start: int = 5000,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.hidden_sizes = checks.counts("model.hidden_sizes", hidden_sizes)
        first = math.log(checks.number("model.temperature", temperature, low=0, above=True))
        is_learned = checks.flag("model.learn_temperature", learn_temperature)
        self.log_temperature = nn.Parameter(torch.tensor(first), requires_grad=is_learned)
        if target_entropy is not None:
            checks.number("model.target_entropy", target_entropy)
        self.target_entropy = target_entropy
        self.choice_entropy = checks.number("model.choice_entropy", choice_entropy, low=0, high=1)
        self.quantiles = checks.optional_count("model.quantiles", quantiles)
        self.dropped_quantiles = checks.count("model.dropped_quantiles", dropped_quantiles, low=0)
        self.act_on_mean = checks.flag("model.act_on_mean", act_on_mean)
        self.critic_head_start = checks.count("model.critic_head_start", critic_head_start, low=0)
        self.has_own_mean = act_on_mean and bool(quantiles)
        if quantiles is not None and dropped_quantiles >= quantiles:
            raise UsageError(
                f"model.dropped_quantiles={dropped_quantiles} leaves none of model.quantiles="
                f"{quantiles}. Lower it."
            )

    def build(self, spaces: Spaces) -> None:
        self.actions, self.counts = continuous_count(spaces.action), discrete_counts(spaces.action)
        if (combinations := math.prod(self.counts)) > _MOST_COMBINATIONS:
            raise UsageError(
                f"SAC has an output for each joint discrete action, and {combinations:,} are more "
                f"than its limit of {_MOST_COMBINATIONS:,}. Use PPO."
            )
        values = 1 + (self.quantiles or 1) + self.has_own_mean
        sizes, outputs = self.hidden_sizes, 2 * self.actions + sum(self.counts)
        self.actor = QNetwork(self.make_encoder(for_acting=True), sizes, outputs, dueling=False)
        self.critics = TwinCritics(self.make_encoder(), self.actions, sizes, values * combinations)
        self.target = Target(self.critics)
        if self.limits:
            costs = len(self.limits) * combinations
            self.cost_critics = TwinCritics(self.make_encoder(), self.actions, sizes, costs)
            self.cost_target = Target(self.cost_critics)
        if self.counts:
            self.discrete = Categoricals(spaces.action)
            self.log_choice_temperature = copy.deepcopy(self.log_temperature)

    def greedy(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        outputs = self.actor.forward(obs)
        continuous = outputs[:, : self.actions].tanh()
        if not self.counts:
            return continuous
        discrete = self.discrete.mode(outputs[:, 2 * self.actions :], action_mask)
        return torch.cat([discrete.float(), continuous], dim=1)

    def value(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        return self._q(obs, self.greedy(obs, action_mask))[..., -1].mean(dim=0)

    def target_value(self, obs: Tree, action: Tensor) -> Tensor:
        return self._q(obs, action, of_target=True)[..., -1].mean(dim=0)

    def action_scores(self, obs: Tree, action_mask: Tensor | None) -> Tensor | None:
        return self.action_chances(obs, action_mask) if self.counts else None

    def action_chances(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        logits = self.actor.forward(obs)[:, 2 * self.actions :]
        return cast(Tensor, self.discrete.chances(logits, action_mask))

    def with_noise(
        self, rng: np.random.Generator, obs: Tree, action_mask: np.ndarray | None, noise: np.ndarray
    ) -> np.ndarray:
        outputs, end = self.actor.preferences(obs), 2 * self.actions
        if outputs is None:
            outputs = self.actor(self.tensors(obs)).numpy(force=True)
        continuous = squashed_action(outputs[:, :end], noise)
        return self._with_discrete(rng, outputs[:, end:], action_mask, continuous)

    def draw(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        outputs, end = self.actor.forward(obs), 2 * self.actions
        noise = torch.randn_like(outputs[:, : self.actions])
        continuous, _ = squashed_sample(outputs[:, :end], noise)
        if not self.counts:
            return continuous
        discrete = self.discrete.draw(outputs[:, end:], action_mask)
        return torch.cat([discrete.float(), continuous], dim=1)

    def random_actions(self, count: int, action_mask: np.ndarray | None) -> np.ndarray:
        continuous = super().random_actions(count, None)
        logits = np.zeros((count, sum(self.counts)))
        return self._with_discrete(self.rng, logits, action_mask, continuous)

    def prepare(self, batch: Batch, sampler: str) -> dict[str, Tensor]:
        extras = super().prepare(batch, sampler)
        if self.quantiles and self.counts:
            shape = (len(batch.action), math.prod(self.counts))
            extras["next_gumbel"] = self.tensors(self.rng.gumbel(size=shape).astype(np.float32))
        return extras

    def losses(self) -> dict[str, LossSpec]:
        acting = [*self.actor.parameters(), self.log_temperature]
        acting += [self.log_choice_temperature] if self.counts else []
        critic_loss = self.truncated_loss if self.quantiles else self.critic_loss
        losses = {"critic": LossSpec(critic_loss, self.critics.parameters(), self.optimizer_spec)}
        if self.limits:
            weights = self.cost_critics.parameters()
            losses["cost"] = LossSpec(self.cost_loss, weights, self.optimizer_spec)
        start = 0 if self.warm_start is None else self.critic_head_start
        losses["actor"] = LossSpec(self.actor_loss, acting, self.optimizer_spec, start_steps=start)
        return losses

    def critic_loss(self, batch: Batch) -> Loss:
        with torch.no_grad():
            outputs, noise = predict(self.actor, batch.next_obs), batch.extras["next_noise"]
            continuous, log_density, log_p = self._draw(outputs, noise, batch.next_action_mask)
            later = self._by_combination(self.target(batch.next_obs, continuous))
            soft, plain = later.unbind(dim=-1)
            soft = self._soft_value(soft, log_p) - self.log_temperature.exp() * log_density
            plain = plain.mean(dim=0) if log_p is None else (log_p.exp() * plain.mean(dim=0)).sum(1)
            later = torch.stack([soft, plain], dim=1)
            target = batch.reward[:, None] + batch.discount[:, None] * later
        q = self._q(batch.obs, self.smoothed_actions(batch, target[:, 1]))
        errors = target - q
        loss = (batch.weight * errors.square().sum(dim=(0, 2))).mean() / 2
        return Loss(loss, errors=errors[..., 0].abs().mean(dim=0), metrics={"q": q[..., 0]})

    def truncated_loss(self, batch: Batch) -> Loss:
        """A critic's outputs are its own mean if it has one, its quantiles, and the plain value."""
        atoms = slice(int(self.has_own_mean), -1)
        with torch.no_grad():
            outputs, noise = predict(self.actor, batch.next_obs), batch.extras["next_noise"]
            continuous, log_density, log_p = self._draw(outputs, noise, batch.next_action_mask)
            later = self._by_combination(self.target(batch.next_obs, continuous))
            cost = self.log_temperature.exp() * log_density
            if log_p is not None:  # Quantiles cannot be averaged, so one action is drawn.
                index = (log_p + batch.extras["next_gumbel"]).argmax(dim=1)
                later = _of_combination(later, index)
                cost = cost + self.log_choice_temperature.exp() * (log_p.exp() * log_p).sum(dim=1)
            pooled = torch.cat(later[..., atoms].unbind(), dim=1).sort(dim=1).values
            kept = pooled[:, : pooled.shape[1] - 2 * self.dropped_quantiles]
            target = batch.reward[:, None] + batch.discount[:, None] * (kept - cost[:, None])
            plain_target = batch.reward + batch.discount * later[..., -1].mean(dim=0)
        outputs = self._q(batch.obs, self.smoothed_actions(batch, plain_target))
        quantiles, plain = outputs[..., atoms], outputs[..., -1]
        losses = quantile_loss(quantiles, target) + (plain_target - plain).square() / 2
        q, wanted = quantiles.mean(dim=2), target.mean(dim=1)
        if self.has_own_mean:
            means, dropped = later[..., 0], pooled.mean(dim=1) - kept.mean(dim=1)
            soft = (means.mean(dim=0) - dropped).maximum(means.amin(dim=0)) - cost
            q, wanted = outputs[..., 0], batch.reward + batch.discount * soft
            losses = losses + quantiles.shape[2] * (wanted - q).square() / 2
        errors = (wanted - q).abs().mean(dim=0)
        return Loss((batch.weight * losses.sum(dim=0)).mean(), errors, {"q": q})

    def cost_loss(self, batch: Batch) -> Loss:
        """The critics are averaged, since the lower one would flatter the policy."""
        with torch.no_grad():
            outputs, noise = predict(self.actor, batch.next_obs), batch.extras["next_noise"]
            continuous, _, log_p = self._draw(outputs, noise, batch.next_action_mask)
            later = self._by_combination(self.cost_target(batch.next_obs, continuous)).mean(dim=0)
            later = later if log_p is None else (log_p.exp()[..., None] * later).sum(dim=1)
            target = batch.extras[COSTS] + batch.discount[:, None] * later
        errors = target - self._outputs(self.cost_critics.forward, batch.obs, batch.action)
        return Loss((batch.weight * errors.square().sum(dim=(0, 2))).mean() / 2)

    def actor_loss(self, batch: Batch) -> Loss:
        """The temperature's loss is added in: neither has a gradient for the other's weights."""
        outputs, mask = self.actor(batch.obs), batch.action_mask
        continuous, log_density, log_p = self._draw(outputs, batch.extras["noise"], mask)
        q = self._by_combination(predict_with_gradients(self.critics, batch.obs, continuous))
        # Joint discrete actions have outputs of their own, and the mean would chase untrained ones.
        if self.has_own_mean or (self.act_on_mean and not self.counts):
            q = q[..., 0].mean(dim=0, keepdim=True)
        else:
            q = q[..., :-1].mean(dim=(0, -1))[None] if self.quantiles else q[..., 0]
        if self.multipliers is not None:
            costs = predict_with_gradients(self.cost_critics, batch.obs, continuous)
            q = self.multipliers.penalized(q, self._by_combination(costs).mean(dim=0))
        temperature, entropy = self.log_temperature.detach().exp(), -log_density.detach()
        wanted = -self.actions if self.target_entropy is None else self.target_entropy
        losses = temperature * log_density - self._soft_value(q, log_p)
        losses = losses + self.log_temperature * (entropy - wanted)
        metrics = {"entropy": entropy, "temperature": temperature}
        if log_p is not None:
            metrics["choice_entropy"] = entropy = -(log_p.exp() * log_p).sum(dim=1).detach()
            metrics["choice_temperature"] = self.log_choice_temperature.detach().exp()
            surplus = entropy - self.choice_entropy * self._most_entropy(mask)
            losses = losses + self.log_choice_temperature * surplus
        return Loss((batch.weight * losses).mean(), metrics=metrics)

    def after_update(self) -> None:
        self.target.follow(self.critics, self.target_tau)
        if self.limits:
            self.cost_target.follow(self.cost_critics, self.target_tau)

    def _draw(
        self, outputs: Tensor, noise: Tensor, mask: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return continuous actions [B, A], their log-density [B], and any log-chances [B, J]."""
        if not self.counts:
            return *squashed_sample(outputs, noise), None
        normals, logits = outputs[:, : 2 * self.actions], outputs[:, 2 * self.actions :]
        return *squashed_sample(normals, noise), joint_log_chances(logits, self.counts, mask)

    def _by_combination(self, outputs: Tensor) -> Tensor:
        """Return the outputs as [2, B, values], or with discrete actions [2, B, J, values]."""
        return outputs.unflatten(2, (math.prod(self.counts), -1)) if self.counts else outputs

    def _q(self, obs: Tree, action: Tensor, *, of_target: bool = False) -> Tensor:
        """Return the critics' outputs [2, B, values] for `action`."""
        return self._outputs(self.target if of_target else self.critics.forward, obs, action)

    def _outputs(self, critics: Callable[..., Tensor], obs: Tree, action: Tensor) -> Tensor:
        if not (branches := len(self.counts)):
            return critics(obs, action)
        q = self._by_combination(critics(obs, action[:, branches:]))
        return _of_combination(q, joint_index(action[:, :branches], self.counts))

    def _soft_value(self, q: Tensor, log_p: Tensor | None) -> Tensor:
        """Return [B]: the lower critic's, averaged over discrete actions, with their entropy."""
        if log_p is None:
            return q.amin(dim=0)
        temperature = self.log_choice_temperature.detach().exp()
        return (log_p.exp() * (q.amin(dim=0) - temperature * log_p)).sum(dim=1)

    def _most_entropy(self, mask: Tensor | None) -> Any:
        if mask is None:
            return math.log(math.prod(self.counts))
        return sum(branch.sum(dim=1).log() for branch in mask.split(self.counts, dim=1))

    def _with_discrete(
        self, rng: np.random.Generator, logits: np.ndarray, mask: Any, continuous: np.ndarray
    ) -> np.ndarray:
        if not self.counts:
            return continuous
        return np.hstack([self.discrete.sample(rng, logits, mask), continuous], dtype=np.float32)


def _of_combination(q: Tensor, index: Tensor) -> Tensor:
    """Pick [2, B, values] from `q` [2, B, J, values]."""
    return q.gather(2, index[None, :, None, None].expand(2, -1, 1, q.shape[3])).squeeze(2)
