"""Q-learning for several simultaneous discrete actions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from gymnasium.spaces import Discrete, MultiBinary, MultiDiscrete
from torch import Tensor

from lightning_rl.algorithms.remembering import RememberingInReplay
from lightning_rl.algorithms.value_learning import ValueLearner
from lightning_rl.buffers.reading.sequences import OBSERVED
from lightning_rl.core.actions import discrete_counts
from lightning_rl.core.errors import UsageError
from lightning_rl.core.nested import Tree
from lightning_rl.core.records import Actions, Batch
from lightning_rl.core.spaces import Spaces
from lightning_rl.functional.branches import (
    branch_value,
    branching_loss,
    by_branch,
    explore_branches,
    joint_value,
)
from lightning_rl.functional.q_learning import td_loss
from lightning_rl.networks.q_network import BranchingQNetwork
from lightning_rl.networks.target import Target, predict
from lightning_rl.networks.vision.vae import ScreenVAE
from lightning_rl.settings import checks
from lightning_rl.training.update.losses import Loss, LossSpec
from lightning_rl.training.update.optimizers import OptimizerSpec


class BranchingDQN(RememberingInReplay, ValueLearner):
    """One output for each action of each branch, where DQN needs one for each combination.

    A state's value is the mean of its branches' maxima, and all chosen outputs share one target,
    as in aleju/mario-ai and in Tavakoli et al. (2018).

    Paper: <https://arxiv.org/abs/1711.08946>

    Args:
        redraw_all: The share of exploring steps that redraw every branch. The rest redraw one.
        value_clip: If set, the next state's value is cut to this size in targets.
        mask_loss: Only the chosen outputs learn. If false, the others are pulled towards 0.
        joint_loss: The mean of the chosen outputs learns the target, in place of each one. A
            branch is then not charged for what the others explored. By default as `mask_loss`.
        advantage_learning: Each target is lowered by this share of the action's gap to the best
            (Bellemare et al., 2016). The best action keeps its value, and leads by more.
        activity_penalty: The weight of an L1 penalty on the encoder's features.
        vae: Train a variational autoencoder on the replayed screens too.
        vae_sizes: The width of its hidden layers, and of its code.
        vae_updates: How many of each round's first updates it takes part in.

    Examples:
        >>> model = rl.BranchingDQN(advantage_learning=0.5)
    """

    action_spaces = (MultiDiscrete, MultiBinary, Discrete)
    default_num_envs = 4
    adjustable = (
        *ValueLearner.adjustable,
        *("redraw_all", "value_clip", "mask_loss", "activity_penalty", "vae_updates"),
        *("joint_loss", "advantage_learning"),
    )

    online: BranchingQNetwork

    def __init__(
        self,
        *,
        redraw_all: float = 0.5,
        value_clip: float | None = None,
        mask_loss: bool = True,
        joint_loss: bool | None = None,
        advantage_learning: float = 0.0,
        activity_penalty: float = 0.0,
        vae: bool = False,
        vae_sizes: Sequence[int] = (1024, 512),
        vae_updates: int = 25,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.redraw_all = checks.number("model.redraw_all", redraw_all, low=0, high=1)
        self.value_clip = checks.limit("model.value_clip", value_clip)
        self.has_setting_in_reward_units = value_clip is not None
        self.mask_loss = checks.flag("model.mask_loss", mask_loss)
        self.joint_loss = checks.flag(
            "model.joint_loss", mask_loss if joint_loss is None else joint_loss
        )
        if joint_loss and not mask_loss:
            raise UsageError("model.joint_loss=true needs model.mask_loss=true.")
        self.advantage_learning = checks.number(
            "model.advantage_learning", advantage_learning, low=0, high=0.99
        )
        self.true_share_of_gap = 1 - self.advantage_learning
        self.activity_penalty = checks.number("model.activity_penalty", activity_penalty, low=0)
        self.has_vae = checks.flag("model.vae", vae)
        self.vae_sizes = checks.counts("model.vae_sizes", vae_sizes, length=2)
        self.vae_updates = checks.count("model.vae_updates", vae_updates)

    def build(self, spaces: Spaces) -> None:
        self.counts = discrete_counts(spaces.action)
        self._action_shape = (-1, len(self.counts)) if spaces.action.shape else (-1,)
        self.online = BranchingQNetwork(
            self.make_encoder(),
            self.hidden_sizes,
            self.counts,
            dueling=self.dueling,
            layer_norm=self.normalize_layers,
        )
        self.target = Target(self.online)
        if self.has_vae:
            self.vae = ScreenVAE(spaces.observation, self.channel_order, *self.vae_sizes)

    def greedy(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        q = by_branch(self.online(obs), self.counts, action_mask, -torch.inf)
        return q.argmax(dim=2).reshape(self._action_shape)

    def value(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        q = self.online(obs)
        return branch_value(picker=q, scorer=q, counts=self.counts, mask=action_mask)

    def action_scores(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        q: Tensor = self.online(obs)
        return q

    def act(
        self, obs: Tree, action_mask: np.ndarray | None, episode_start: Sequence[bool]
    ) -> Actions:
        actions = explore_branches(
            self.rng,
            self.greedy_actions(obs, action_mask).reshape(len(episode_start), -1),
            epsilon=self.epsilon.at(self.clock),
            redraw_all=self.redraw_all,
            counts=self.counts,
            mask=action_mask,
        )
        return Actions(actions.reshape(self._action_shape))

    def prepare(self, batch: Batch, sampler: str) -> dict[str, Tensor]:
        extras = super().prepare(batch, sampler)
        if self.has_vae:
            shape = (len(batch.weight), self.vae_sizes[1])
            extras["vae_noise"] = self.tensors(self.rng.standard_normal(shape, np.float32))
        return extras

    def losses(self) -> dict[str, LossSpec]:
        losses = {"q": LossSpec(self.q_loss, self.online.parameters(), self.optimizer_spec)}
        if self.has_vae:
            vae = (self.vae_loss, self.vae.parameters(), OptimizerSpec("adam", 1e-3))
            losses["vae"] = LossSpec(*vae, first_updates=self.vae_updates)
        return losses

    def q_loss(self, batch: Batch) -> Loss:
        next_target = self._next_target(batch)
        next_value = branch_value(
            picker=predict(self.online, batch.next_obs) if self.double_q else next_target,
            scorer=next_target,
            counts=self.counts,
            mask=batch.next_action_mask,
        )
        if self.value_clip is not None:
            next_value = next_value.clamp(-self.value_clip, self.value_clip)
        encoder = self.online.encoder
        features = encoder(batch.obs) if self.activity_penalty else encoder.for_layers(batch.obs)
        q = self.online.from_features(features)
        action = batch.action.reshape(-1, len(self.counts))
        target = batch.reward + batch.discount * next_value
        if self.advantage_learning:
            target = target - self.advantage_learning * self._gap(batch, action)
        if self.joint_loss:
            chosen = joint_value(q, action, self.counts)
            loss, error = td_loss(chosen, target.detach(), weight=batch.weight, kind=self.loss)
        else:
            loss, error, chosen = branching_loss(
                q,
                target,
                action=action,
                counts=self.counts,
                weight=batch.weight,
                kind=self.loss,
                masked=self.mask_loss,
            )
        if self.activity_penalty:
            loss = loss + self.activity_penalty * features.float().abs().sum()
        return Loss(loss, errors=error, metrics={"q": chosen})

    def _gap(self, batch: Batch, action: Tensor) -> Tensor:
        """Return by how much [B] the target network prefers its best action to `action`."""
        q = self.target(batch.obs)
        best = branch_value(picker=q, scorer=q, counts=self.counts, mask=batch.action_mask)
        return best - joint_value(q, action, self.counts)

    def vae_loss(self, batch: Batch) -> Loss:
        """The summed cross-entropy of the pixels, plus the code's KL divergence from N(0, I)."""
        screen = self.vae.screen_of(batch.extras.get(OBSERVED, batch.obs))
        logits, mean, log_variance = self.vae(screen, batch.extras["vae_noise"])
        pixels = F.binary_cross_entropy_with_logits(logits, screen, reduction="none")
        divergence = 0.5 * (mean.square() + log_variance.exp() - 1 - log_variance)
        return Loss((batch.weight * (pixels.sum((1, 2, 3)) + divergence.sum(1))).mean())

    def pictures(self, obs: Tree) -> dict[str, Tensor]:
        if not self.has_vae:
            return {}
        screen = self.vae.screen_of(obs)
        return {"vae": torch.cat([screen, self.vae(screen)[0].sigmoid()], dim=3)[0, 0]}
