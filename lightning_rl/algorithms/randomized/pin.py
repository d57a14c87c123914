"""Parameterized Indexed Networks: deep exploration with two networks in place of an ensemble."""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Discrete
from torch import Tensor

from lightning_rl.algorithms.parts.epsilon_greedy import EpsilonGreedy
from lightning_rl.algorithms.parts.q_learner import QLearner
from lightning_rl.algorithms.remembering import RememberingInReplay
from lightning_rl.buffers.base import Buffer
from lightning_rl.buffers.replay import PrioritizedReplayBuffer
from lightning_rl.core.actions import discrete_counts
from lightning_rl.core.nested import Tree
from lightning_rl.core.records import Actions, Batch
from lightning_rl.core.seeds import spawn_seed
from lightning_rl.core.spaces import Spaces
from lightning_rl.functional.exploration import any_best, epsilon_greedy, kept_per_episode
from lightning_rl.functional.q_learning import best_action, td_loss, value_of
from lightning_rl.networks.prior import WithPrior
from lightning_rl.schedules import Schedule, ScheduleLike, as_schedule
from lightning_rl.settings import checks
from lightning_rl.system.transfers import fetch
from lightning_rl.training.context import data_of
from lightning_rl.training.update.losses import Loss, LossSpec
from lightning_rl.training.update.optimizers import OptimizerSpec

_LOSS_MEMORY = 0.99


class PIN(RememberingInReplay, EpsilonGreedy, QLearner):
    """An episode is greedy on M + z * S_u, for its own index z and head u (Tan et al., 2020).

    Paper: <https://arxiv.org/abs/1912.10577>

    Args:
        lr: The learning rate of both networks: a number or a schedule.
        epsilon: The chance of a random action, which the paper lacks. S is alike for all actions
            that have been tried, so one that began with bad luck would never be tried again.
        hidden_sizes: The layers of the mean M, after the encoder.
        uncertainty_sizes: The layers of the uncertainty S, if not `hidden_sizes`.
        heads: How many heads S has.
        mask_chance: The chance that a transition is given to a head.
        prior_scale: The weight of the mean's frozen random prior.
        uncertainty_prior_scale: The weight of the uncertainty's.
        sigma: The noise that each transition adds to S: a number or a schedule.
        index_std: The deviation of z.
        index_per_step: Draw z and u at every step, which explores no deeper than epsilon does.
        target_sync_episodes: Episodes between copies to the target networks.
        redraw_prior_episodes: If set, episodes between new draws of the mean's prior. This is not
            in the paper: it gives actions that the prior undervalues another chance. Each draw
            also upsets the learned values, until the next updates have mended them.
        max_grad_norm: Gradients are scaled down to this norm; None leaves them alone.

    Examples:
        >>> model = rl.PIN(hidden_sizes=[128], prior_scale=5)
    """

    action_spaces = (Discrete,)
    value_metrics = (*QLearner.value_metrics, "uncertainty")
    action_metrics = ("uncertainty",)
    keeps_good_units, starts_optimistic = True, False
    rank_attributes: ClassVar = {"index": "index", "logged": "_logged"}
    adjustable = (
        *QLearner.adjustable,
        *("lr", "sigma", "index_std", "index_per_step", "mask_chance", "max_grad_norm"),
        *("target_sync_episodes", "redraw_prior_episodes", "epsilon"),
    )

    def __init__(
        self,
        *,
        lr: ScheduleLike = 1e-3,
        epsilon: ScheduleLike = Schedule(1.0, 0.02, steps=5000),
        hidden_sizes: Sequence[int] = (64, 64),
        uncertainty_sizes: Sequence[int] | None = None,
        heads: int = 2,
        mask_chance: float = 0.5,
        prior_scale: float = 2.0,
        uncertainty_prior_scale: float = 2.0,
        sigma: ScheduleLike = 2.0,
        index_std: float = 1.0,
        index_per_step: bool = False,
        target_sync_episodes: int = 1,
        redraw_prior_episodes: int | None = None,
        max_grad_norm: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(epsilon=epsilon, **kwargs)
        self.hidden_sizes = checks.counts("model.hidden_sizes", hidden_sizes)
        sizes = hidden_sizes if uncertainty_sizes is None else uncertainty_sizes
        self.uncertainty_sizes = checks.counts("model.uncertainty_sizes", sizes)
        self.heads = checks.count("model.heads", heads)
        self.mask_chance = checks.number("model.mask_chance", mask_chance, low=0, high=1)
        self.prior_scale = checks.number("model.prior_scale", prior_scale, low=0)
        self.uncertainty_prior_scale = checks.number(
            "model.uncertainty_prior_scale", uncertainty_prior_scale, low=0
        )
        self.sigma = as_schedule("model.sigma", sigma)
        self.index_std = checks.number("model.index_std", index_std, low=0)
        self.index_per_step = checks.flag("model.index_per_step", index_per_step)
        self.target_sync_episodes = checks.count("model.target_sync_episodes", target_sync_episodes)
        self.redraw_prior_episodes = checks.optional_count(
            "model.redraw_prior_episodes", redraw_prior_episodes
        )
        self.optimizer_spec = OptimizerSpec("adam", lr, max_grad_norm)
        self.index = np.zeros((0, 2))  # Each environment's z and u.
        # The running loss; and over the latest round, the uncertainties' sums and the updates.
        self._logged: tuple[float, Any, int] = (1.0, 0.0, 0)

    @classmethod
    def default_buffer(cls) -> Buffer:
        return PrioritizedReplayBuffer(capacity=100_000, alpha=0.0)

    def build(self, spaces: Spaces) -> None:
        (self.actions,) = discrete_counts(spaces.action)
        self.mean = WithPrior(
            self.make_encoder, self.hidden_sizes, [self.actions], self.prior_scale
        )
        self.uncertainty = WithPrior(
            self.make_encoder,
            self.uncertainty_sizes,
            [self.heads, self.actions],
            self.uncertainty_prior_scale,
            positive=True,
        )

    def mean_and_uncertainty(self, obs: Tree) -> tuple[Tensor, Tensor]:
        """Return M [N, actions], and the heads' mean of S."""
        return self.mean.forward(obs), self.uncertainty.forward(obs).mean(dim=1)

    def action_scores(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        return self.mean.forward(obs)

    def target_scores(self, obs: Tree) -> Tensor:
        return self.mean.as_target(obs)

    def act(
        self, obs: Tree, action_mask: np.ndarray | None, episode_start: Sequence[bool]
    ) -> Actions:
        def draw(envs: int) -> np.ndarray:
            z = self.rng.normal(0, self.index_std, envs)
            return np.column_stack([z, self.rng.integers(self.heads, size=envs)])

        envs = len(episode_start)
        starts = [True] * envs if self.index_per_step else episode_start
        self.index = kept_per_episode(self.index, starts, draw)
        z, head = self.index[:, :1], self.index[:, 1].astype(int)
        if self.device.type == "cpu":
            mean, spreads = (x.for_arrays(obs, self.tensors) for x in (self.mean, self.uncertainty))
        else:
            mean, spreads = fetch([x(self.tensors(obs)) for x in (self.mean, self.uncertainty)])
        scores = mean + z * spreads[np.arange(envs), head]
        extras = self.logged_extras(envs)
        best = partial(any_best, self.rng, scores, action_mask)
        if not (epsilon := self.epsilon.at(self.clock)):  # A draw would shift a stored run.
            return Actions(best(), extras)
        actions = epsilon_greedy(self.rng, epsilon, best, shape=scores.shape, mask=action_mask)
        return Actions(actions, extras)

    def logged_extras(self, rows: int) -> dict[str, np.ndarray]:
        return {"heads": self.rng.random((rows, self.heads)) < self.mask_chance}

    def after_collect(self) -> None:
        loss, _, _ = self._logged
        self._logged = loss, 0.0, 0
        if self.clock.crossed_episodes(self.target_sync_episodes):
            self.mean.sync_target()
            self.uncertainty.sync_target()
        if self.clock.crossed_episodes(self.redraw_prior_episodes or 0):
            # Not from `self.rng`, since every rank must draw the same.
            seed = spawn_seed(data_of(self.trainer).seed, "prior", self.clock.episodes)
            self.mean.redraw_prior(seed)

    def prepare(self, batch: Batch, sampler: str) -> dict[str, Tensor]:
        """Priors and targets stand still during an item, so its updates need run neither."""
        allowed = batch.extras["heads"]
        head = (allowed + self.tensors(self.rng.random(allowed.shape))).argmax(1)
        next_mean = self.mean.as_target(batch.next_obs)
        best = best_action(next_mean, batch.next_action_mask)
        next_spread = _of_head(self.uncertainty.as_target(batch.next_obs), head, best)
        noise = self.sigma.at(self.clock) * self.index_std
        return {
            "head": head,
            "mean_prior": self.mean.scaled_prior(batch.obs),
            "uncertainty_prior": self.uncertainty.scaled_prior(batch.obs),
            "mean_target": batch.reward + batch.discount * value_of(next_mean, best),
            "uncertainty_target": noise + batch.discount * next_spread,
        }

    def losses(self) -> dict[str, LossSpec]:
        spec = self.optimizer_spec
        return {
            "mean": LossSpec(self.mean_loss, self.mean.parameters(), spec),
            "uncertainty": LossSpec(self.uncertainty_loss, self.uncertainty.parameters(), spec),
        }

    def mean_loss(self, batch: Batch) -> Loss:
        mean = value_of(self.mean(batch.obs, batch.extras["mean_prior"]), batch.action)
        loss, error = td_loss(mean, batch.extras["mean_target"], weight=batch.weight, kind="mse")
        return Loss(loss, errors=error, metrics={"q": mean})

    def uncertainty_loss(self, batch: Batch) -> Loss:
        spreads = self.uncertainty(batch.obs, batch.extras["uncertainty_prior"])
        spread = _of_head(spreads, batch.extras["head"], batch.action)
        target = batch.extras["uncertainty_target"]
        loss, _ = td_loss(spread, target, weight=batch.weight, kind="mse")
        least = spreads.detach().mean(dim=1).amin(dim=0).unbind()
        return Loss(loss, metrics={f"uncertainty_{a}": x for a, x in enumerate(least)})

    def metrics(self) -> dict[str, float]:
        return super().metrics() | {"sigma": self.sigma.at(self.clock)}

    def after_item(self, means: dict[str, float], updates: int) -> None:
        (loss, sums, count), kept = self._logged, _LOSS_MEMORY**updates
        loss = kept * loss + (1 - kept) * means["train/loss"]
        latest = np.array([means[f"train/uncertainty_{a}"] for a in range(self.actions)])
        self._logged = loss, sums + updates * latest, count + updates

    def episode_metrics(self) -> dict[str, float]:
        """The uncertainties are the means over the block of updates before the episode."""
        loss, sums, count = self._logged
        means = np.broadcast_to(sums / (count or np.nan) * self.reward_unit, self.actions).tolist()
        return {"loss": loss} | {f"uncertainty_{a}": x for a, x in enumerate(means)}


def _of_head(spreads: Tensor, head: Tensor, action: Tensor) -> Tensor:
    """Pick [B] from `spreads` [B, heads, actions]."""
    return value_of(spreads.flatten(1), head * spreads.shape[2] + action)
