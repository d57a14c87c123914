"""The checks of `readers`, on all rows of a batched simulator at once.

Where a check fails, the first wrong row is read alone, and so gets a single environment's message.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from lightning_rl.core import nested
from lightning_rl.core.actions import discrete_counts, joined_mask
from lightning_rl.core.spaces import padded
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.reading import readers
from lightning_rl.envs.reading.batched import (
    Batched,
    Info,
    final_obs_key,
    given_rows,
    holds_objects,
)
from lightning_rl.envs.reading.readers import BadOutput, blame_row, in_row


class BatchReader:
    """An argument `rows` [N] flags the rows that count. Whatever the others hold is ignored."""

    def __init__(self, env: Batched, config: EnvConfig) -> None:
        self._size, self._weights = env.num_envs, config.reward_weights
        self._finds_masks = config.find_masks is not False
        space = padded(env.single_observation_space, config.max_entities)
        self._read = readers.observation_reader(space)
        self._has_entities = space is not env.single_observation_space
        self._actions = env.single_action_space
        self._counts = discrete_counts(env.single_action_space)
        self._masked: bool | None = None
        self._reward_shape: tuple[int, ...] | None = None

    def observations(self, batch: Any) -> nested.Tree:
        try:
            return self._read(batch, (self._size,))
        except BadOutput:
            shapes = (np.shape(leaf)[:1] for leaf in nested.leaves(batch))
            if not self._has_entities and all(x == (self._size,) for x in shapes):
                rows = range(self._size)
                blame_row(self._read, ((row, nested.take_rows(batch, row)) for row in rows))
            raise

    def observations_or(self, obs: nested.Tree, others: Any) -> nested.Tree:
        """Return `others`, or `obs` if some of their rows hold no observation."""
        with suppress(BadOutput):
            return self.with_observations(obs, np.ones(self._size, bool), others)
        return obs

    def with_observations(self, obs: nested.Tree, rows: np.ndarray, others: Any) -> nested.Tree:
        """Return `obs` with `rows` from `others`: another batch, or an object for each row."""
        if not (places := np.flatnonzero(rows)).size:
            return obs
        if self._has_entities and not holds_objects(others):  # Its rows differ in length.
            others = self.observations(others)
        for column in [others] if holds_objects(others) else nested.leaves(others):
            if len(column) != self._size:
                raise BadOutput(f"an observation has {len(column)} rows, not {self._size}")
        if holds_objects(others):
            read = []
            for row in places:
                with in_row(row):
                    read.append(self._read(others[row]))
            return nested.with_rows(obs, places, nested.join(read))
        try:
            fresh = self._read(nested.take_rows(others, places), (len(places),))
        except BadOutput:
            blame_row(self._read, ((row, nested.take_rows(others, row)) for row in places))
            raise
        return nested.with_rows(obs, places, fresh)

    def final_observations(
        self, obs: nested.Tree, info: Info, ended: np.ndarray, cut: np.ndarray
    ) -> nested.Tree:
        """Return `obs` with what the `ended` rows showed before a same-step reset.

        Rows that were `cut` by a time limit bootstrap from that, so only those cannot do without.
        """
        key = final_obs_key(info) or ""
        last, given = info.get(key), ended & given_rows(info, key)
        if last is not None and holds_objects(last) and len(last) == self._size:
            given &= np.array([x is not None for x in last])
        if (cut & ~given).any():
            raise BadOutput("a time limit in same-step mode must come with info['final_obs']")
        with suppress(BadOutput):  # Without flags, a terminated row may hold anything.
            return self.with_observations(obs, given, last)
        return self.with_observations(obs, cut, last)

    def mask_key(self, info: Info) -> str:
        is_plural = self._finds_masks and info.get("action_mask") is None
        return "action_masks" if is_plural else "action_mask"

    def flags(self, value: Any, name: str) -> np.ndarray:
        return self._column(value, name, widest=1).astype(bool).reshape(-1)

    def rewards(self, value: Any, rows: np.ndarray, name: str = "reward") -> np.ndarray:
        """Return [N], or [N, objectives] for a vector reward, with 0 outside of `rows`."""
        given = self._column(value, name)
        reward: np.ndarray = np.zeros(given.shape)
        is_numeric = given.dtype.kind in "biuf"
        if is_numeric:
            np.copyto(reward.T, given.T, where=rows)
        if not (is_numeric and np.abs(reward).max() <= readers.LARGEST_FLOAT32):
            places = np.flatnonzero(rows)
            blame_row(lambda x: readers.read_reward(x, name), ((i, given[i]) for i in places))
            reward = np.zeros((self._size, *np.shape(given[places[0]])))
            reward[places] = given[places].tolist()
        if reward.shape[1:] == (1,):
            reward = reward.reshape(-1)
        if reward.shape[1:] != self._reward_shape:
            readers.check_reward_shape(reward[0], self._reward_shape, self._weights)
            self._reward_shape = reward.shape[1:]
        return reward

    def masks(self, info: Info, rows: np.ndarray) -> np.ndarray | None:
        """Return the legal actions [N, actions], which outside of `rows` are all."""
        value = info.get(key := self.mask_key(info))
        if self._masked is None:
            self._masked = value is not None
        if value is None and not self._masked:
            return None
        for row in np.flatnonzero(rows & (given_rows(info, key) != self._masked))[:1]:
            with in_row(row):
                raise BadOutput(readers.MASK_COMES_ALWAYS)
        if not self._masked:
            return None
        masks = np.ones((self._size, sum(self._counts)), bool)
        if rows.any():
            masks[rows] = self._legal(value, np.flatnonzero(rows))
        return masks

    def _legal(self, value: Any, places: np.ndarray) -> Any:
        value = joined_mask(value, self._actions, (self._size,))
        if isinstance(value, tuple | list):
            value = np.concatenate(value, axis=1) if self._is_by_branch(value) else list(value)
        if len(value) != self._size:
            raise BadOutput(f"action_mask has {len(value)} rows, for {self._size} environments")
        if not holds_objects(value):
            given = value[places].reshape(len(places), -1)
            masks = given.astype(bool)
            are_flags = masks.shape[1] == sum(self._counts) and np.array_equal(masks, given)
            if are_flags and readers.allows_actions(masks, self._counts):
                return masks
        read = []
        for row in places:
            with in_row(row):
                read.append(readers.read_mask(joined_mask(value[row], self._actions), self._counts))
        return read

    def _is_by_branch(self, masks: Sequence[Any]) -> bool:
        """Tell an array [N, actions] for each branch from a mask for each row."""
        with suppress(ValueError):  # A row's own branches may be of unequal lengths.
            fits = list(map(np.shape, masks)) == [(self._size, n) for n in self._counts]
            could_be_rows = len(masks) == self._size and len(set(self._counts)) == 1
            return fits and (isinstance(masks, tuple) or not could_be_rows)
        return False

    def numbers(self, value: Any) -> np.ndarray | None:
        """Return a report's numbers [N], or None if it is something else."""
        with suppress(ValueError, TypeError):
            if (values := np.squeeze(value)).dtype.kind in "biufO":
                return np.broadcast_to(values.astype(np.float64), self._size)
        return None

    def events(self, info: Info, rows: np.ndarray) -> list[tuple[int, dict[str, Any]]]:
        lists: Any = info.get("events")
        if not holds_objects(lists) or len(lists) != self._size:
            return []
        places = np.flatnonzero(rows & given_rows(info, "events")).tolist()
        return [(row, event) for row in places for event in readers.read_events(lists[row])]

    def _column(self, value: Any, name: str, widest: float = np.inf) -> np.ndarray:
        array = np.asarray(value)
        if array.shape[:1] != (self._size,) or array.ndim > 2 or array.size > widest * self._size:
            raise BadOutput(f"{name} has shape {array.shape}, for {self._size} environments")
        return array
