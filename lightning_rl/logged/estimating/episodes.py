"""Logged steps as whole episodes."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lightning_rl.core.records import Steps
from lightning_rl.core.spaces import Spaces
from lightning_rl.envs.records import weigh
from lightning_rl.logged.columns import EPISODES, SIGNALS

FEWEST_EPISODES, LONGEST_EPISODE = 5, 10_000


def episode_starts(steps: Steps) -> np.ndarray:
    """Return [M]: where a table's episodes start, or else what follows each ending or cut."""
    if (numbers := steps.extras.get(EPISODES)) is not None:
        return np.append(True, numbers[1:] != numbers[:-1])
    return np.append(True, (steps.terminated | steps.truncated)[:-1])


@dataclass(frozen=True)
class Episodes:
    """M steps of E episodes.

    Attributes:
        steps: with the game's rewards, as one number each.
        costs: [M, K] the logs' signals.
        starts: [M] marks each episode's first step.
        rows: [M] where the steps are in the logs.
    """

    steps: Steps
    costs: np.ndarray
    starts: np.ndarray
    rows: np.ndarray
    spaces: Spaces

    @classmethod
    def sample_of(
        cls,
        steps: Steps,
        spaces: Spaces,
        reward_weights: list[float] | None,
        most_steps: int,
    ) -> "Episodes":
        """Take all episodes that are `valid`, or a fixed draw of about `most_steps` of them."""
        starts = episode_starts(steps)
        firsts = np.flatnonzero(starts)
        lengths = np.diff(firsts, append=len(starts))
        order = np.random.default_rng(0).permutation(len(firsts))
        order = order if steps.valid is None else order[steps.valid[firsts[order]]]
        count = max(np.count_nonzero(lengths[order].cumsum() <= most_steps), FEWEST_EPISODES)
        is_chosen = np.isin(np.arange(len(firsts)), order[:count])
        lengths = lengths.clip(max=LONGEST_EPISODE + 1)  # Enough to see that it is too long.
        ranges = zip(firsts[is_chosen], lengths[is_chosen], strict=True)
        rows = np.concatenate([first + np.arange(length) for first, length in ranges])
        costs = steps.extras.get(SIGNALS, np.zeros((len(starts), 0)))[rows]
        steps = replace(steps, extras={}, valid=None).take(rows)
        steps.reward = weigh(steps.reward.astype(float), reward_weights)
        return cls(steps, costs, starts[rows], rows, spaces)

    def __len__(self) -> int:
        return len(self.firsts)

    @cached_property
    def firsts(self) -> np.ndarray:
        """[E] each episode's first row."""
        return np.flatnonzero(self.starts)

    @cached_property
    def numbers(self) -> np.ndarray:
        """[M] each row's episode."""
        return np.asarray(self.starts.cumsum() - 1)

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.firsts, append=len(self.starts))

    @cached_property
    def horizons(self) -> np.ndarray:
        """[E] how long another policy may go on: to the same cut, or as long as any episode did."""
        has_terminated = self.steps.terminated[self.firsts + self.lengths - 1]
        return np.where(has_terminated, self.lengths.max(), self.lengths)

    @cached_property
    def continues(self) -> np.ndarray:
        """[M] An ending that always comes at the same step is a time limit, whatever its flag."""
        is_timed = self.lengths.min() == self.lengths.max() > 1
        return np.asarray(~self.steps.terminated | is_timed)

    def sums(self, payoffs: np.ndarray, gammas: np.ndarray) -> np.ndarray:
        """Return each episode's discounted sums [E, K] of `payoffs` [M, K]."""
        ages = np.arange(len(self.starts)) - self.firsts[self.numbers]
        return np.add.reduceat(payoffs * gammas ** ages[:, None], self.firsts)
