"""States and actions as vectors, in which a distance of 1 means about the same everywhere."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete

from lightning_rl.core import nested
from lightning_rl.core.actions import action_decoder, action_encoder, discrete_counts
from lightning_rl.core.spaces import leaf_spaces
from lightning_rl.logged.estimating.episodes import Episodes

# A policy: from observations [N, ...] and any masks to an algorithm's actions [N, ...].
Act = Callable[[nested.Tree, np.ndarray | None], np.ndarray]
# Two categories lie as far apart as the two values of a fair flag do, in its deviations.
_CATEGORY = 2**0.5
# An action that the logs hardly vary must not make every other one look infinitely far.
_LEAST_ACTION_DEVIATION = 0.05


class Points:
    """Numbers are measured in the deviations that they have in `episodes`."""

    def __init__(self, episodes: Episodes) -> None:
        spaces, steps = episodes.spaces, episodes.steps
        self._leaves = nested.leaves(leaf_spaces(spaces.observation))
        flat = [x.reshape(len(x), -1).astype(float) for x in nested.leaves(steps.obs)]
        self._moments = [(x.mean(0), np.where(np.ptp(x, axis=0), x.std(0), 1)) for x in flat]
        self._counts = discrete_counts(spaces.action)
        continuous = steps.action.reshape(len(steps.action), -1)[:, len(self._counts) :]
        self._deviations = continuous.std(axis=0, dtype=float).clip(_LEAST_ACTION_DEVIATION)
        self._decode = action_decoder(spaces.action, spaces.action_range, batched=True)
        self._encode = action_encoder(spaces.action, spaces.action_range)

    def states(self, obs: nested.Tree) -> np.ndarray:
        parts = []
        for space, leaf, (mean, deviation) in zip(
            self._leaves, nested.leaves(obs), self._moments, strict=True
        ):
            flat = leaf.reshape(len(leaf), -1)
            if isinstance(space, Discrete | MultiDiscrete):
                parts += _one_hot(flat - np.ravel(space.start), discrete_counts(space))
            else:
                parts.append((flat - mean) / deviation)
        return np.hstack(parts)

    def actions(self, action: np.ndarray) -> np.ndarray:
        """They count as the environment would carry them out, and so within its bounds."""
        flat, branches = action.reshape(len(action), -1), len(self._counts)
        if len(self._deviations):
            flat = np.reshape(self._encode(self._decode(action)), flat.shape)
        discrete = _one_hot(flat[:, :branches], self._counts)
        return np.hstack([*discrete, flat[:, branches:] / self._deviations])


def _one_hot(columns: Any, counts: list[int]) -> list[np.ndarray]:
    return [_CATEGORY * (columns[:, k, None] == np.arange(n)) for k, n in enumerate(counts)]
