"""A set of entities as one array of a fixed shape, which is how everything else holds it."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Sequence, flatdim

from lightning_rl.core.actions import discrete_counts

DEFAULT_MAX_ENTITIES = 64


class Entities(Box):
    """The padded form of a `Sequence`: [limit, 1 + features].

    An entity's row is a 1, and then its leaves in the order of sorted keys: flat, and one-hot where
    they are discrete. A row that starts with 0 is padding.
    """

    def __init__(self, sequence: Sequence, limit: int) -> None:
        self.sequence, self.limit = sequence, limit
        self.features = flatdim(sequence.feature_space)
        super().__init__(-np.inf, np.inf, (limit, 1 + self.features), np.float32)

    def __repr__(self) -> str:
        return f"Sequence({self.sequence.feature_space}) of up to {self.limit}"

    def pack(self, leaves: Iterable[tuple[Any, np.ndarray]]) -> np.ndarray:
        """Take each leaf's space with its values [entities, ...]."""
        padded, start = np.zeros(self.shape, np.float32), 1
        for space, values in leaves:
            count, columns = len(values), values.reshape(len(values), -1)
            if isinstance(space, Discrete | MultiDiscrete):
                firsts = np.cumsum([start, *discrete_counts(space)[:-1]])
                padded[np.arange(count)[:, None], firsts + columns - np.ravel(space.start)] = 1
            else:
                padded[:count, start : start + columns.shape[1]] = columns
            padded[:count, 0], start = 1, start + flatdim(space)
        return padded


def lacks_flags(padded: np.ndarray) -> np.ndarray:
    """Return [..., limit]: the rows that start with neither 0 nor 1."""
    return np.asarray((padded[..., 0] != 0) & (padded[..., 0] != 1))
