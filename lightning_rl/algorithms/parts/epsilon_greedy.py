"""What the algorithms that explore by random actions share."""

from typing import Any

import torch
from torch import Tensor

from lightning_rl.algorithms.base import Algorithm
from lightning_rl.core.actions import discrete_counts
from lightning_rl.core.nested import Tree
from lightning_rl.schedules import Schedule, ScheduleLike, as_schedule


class EpsilonGreedy(Algorithm):
    """Keeps the schedule of `epsilon`, and logs it.

    Args:
        epsilon: The chance of a random action: a number or a schedule.
    """

    starts_optimistic = True

    def __init__(
        self, *, epsilon: ScheduleLike = Schedule(1.0, 0.05, steps=10_000), **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.epsilon = as_schedule("model.epsilon", epsilon, high=1)

    @property
    def is_still_exploring(self) -> bool:
        return self.epsilon.at(self.clock) > self.epsilon.end

    def action_chances(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        """With the latest `epsilon`, each branch takes any of its legal actions."""
        assert self.spaces is not None
        best, epsilon = super().action_chances(obs, action_mask), self.epsilon.at(self.clock)
        legal = torch.ones_like(best) if action_mask is None else action_mask.float()
        branches = legal.split(discrete_counts(self.spaces.action), dim=1)
        return best.lerp(torch.cat([x / x.sum(1, keepdim=True) for x in branches], dim=1), epsilon)

    def metrics(self) -> dict[str, float]:
        return {"epsilon": self.epsilon.at(self.clock)}
