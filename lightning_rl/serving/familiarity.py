"""Which entries of an observation lie well outside what training saw, and what each is called."""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_rl.algorithms.base import Algorithm
from lightning_rl.core import nested
from lightning_rl.core.actions import action_parts, from_parts
from lightning_rl.core.entities import Entities
from lightning_rl.core.errors import UsageError, notices
from lightning_rl.core.ranges import Leaf, SeenRanges, familiar_ends, leaves_of
from lightning_rl.core.spaces import without_keys
from lightning_rl.envs.reading.readers import BadOutput, observation_reader
from lightning_rl.logged.tables.schema import Column


class Familiarity:
    """Of the entries that a policy acts on, in the order of `nested.leaves`.

    Attributes:
        columns: each entry's name and place, with its unit and labels if it came from a table.
    """

    def __init__(self, module: Algorithm) -> None:
        assert module.spaces is not None
        self._space = without_keys(module.spaces.observation, module.critic_keys)
        self._leaves, self._table = leaves_of(self._space), module.table_schema
        # A copy, which is None before any step.
        self._seen = SeenRanges.from_plain(
            module.seen_ranges.to_plain() if module.seen_ranges else None
        )
        if self._seen is None:
            notices.warning(
                "The checkpoint does not record what training saw, so only what lies well outside "
                "the observation space counts as unfamiliar. A new run records it."
            )
        self._ends = [familiar_ends(leaf, self._seen) for leaf in self._leaves]
        known = {(x.leaf, x.index): x for x in (self._table.observations if self._table else ())}
        self.columns = [
            known[leaf.key, k]
            if known and leaf.entries == math.prod(leaf.space.shape)
            else Column(self._name(leaf, k), "", leaf.key, k)
            for leaf in self._leaves
            for k in range(leaf.entries)
        ]

    def flags(self, leaves: Sequence[Tensor]) -> Tensor:
        """Return [N, entries] for the leaves [N, ...]. A NaN is within no range."""
        flags = []
        for leaf, ends, values in zip(self._leaves, self._ends, leaves, strict=True):
            if values.shape[2:] != (leaf.entries,):
                values = values.reshape(values.shape[0], -1, leaf.entries)
            (low, high), values = torch.tensor(ends), values.float()
            flags.append((~((values >= low) & (values <= high))).any(dim=1))
        return torch.cat(flags, dim=1)

    def names_in(self, observation: Any) -> list[str]:
        """`observation` may also be a row of the policy's table."""
        leaves = nested.leaves(self._numbers(observation))
        (flags,) = self.flags([torch.from_numpy(x)[None] for x in leaves]).tolist()
        return [column.name for column, flag in zip(self.columns, flags, strict=True) if flag]

    def described(self, inputs: Sequence[str]) -> list[dict[str, Any]]:
        """Return each entry as plain data. `inputs` are the leaves' names in an exported graph."""
        names = {leaf.key: name for leaf, name in zip(self._leaves, inputs, strict=False)}
        entries = []
        for column, ends in zip(self.columns, np.hstack(self._ends).T, strict=True):
            entry = {"input": names[column.leaf], **column.described(), "familiar": ends.tolist()}
            if self._seen is not None:
                entry["low"], entry["high"] = self._seen.ends[column.leaf][:, column.index].tolist()
            entries.append(entry)
        return entries

    def _name(self, leaf: Leaf, k: int) -> str:
        if not leaf.key and self._seen is not None and len(self._seen.names) == leaf.entries:
            return self._seen.names[k]
        name = leaf.key or "observation"
        if leaf.is_whole or (leaf.key and leaf.entries == 1) or not leaf.space.shape:
            return name
        return f"{name}[:, {k}]" if len(leaf.space.shape) == 2 else f"{name}[{k}]"

    def _is_row(self, given: Any) -> bool:
        keys = set(self._space) if isinstance(self._space, Mapping) else None
        if not hasattr(given, "keys"):
            return False
        return set(given.keys()) != keys or any(isinstance(given[key], str) for key in keys or ())

    def _numbers(self, observation: Any) -> nested.Tree:
        """Unlike acting, this takes a NaN, and a value outside its space."""
        if self._table is not None and self._is_row(observation):
            return self._table.observation(observation, self._space, lenient=True)
        arrays = []
        for path, space, _ in action_parts(self._space):
            try:
                value = reduce(getitem, path, observation)
                value = observation_reader(space)(value) if isinstance(space, Entities) else value
                arrays.append(np.array(value, np.float64))
            except (BadOutput, LookupError, TypeError, ValueError) as error:
                raise UsageError(f"It is no observation of {self._space}: {error!r}.") from error
            if arrays[-1].shape != space.shape:
                raise UsageError(f"An observation of {space} cannot have shape {arrays[-1].shape}.")
        return from_parts(self._space, iter(arrays))
