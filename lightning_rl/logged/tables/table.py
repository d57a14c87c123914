"""A table that has been read: its columns in order of time, and the rows that make steps."""

import hashlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lightning_rl.logged.columns import EPISODES, SIGNALS
from lightning_rl.logged.tables.names import Label, label_key


class Series(NamedTuple):
    """One column.

    Attributes:
        values: [rows] in float32, and NaN where one is missing. With `labels`, places among those.
        is_ordered: whether the labels' order was given, and not found by sorting.
    """

    name: str
    unit: str
    values: np.ndarray
    labels: list[Label] | None = None
    is_ordered: bool = False


@dataclass
class Table:
    """A step's next observation is the following row's, unless it is terminated.

    Attributes:
        steps: [M] the rows that are steps.
        terminated, truncated, episodes: [M]. A cut within an episode leaves its number as it is.
        notes: what was inferred about the rows, as sentences.
    """

    observations: list[Series]
    actions: list[Series]
    reward: Series
    signals: list[Series]
    steps: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    episodes: np.ndarray
    notes: list[str]

    def extras(self) -> dict[str, np.ndarray]:
        """Return the steps' episodes [M], and any signals [M, signals]."""
        signals = [x.values[self.steps] for x in self.signals]
        return {EPISODES: self.episodes} | ({SIGNALS: np.column_stack(signals)} if signals else {})

    def fingerprint(self) -> str:
        """Return a digest that is the same however the table was saved."""
        digest = hashlib.sha256()
        for series in (*self.observations, *self.actions, self.reward, *self.signals):
            digest.update(repr(list(map(label_key, series.labels or ()))).encode())
            digest.update(series.values.data)
        for values in (self.steps, self.terminated, self.truncated, self.episodes):
            digest.update(values.data)
        return digest.hexdigest()
