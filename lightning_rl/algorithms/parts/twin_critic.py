"""What SAC and TD3 share."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from lightning_rl.algorithms.parts.corrected_returns import CorrectsReturns
from lightning_rl.algorithms.parts.smoothing import Smoothing
from lightning_rl.core.actions import continuous_count
from lightning_rl.core.nested import Tree
from lightning_rl.core.records import Actions
from lightning_rl.core.spaces import Spaces
from lightning_rl.functional.exploration import HeldEpsilonGreedy, longest_hold_of
from lightning_rl.schedules import Schedule, ScheduleLike, as_schedule
from lightning_rl.settings import checks

_MOST_HELD_ACTIONS = 3


class TwinCritic(CorrectsReturns, Smoothing):
    """Begins with random actions that it holds, since fresh noise at each step goes nowhere.

    Args:
        n_step: Rewards summed before a target bootstraps.
        epsilon: The share of steps whose continuous actions are random: a number or a schedule.
        longest_hold: Such an action is held for k steps, up to `epsilon` times this, with a chance
            in proportion to 1 / k. "auto" is 64 for up to three continuous actions, and else 1:
            holding a throttle gets somewhere, while holding many joints throws a body over.
    """

    adjustable = (*Smoothing.adjustable, "correct_returns", "epsilon")
    rank_attributes: ClassVar = {"held": "explorer.held"}

    def __init__(
        self,
        *,
        n_step: int = 3,
        epsilon: ScheduleLike = Schedule(1.0, 0.0, steps=6000),
        longest_hold: int | str = checks.AUTO,
        **kwargs: Any,
    ) -> None:
        super().__init__(n_step=n_step, **kwargs)
        self.epsilon = as_schedule("model.epsilon", epsilon, high=1)
        self.longest_hold = checks.count_or_auto("model.longest_hold", longest_hold)

    def build_for(self, spaces: Spaces) -> None:
        if self.spaces is None:
            suits = continuous_count(spaces.action) <= _MOST_HELD_ACTIONS
            self.explorer = HeldEpsilonGreedy(longest_hold_of(self.longest_hold, suits=suits))
        super().build_for(spaces)

    def gaps(self, obs: Tree, action_mask: Tensor | None, action: Tensor) -> Tensor:
        best = self.greedy(obs, action_mask)
        return self.target_value(obs, best) - self.target_value(obs, action)

    def act(
        self, obs: Tree, action_mask: np.ndarray | None, episode_start: Sequence[bool]
    ) -> Actions:
        chosen = super().act(obs, action_mask, episode_start)
        if self.actions and self.warm_start is None and (epsilon := self.epsilon.at(self.clock)):
            shape = (len(episode_start), self.actions)
            explores, scores = self.explorer.draw(self.rng, epsilon, shape, episode_start)
            chosen.action[explores, -self.actions :] = 2 * scores[explores] - 1
        return chosen
