"""Values with no generalisation between observations, for spaces that have few of them."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from torch import Tensor, nn
from torch.nn import functional as F

from lightning_rl.core.actions import discrete_counts
from lightning_rl.core.records import Batch

# Each number's first value, and how many it has.
Ranges = tuple[list[int], list[int]]


def whole_ranges(space: gym.Space[Any]) -> Ranges | None:
    """Return None unless the space has only whole numbers."""
    if isinstance(space, Discrete | MultiDiscrete | MultiBinary):
        counts = list(discrete_counts(space))
        return np.broadcast_to(np.ravel(getattr(space, "start", 0)), len(counts)).tolist(), counts
    if not isinstance(space, Box) or space.dtype.kind == "f" or len(space.shape) > 1:
        return None
    low, high = (list(map(int, x.flat)) for x in (space.low, space.high))
    return low, [last - first + 1 for first, last in zip(low, high, strict=True)]


class Table(nn.Module):
    """Maps whole numbers [B, ...] to outputs [B, actions, size], which start at 0.

    An entry is an observation with an action. `outcomes` [2, entries, objectives + 1] holds the
    highest and minus the lowest of what has followed it, which differs between ranks.
    """

    firsts: Tensor
    counts: Tensor
    strides: Tensor

    def __init__(self, ranges: Ranges, actions: int, size: int, objectives: int) -> None:
        super().__init__()
        firsts, counts = ranges
        self._actions, strides = actions, np.cumprod([1, *counts[:-1]]).tolist()
        for name, numbers in (("firsts", firsts), ("counts", counts), ("strides", strides)):
            self.register_buffer(name, torch.tensor(numbers), persistent=False)
        self.rows = nn.Parameter(torch.zeros(math.prod(counts), actions * size))
        self.outcomes = torch.full((2, len(self.rows) * actions, objectives + 1), -torch.inf)

    @property
    def stored_outcomes(self) -> np.ndarray:
        return self.outcomes.numpy(force=True)

    @stored_outcomes.setter
    def stored_outcomes(self, outcomes: np.ndarray) -> None:
        self.outcomes = torch.tensor(outcomes)

    def by_atom(self, obs: Tensor) -> Tensor:
        return torch.unflatten(F.embedding(self._row_of(obs), self.rows), 1, (self._actions, -1))

    def has_chance(self, batch: Batch) -> Tensor:
        """Take in the transitions, and return whether each one's entry has had several outcomes."""
        following = torch.where(batch.discount > 0, self._row_of(batch.next_obs), -1)
        outcome = torch.cat([batch.reward, following[:, None].float()], dim=1)
        entry, both = self._entry_of(batch), torch.stack([outcome, -outcome])
        self.outcomes = self.outcomes.to(both.device)
        self.outcomes.scatter_reduce_(1, entry[:, None].expand_as(both), both, "amax")
        return (self.outcomes[:, entry].sum(dim=0) > 0).any(dim=1)

    def shares(self, batch: Batch, wanted: Tensor) -> Tensor:
        """Cut the `wanted` [B] shares of errors so that those of one entry add up to at most 1."""
        entry = self._entry_of(batch)
        return wanted / ((entry[:, None] == entry) * wanted).sum(dim=1).clamp(min=1)

    def _row_of(self, obs: Tensor) -> Tensor:
        digits = (obs.reshape(-1, len(self.counts)).long() - self.firsts).clamp(min=0)
        return (digits.minimum(self.counts - 1) * self.strides).sum(dim=1)

    def _entry_of(self, batch: Batch) -> Tensor:
        entry: Tensor = self._row_of(batch.obs) * self._actions + batch.action
        return entry
