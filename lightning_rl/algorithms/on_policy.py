"""The base of algorithms that learn from their latest rollout alone."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, cast

import numpy as np
import torch

from lightning_rl.algorithms.base import Algorithm
from lightning_rl.buffers.base import Buffer
from lightning_rl.buffers.rollout import RolloutBuffer
from lightning_rl.core import nested
from lightning_rl.core.errors import UsageError
from lightning_rl.core.records import Batch, Steps
from lightning_rl.core.spaces import Spaces
from lightning_rl.functional.policy_gradient import generalized_advantages
from lightning_rl.networks.scaling.reward_scales import ReturnScale, RewardScale
from lightning_rl.schedules import ScheduleLike, as_schedule
from lightning_rl.settings import checks
from lightning_rl.system.transfers import fetch_any
from lightning_rl.training.actor import refresh_states, seen_steps
from lightning_rl.training.context import data_of
from lightning_rl.training.needs import Needs
from lightning_rl.training.ranks import Ranks
from lightning_rl.training.update.item import Item

_KL_MARGIN = 1.5
_PIECE_BYTES = 1 << 15


class OnPolicyAlgorithm(Algorithm):
    """A round is one rollout. `assess` sees it once, and it is then trained on for `epochs`.

    Args:
        gamma: The discount: a number or a schedule.
        epochs: Passes over each rollout.
        target_kl: A rollout's updates end once the KL divergence passes 1.5 times this.

    Examples:
        >>> model: rl.OnPolicyAlgorithm = rl.PPO(epochs=4, target_kl=0.02)
    """

    on_policy = True
    # The metric of its loss that `target_kl` limits.
    kl_metric: ClassVar[str] = "approx_kl"
    default_pace: ClassVar = {"warmup_steps": 0, "steps_per_round": 1024, "batch_size": 128}
    adjustable = (*Algorithm.adjustable, "epochs", "target_kl")

    def __init__(
        self,
        *,
        gamma: ScheduleLike = 0.99,
        epochs: int = 10,
        target_kl: float | None = None,
        **kwargs: Any,
    ) -> None:
        gammas = as_schedule("model.gamma", gamma, high=1)
        super().__init__(gamma=gammas.start, **kwargs)
        self._gammas = gammas
        if self.n_step != 1:
            raise UsageError(
                f"model.n_step={self.n_step} is for replay, and {type(self).__name__} learns from "
                "whole rollouts. Set it to 1."
            )
        self.epochs = checks.count("model.epochs", epochs)
        self.target_kl = checks.limit("model.target_kl", target_kl)

    def needs(self) -> Needs:
        most = None if self.target_kl is None else 1  # So that each update can be the last.
        return replace(super().needs(), epochs=self.epochs, most_updates_per_item=most)

    def make_reward_scale(self, spaces: Spaces) -> RewardScale:
        if self.centers_rewards:
            return super().make_reward_scale(spaces)
        return ReturnScale(self.gamma)

    def as_learned(self, batch: Batch) -> Batch:
        """A rollout is scaled once, as it is assessed."""
        return batch

    @abstractmethod
    def assess(self, rollout: Steps, num_envs: int) -> dict[str, np.ndarray]:
        """Return extra fields for a whole rollout, such as advantages, without gradients.

        An idle row (see `Steps.valid`) follows an episode's end, and is dropped afterwards.
        """

    @classmethod
    def default_buffer(cls) -> Buffer:
        return RolloutBuffer()

    def in_pieces(self, function: Any, *arrays: nested.Tree) -> Any:
        """Call `function` on tensors of a minibatch's rows, or more if small. Join its results."""
        leaves = nested.leaves(arrays)
        rows, row_bytes = len(leaves[0]), sum(leaf[:1].nbytes for leaf in leaves)
        size = max(data_of(self.trainer).batch_size, 256, _PIECE_BYTES // max(row_bytes, 1))
        results = [
            function(*self.tensors(nested.map_leaves(lambda x: x[start : start + size], arrays)))  # noqa: B023
            for start in range(0, rows, size)
        ]
        joined = nested.join(results, lambda parts: torch.cat(list(parts)))
        return nested.with_leaves(joined, fetch_any(nested.leaves(joined)))

    def advantages(
        self,
        rollout: Steps,
        value: np.ndarray,
        state_value: Callable[[nested.Tree, Any], torch.Tensor],
        gae_lambda: float,
        gaps: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return how far each row's λ-return lies above its `value`.

        `state_value` takes observations and action masks that no row starts from. With `gaps`,
        by which each row's action is worse than the best, a return leaves later actions' out.
        """
        rows = rollout.by_time(data_of(self.trainer).streams)
        is_step, following = rows >= 0, np.full(len(value), -1)
        following[rows[:-1][is_step[1:]]] = rows[1:][is_step[1:]]
        # A next observation is the following row's, except at a time limit and at the last step.
        next_value, is_cut = value[following], rollout.truncated | (following < 0)
        apart = np.flatnonzero(is_cut)
        last = nested.take_rows((rollout.next_obs, rollout.next_action_mask), apart)
        next_value[apart] = self.in_pieces(state_value, *last)
        reward = rollout.reward
        if gaps is not None:
            reward = reward + gaps
            errors = reward + self.gamma * np.where(rollout.terminated, 0, next_value) - value
            tolerance = np.abs(errors if rollout.valid is None else errors[rollout.valid]).mean()
            is_cut = is_cut | (gaps > tolerance)[following]
        by_time = generalized_advantages(
            reward=reward[rows],
            value=value[rows],
            next_value=next_value[rows],
            terminated=rollout.terminated[rows],
            truncated=is_cut[rows],
            gamma=self.gamma,
            gae_lambda=gae_lambda,
        )
        advantages = np.empty(len(value), by_time.dtype)
        advantages[rows[is_step]] = by_time[is_step]
        return advantages if gaps is None else advantages - gaps

    def start_learning(self, rounds: int) -> int:
        buffer = cast(RolloutBuffer, self.run_plan.buffer)
        # Ranks and separate policies may have different numbers of steps, but all update alike.
        (steps,) = Ranks(self.trainer).max(len(data_of(self.trainer).dataset.buffer))
        self._take_gamma()
        buffer.close(self._assess_scaled, self.gamma, steps)
        return self.epochs * math.ceil(steps / data_of(self.trainer).batch_size)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self._take_gamma()

    def _take_gamma(self) -> None:
        """The scales follow, or an offset in the rewards would no longer cancel."""
        for policy in self.policies:
            policy.gamma = self._gammas.at(self.clock)
        for scale in self.modules():
            if isinstance(scale, RewardScale):
                scale.discount_by(self.gamma)

    def _assess_scaled(self, rollout: Steps) -> dict[str, np.ndarray]:
        num_envs = data_of(self.trainer).streams
        if self.reward_scale is not None:
            arrays = rollout.reward, self.gamma * ~rollout.terminated
            rollout.reward = self.reward_scale.apply_to(*map(torch.from_numpy, arrays)).numpy()
        if self.sequences is not None and not self.clock.round_start:
            refresh_states(self, rollout, num_envs)  # The observations' statistics have changed.
        seen = seen_steps(self, rollout, partial(self.in_pieces, self.remember))
        return self.assess(seen, num_envs)

    def training_step(self, item: Item, batch_idx: int) -> dict[str, float] | None:
        means = super().training_step(item, batch_idx)
        if means is not None and self.target_kl is not None:
            ranks = Ranks(self.trainer)
            kl = ranks.sum(torch.tensor(means[f"train/{self.kl_metric}"])) / ranks.size
            if kl > _KL_MARGIN * self.target_kl:
                self.clock.owe_updates(0)
        return means
