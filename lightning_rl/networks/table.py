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


def whole_ranges(space: gym.Space[Any]) -> tuple[list[int], list[int]] | None:
    """Return each entry's first value and its number of values, if all are whole numbers."""
    if isinstance(space, Discrete | MultiDiscrete | MultiBinary):
        counts = list(discrete_counts(space))
        return np.broadcast_to(np.ravel(getattr(space, "start", 0)), len(counts)).tolist(), counts
    if not isinstance(space, Box) or space.dtype.kind == "f" or len(space.shape) > 1:
        return None
    low, high = (list(map(int, x.flat)) for x in (space.low, space.high))
    return low, [last - first + 1 for first, last in zip(low, high, strict=True)]


class Table(nn.Module):
    """Maps whole numbers [B, ...] to outputs [B, actions, size], which start at 0."""

    firsts: Tensor
    counts: Tensor
    strides: Tensor

    def __init__(self, firsts: list[int], counts: list[int], actions: int, size: int) -> None:
        super().__init__()
        self._actions, strides = actions, np.cumprod([1, *counts[:-1]]).tolist()
        for name, numbers in (("firsts", firsts), ("counts", counts), ("strides", strides)):
            self.register_buffer(name, torch.tensor(numbers), persistent=False)
        self.rows = nn.Parameter(torch.zeros(math.prod(counts), actions * size))

    def row_of(self, obs: Tensor) -> Tensor:
        digits = (obs.reshape(-1, len(self.counts)).long() - self.firsts).clamp(min=0)
        return (digits.minimum(self.counts - 1) * self.strides).sum(dim=1)

    def by_atom(self, obs: Tensor) -> Tensor:
        return F.embedding(self.row_of(obs), self.rows).unflatten(1, (self._actions, -1))
