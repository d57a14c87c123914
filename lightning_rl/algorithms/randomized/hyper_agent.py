"""HyperAgent: deep exploration with one network, whose last layer is linear in a random index."""

from collections.abc import Sequence
from typing import Any, ClassVar, cast

import numpy as np
import torch
import torch.nn.functional as F
from gymnasium.spaces import Discrete
from torch import Tensor, nn

from lightning_rl.algorithms.parts.q_learner import QLearner
from lightning_rl.algorithms.remembering import RememberingInReplay
from lightning_rl.core.actions import discrete_counts
from lightning_rl.core.nested import Tree
from lightning_rl.core.records import Actions, Batch
from lightning_rl.core.spaces import Spaces
from lightning_rl.functional.exploration import any_best, kept_per_episode
from lightning_rl.functional.q_learning import td_target
from lightning_rl.networks.prior import WithPrior
from lightning_rl.networks.q_network import QNetwork
from lightning_rl.networks.target import predict
from lightning_rl.schedules import Schedule, ScheduleLike
from lightning_rl.settings import checks
from lightning_rl.training.update.losses import Loss, LossSpec
from lightning_rl.training.update.optimizers import OptimizerSpec


class HyperAgent(RememberingInReplay, QLearner):
    """Acts greedily on Q(s, a, x) = mean(s, a) + spread(s, a) . x, for a random unit vector x.

    It follows Li et al. (2024). The index x is drawn again when an episode ends, and with chance
    1 - gamma at each step. Evaluation is greedy on the mean.

    Paper: <https://arxiv.org/abs/2402.10228>

    Args:
        n_step: Rewards summed before a target bootstraps.
        lr: The learning rate: a number or a schedule.
        hidden_sizes: The layers after the encoder, of the network and of its prior.
        index_size: The length M of the index.
        indices: How many indices each sampled transition is learned under.
        prior_scale: The weight of the frozen random prior.
        noise_std: The size of the noise that each reward gets, for tasks that have chance in them.
        target_sync_steps: Environment steps between copies to the target network.
        max_grad_norm: Gradients are scaled down to this norm; None leaves them alone.
        optimizer_kwargs: Further arguments of Adam. Its `eps` is 1.5e-4 unless it is set here.

    Examples:
        >>> model = rl.HyperAgent(prior_scale=10, noise_std=0, target_sync_steps=4)
    """

    action_spaces = (Discrete,)
    rank_attributes: ClassVar = {"index": "index"}
    value_metrics = (*QLearner.value_metrics, "uncertainty")
    default_num_envs = 4
    keeps_good_units = True
    adjustable = (
        *QLearner.adjustable,
        *("lr", "indices", "noise_std", "target_sync_steps", "max_grad_norm", "optimizer_kwargs"),
    )

    def __init__(
        self,
        *,
        n_step: int = 5,
        lr: ScheduleLike = Schedule(1e-3, 1e-4, steps=100_000),
        hidden_sizes: Sequence[int] = (128, 128),
        index_size: int = 4,
        indices: int = 8,
        prior_scale: float = 3.0,
        noise_std: float = 0.1,
        target_sync_steps: int = 250,
        max_grad_norm: float | None = None,
        optimizer_kwargs: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(n_step=n_step, **kwargs)
        self.hidden_sizes = checks.counts("model.hidden_sizes", hidden_sizes)
        self.index_size = checks.count("model.index_size", index_size)
        self.indices = checks.count("model.indices", indices)
        self.prior_scale = checks.number("model.prior_scale", prior_scale, low=0)
        self.noise_std = checks.number("model.noise_std", noise_std, low=0)
        self.target_sync_steps = checks.count("model.target_sync_steps", target_sync_steps)
        options = {"eps": 1.5e-4} | (optimizer_kwargs or {})
        self.optimizer_spec = OptimizerSpec("adam", lr, max_grad_norm, options)
        self.index = np.zeros((0, self.index_size), np.float32)  # Each environment's.

    def build(self, spaces: Spaces) -> None:
        """Q is linear in the index, so the networks give its coefficients [B, actions, 1 + M]."""
        (self.actions,) = discrete_counts(spaces.action)
        shape = (self.actions, 1 + self.index_size)
        self.q = WithPrior(self.make_encoder, self.hidden_sizes, shape, self.prior_scale)
        _initialize(self.q.online, self.actions, is_prior=False)
        _initialize(cast(QNetwork, self.q.prior.network), self.actions, is_prior=True)
        self.q.sync_target()

    def mean_and_uncertainty(self, obs: Tree) -> tuple[Tensor, Tensor]:
        """Return Q's mean [N, actions] over the index, and its deviation."""
        coefficients = self.q.forward(obs)
        return coefficients[..., 0], self._deviation(coefficients)

    def action_scores(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        return self.q.forward(obs)[..., 0]

    def target_scores(self, obs: Tree) -> Tensor:
        return self.q.as_target(obs)[..., 0]

    def act(
        self, obs: Tree, action_mask: np.ndarray | None, episode_start: Sequence[bool]
    ) -> Actions:
        envs = len(episode_start)
        is_due: Any = np.asarray(episode_start) | (self.rng.random(envs) >= self.gamma)
        self.index = kept_per_episode(self.index, is_due, self._draw)
        coefficients = self.q.for_arrays(obs, self.tensors)
        q = coefficients[..., 0] + (coefficients[..., 1:] * self.index[:, None]).sum(axis=2)
        is_warming_up = not self.clock.updates and self.warm_start is None
        actions = any_best(self.rng, np.zeros_like(q) if is_warming_up else q, action_mask)
        return Actions(actions, self.logged_extras(envs))

    def logged_extras(self, rows: int) -> dict[str, np.ndarray]:
        return {"noise": self._draw(rows)}

    def after_collect(self) -> None:
        if self.clock.crossed(self.target_sync_steps):
            self.q.sync_target()

    def prepare(self, batch: Batch, sampler: str) -> dict[str, Tensor]:
        """Each row gets one index for its target, and `indices` others for its prediction."""
        drawn = self.tensors(self._draw(len(batch.weight), 1 + self.indices))
        weights = F.pad(drawn, (1, 0), value=1.0)  # Of the coefficients: 1, and then the index.
        next_prior = self.q.scaled_prior(batch.next_obs)
        return {
            "next_index": weights[:, :1],
            "index": weights[:, 1:],
            "prior": self.q.scaled_prior(batch.obs),
            "next_prior": next_prior,
            "next_target": self.q.as_target(batch.next_obs, next_prior),
        }

    def losses(self) -> dict[str, LossSpec]:
        return {"q": LossSpec(self.q_loss, self.q.parameters(), self.optimizer_spec)}

    def q_loss(self, batch: Batch) -> Loss:
        extras = batch.extras
        next_prior = extras["next_prior"]
        next_online = predict(self.q.online, batch.next_obs).view_as(next_prior) + next_prior
        target = td_target(
            reward=batch.reward,
            discount=batch.discount,
            picker=(next_online * extras["next_index"]).sum(dim=2),
            scorer=(extras["next_target"] * extras["next_index"]).sum(dim=2),
            mask=batch.next_action_mask,
        )
        # The noisy target is linear in the index too.
        wanted = torch.cat([target[:, None], self.noise_std * extras["noise"]], dim=1)
        action = batch.action[:, None, None].expand(-1, 1, 1 + self.index_size)
        chosen = self.q(batch.obs, extras["prior"]).gather(1, action).squeeze(1)
        errors = ((wanted - chosen)[:, None] * extras["index"]).sum(dim=2)
        loss = (batch.weight * errors.square().mean(dim=1)).mean()
        chosen = chosen.detach()
        metrics = {"q": chosen[:, 0], "uncertainty": self._deviation(chosen)}
        return Loss(loss, errors=target - chosen[:, 0], metrics=metrics)

    def _deviation(self, coefficients: Tensor) -> Tensor:
        return coefficients[..., 1:].square().mean(dim=-1).sqrt()

    def _draw(self, *shape: int) -> np.ndarray:
        """Return vectors [*shape, M] that are uniform on the unit sphere."""
        normal = self.rng.standard_normal((*shape, self.index_size), np.float32)
        lengths = np.sqrt(np.einsum("...i,...i", normal, normal))[..., None]
        unit: np.ndarray = normal / np.maximum(lengths, 1e-12)
        return unit


@torch.no_grad()
def _initialize(network: QNetwork, actions: int, *, is_prior: bool) -> None:
    """The paper's first weights. Its last layer has no bias, so ours stays at 0."""
    *hidden, last = network.head.layers
    for layer in hidden:
        nn.init.xavier_normal_(layer.weight)
        layer.bias.zero_()
    last.bias.zero_().requires_grad_(False)
    weight = last.weight.unflatten(0, (actions, -1))  # [actions, 1 + M, features]
    mean, spread = torch.randn_like(weight).split([1, weight.shape[1] - 1], dim=1)
    xavier = (2 / (mean.numel() + spread.shape[1])) ** 0.5
    spread = F.normalize(spread, dim=1) if is_prior else xavier * spread
    weight.copy_(torch.cat([mean / mean.norm(), spread], dim=1))
