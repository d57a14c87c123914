"""Implicit Q-learning."""

from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_rl.algorithms.behavior_cloning import BehaviorCloning
from lightning_rl.algorithms.parts.limited import Limited
from lightning_rl.core.actions import continuous_count
from lightning_rl.core.nested import Tree
from lightning_rl.core.records import Batch
from lightning_rl.core.spaces import Spaces
from lightning_rl.functional.policy_gradient import standardized
from lightning_rl.networks.critics import TwinCritics
from lightning_rl.networks.q_network import QNetwork
from lightning_rl.networks.scaling.multipliers import COSTS
from lightning_rl.networks.target import predict
from lightning_rl.settings import checks
from lightning_rl.training.update.losses import Loss, LossSpec

_LARGEST_WEIGHT = 100.0


class IQL(Limited, BehaviorCloning):
    """Clones the logged actions that did better than usual (Kostrikov et al., 2022).

    V is an upper expectile of Q over the logged actions, so no unseen action is ever valued.
    With continuous actions, `value` lies between the logged controller's and the best that the logs
    allow.

    With `limits`, Q and V have an output for each cost too, and "better" is by the reward less the
    priced costs.

    Paper: <https://arxiv.org/abs/2110.06169>

    Args:
        expectile: From 0.5, where V is the logged controller's, towards 1, where it is the best's.
        beta: A logged action is cloned with the weight exp(beta * (Q - V)).
        normalize_advantages: Divide Q - V by its deviation first, so that neither the rewards'
            units nor their offset matter.
        follow_policy: With discrete actions, targets and `value` are those of the policy's own
            action, which is a logged one. V would charge it for the logged controller's mistakes.

    Examples:
        >>> model = rl.IQL(expectile=0.9, normalize_rewards=True)
    """

    learns_online = True
    adjustable = (*BehaviorCloning.adjustable, "expectile", "beta", "normalize_advantages")

    def __init__(
        self,
        *,
        expectile: float = 0.7,
        beta: float = 3.0,
        normalize_advantages: bool = True,
        follow_policy: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.expectile = checks.number("model.expectile", expectile, low=0.5, high=0.999)
        self.beta = checks.number("model.beta", beta, low=0)
        self.normalize_advantages = checks.flag("model.normalize_advantages", normalize_advantages)
        self._follows = checks.flag("model.follow_policy", follow_policy)

    def build_followed(self, spaces: Spaces) -> TwinCritics:
        inputs = sum(self.counts) + continuous_count(spaces.action)
        self._follows_policy = self._follows and not continuous_count(spaces.action)
        outputs, sizes = 1 + len(self.limits), self.hidden_sizes
        self.critics = TwinCritics(self.make_encoder(), inputs, sizes, outputs)
        if self.limits:
            self.state_value = QNetwork(self.make_encoder(), sizes, outputs, dueling=False)
        return self.critics

    def value(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        return self._values(obs, action_mask)[:, 0]

    def losses(self) -> dict[str, LossSpec]:
        return {"iql": LossSpec(self.iql_loss, self.parameters(), self.optimizer_spec)}

    def iql_loss(self, batch: Batch) -> Loss:
        """The three losses are added up: none has a gradient for another's weights."""
        action = self._as_inputs(batch.action)
        usual = self.state_value.forward(batch.obs)
        gaps = self._target_q(batch.obs, action) - usual
        advantage, payoffs = gaps[:, 0], batch.reward[:, None]
        if self.multipliers is not None:
            advantage = self.multipliers.penalized(advantage, gaps[:, 1:])
            payoffs = torch.cat([payoffs, batch.extras[COSTS]], dim=1)
        value_loss = (self.expectile - (advantage < 0).float()).abs() * gaps.square().sum(dim=1)

        q = self.critics.forward(batch.obs, action)
        later = self._values(batch.next_obs, batch.next_action_mask)
        errors = payoffs + batch.discount[:, None] * later - q
        critic_loss = errors.square().sum(dim=2).mean(dim=0)

        advantage = advantage.detach()
        if self.normalize_advantages:
            advantage = standardized(advantage, batch.weight)
        weight = (self.beta * advantage).exp().clamp(max=_LARGEST_WEIGHT)
        actor_loss = -weight * self.log_likelihood(batch)

        parts = {"value_loss": value_loss, "critic_loss": critic_loss, "actor_loss": actor_loss}
        loss = (batch.weight * (value_loss + critic_loss + actor_loss)).mean()
        return Loss(loss, errors[..., 0].abs().mean(dim=0), parts | {"q": q[..., 0]})

    def after_update(self) -> None:
        self.target.follow(self.critics, self.target_tau)

    def _values(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        """Return [B, 1 + limits]: of the reward, and of each cost."""
        if not self._follows_policy:
            return cast(Tensor, predict(self.state_value, obs))
        action = self.distribution.mode(predict(self.actor, obs), action_mask)
        return self._target_q(obs, self._as_inputs(action))

    def _target_q(self, obs: Tree, action: Tensor) -> Tensor:
        """The reward's is the lower critic's. A cost's is the mean, as the lower would flatter."""
        q: Tensor = self.target(obs, action)
        return torch.cat([q[..., :1].amin(dim=0), q[..., 1:].mean(dim=0)], dim=1)

    def _as_inputs(self, action: Tensor) -> Tensor:
        """Return [B, inputs]: each discrete part as a one-hot vector, then the continuous ones."""
        action = action.reshape(len(action), -1)
        discrete = [F.one_hot(action[:, k].long(), count) for k, count in enumerate(self.counts)]
        return torch.cat([*discrete, action[:, len(discrete) :]], dim=1).float()
