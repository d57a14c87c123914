"""The part of an algorithm that learns in units of its own, and reports in the game's."""

from typing import Any, ClassVar

import numpy as np
import pytorch_lightning as pl

from lightning_rl.buffers.windows import INNER
from lightning_rl.core.nested import Tree
from lightning_rl.core.records import Batch, Steps
from lightning_rl.core.spaces import Spaces
from lightning_rl.networks.reward_scales import CenteredScale, RewardScale
from lightning_rl.settings.checks import AUTO
from lightning_rl.training.context import data_of
from lightning_rl.training.ranks import Ranks


class RewardUnits(pl.LightningModule):
    """A learned value v stands for `value_baseline` + `reward_unit` * v.

    `Algorithm` documents and sets the attributes.
    """

    # Whether it explores by the values that untried actions start with.
    starts_optimistic: ClassVar[bool] = False
    on_policy: ClassVar[bool]
    vector_reward: ClassVar[bool]
    value_metrics: ClassVar[tuple[str, ...]]

    gamma: float
    spaces: Spaces | None
    has_setting_in_reward_units: bool
    reward_scale: RewardScale | None
    _scales_rewards: bool | str
    _centers_rewards: bool

    @property
    def reward_unit(self) -> float:
        return 1.0 if self.reward_scale is None else self.reward_scale.size

    @property
    def value_baseline(self) -> Any:
        """A number, or with several objectives an array."""
        return 0.0 if self.reward_scale is None else self.reward_scale.baseline

    @property
    def centers_rewards(self) -> bool:
        """A setting that is a return would lose its meaning under a baseline."""
        return self._centers_rewards and not self.has_setting_in_reward_units

    def make_reward_scale(self) -> None:
        assert self.spaces is not None
        if self.centers_rewards:
            objectives = self.spaces.objectives if self.vector_reward else 1
            self.reward_scale = CenteredScale(
                self.gamma, objectives, of_returns=self.on_policy, optimistic=self.starts_optimistic
            )
        else:
            self.reward_scale = RewardScale(if_needed=self._scales_rewards == AUTO)

    def measure_rewards(self, steps: Steps | None) -> None:
        """Show `reward_scale` collected `steps`, or with None those that a run starts with."""
        assert self.reward_scale is not None
        if steps is None:
            reward, terminated = self.first_outcomes()
        else:
            rows = slice(None) if steps.valid is None else steps.valid
            reward, terminated = steps.reward[rows], steps.terminated[rows]
        self.reward_scale.observe(reward, terminated, Ranks(self.trainer).sum)

    def first_outcomes(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the rewards [M, objectives] and terminations [M] that the buffer holds."""
        outcomes = data_of(self.trainer).dataset.buffer.stored_outcomes()
        return outcomes or (np.zeros((0, 1), np.float32), np.zeros(0, bool))

    def as_learned(self, batch: Batch) -> Batch:
        """Return the transitions that the losses get. Replay keeps the game's own rewards."""
        if (scale := self.reward_scale) is not None:
            batch.reward = scale.apply_to(batch.reward, batch.discount)
            if inner := batch.extras.get(INNER):
                inner["reward"] = scale.apply_to(inner["reward"], inner["discount"])
        return batch

    def in_game_units(self, values: np.ndarray) -> np.ndarray:
        """Convert learned values [N] or [N, objectives]."""
        return np.asarray(values.astype(float) * self.reward_unit + self.value_baseline, np.float32)

    def scores_in_game_units(self, scores: np.ndarray, obs: Tree) -> np.ndarray:
        """Convert the `action_scores` [N, choices] of `obs`."""
        return self.in_game_units(scores)

    def _means_in_game_units(self, means: dict[str, float]) -> dict[str, float]:
        if self.reward_scale is None:
            return means
        stems, unit = tuple(f"train/{name}_" for name in self.value_metrics), self.reward_unit
        means = {k: x * unit if f"{k}_".startswith(stems) else x for k, x in means.items()}
        if "train/q" in means:  # The others are differences between values.
            means["train/q"] += float(np.mean(self.value_baseline))
        return means
