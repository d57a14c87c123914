"""Observations and masks that a program hands to a trained policy, checked and as rows."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from lightning_rl.core import nested
from lightning_rl.core.actions import discrete_counts, joined_mask
from lightning_rl.core.errors import UsageError
from lightning_rl.core.spaces import Spaces, without_keys
from lightning_rl.envs.reading.masks import mask_key
from lightning_rl.envs.reading.readers import (
    BadOutput,
    allows_actions,
    count_rows,
    observation_reader,
    read_mask,
)

Rows = tuple[nested.Tree, np.ndarray | None]


class Inputs:
    """An observation may have the `unseen` keys or lack them."""

    def __init__(self, spaces: Spaces, *, finds_masks: bool, unseen: Collection[str] = ()) -> None:
        self._space, self._unseen = without_keys(spaces.observation, unseen), unseen
        self._read = observation_reader(self._space)
        self._actions, self._counts = spaces.action, discrete_counts(spaces.action)
        self.mask_key = mask_key(spaces.observation, spaces.action) if finds_masks else None

    def single(self, observation: Any, mask: Any) -> Rows:
        with _as_usage_error():
            obs = self._read(self._seen(observation))
            mask = obs.get(self.mask_key) if mask is None and self.mask_key else mask
            mask = None if mask is None else self._one_mask(mask)
        return nested.map_leaves(lambda x: x[None], obs), None if mask is None else mask[None]

    def batch(self, observations: Any, masks: Any) -> Rows:
        with _as_usage_error():
            if isinstance(observations, list) and self._space.shape is None and observations:
                # Each is read first, or a tuple of numbers would be joined as a branch.
                observations = nested.join([self._read(self._seen(x)) for x in observations])
            batch = self._seen(observations)
            if not (rows := (count_rows(batch, self._space),))[0]:
                raise BadOutput("it is not a batch of one or more observations")
            obs = self._read(batch, rows)
            masks = obs.get(self.mask_key) if masks is None and self.mask_key else masks
            return obs, None if masks is None else self._masks(masks, rows[0])

    def _seen(self, observation: Any) -> Any:
        if not isinstance(observation, Mapping):
            return observation
        return {key: part for key, part in observation.items() if key not in self._unseen}

    def _one_mask(self, mask: Any) -> np.ndarray:
        return read_mask(joined_mask(mask, self._actions), self._counts)

    def _masks(self, given: Any, rows: int) -> np.ndarray:
        if isinstance(given, list) and given and isinstance(given[0], Mapping | tuple):
            given = list(map(self._one_mask, given))
        given = joined_mask(given, self._actions, (rows,))
        given = np.concatenate(given, axis=1) if isinstance(given, tuple) else np.asarray(given)
        masks: np.ndarray = given.astype(bool)
        shape = (rows, sum(self._counts))
        if masks.shape != shape or not np.array_equal(masks, given):
            raise BadOutput(f"action_masks must be flags of 0 or 1, in the shape {shape}")
        if not allows_actions(masks, self._counts):
            raise BadOutput("a row of action_masks allows no action")
        return masks


@contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except (BadOutput, ValueError, KeyError, IndexError, TypeError) as error:
        raise UsageError(f"The policy cannot act on this: {error}.") from error
