"""From drawn slots to a minibatch: a window, its transforms, and the fold."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from lightning_rl.buffers.reading.folding import INNER, VALID, as_transitions, fold, inner_steps
from lightning_rl.buffers.reading.hindsight import Hindsight
from lightning_rl.buffers.reading.sequences import (
    EPISODE_START,
    RESTART,
    SEQUENCE_START,
    STATE,
    Sequences,
)
from lightning_rl.buffers.storage.storage import Storage
from lightning_rl.buffers.storage.window import Window
from lightning_rl.core import nested
from lightning_rl.core.records import Batch


@dataclass(frozen=True)
class Reader:
    """Gives transitions, or folded `sequences` (Kapturowski et al., 2019).

    Attributes:
        inner: whether a batch holds the `INNER` steps.
        follows, where: by sampler, the extra fields of `LossSpec.follows` and `LossSpec.where`.
    """

    gamma: float
    hindsight: Hindsight | None = None
    sequences: Sequences | None = None
    inner: bool = False
    follows: Mapping[str, str] = field(default_factory=dict)
    where: Mapping[str, str | None] = field(default_factory=dict)

    def __call__(
        self,
        storage: Storage,
        slots: np.ndarray,
        weight: np.ndarray,
        sampler: str,
        rng: np.random.Generator,
    ) -> Batch:
        if self.sequences is not None:
            batch = self._folded(storage, self._window(storage, slots, sampler), weight, sampler)
        else:  # The same as a folded window of one transition, in a fraction of the time.
            batch = storage.read(slots, self.gamma, weight, self.follows.get(sampler))
            if self.inner:
                batch.extras[INNER] = inner_steps(self._window(storage, slots, sampler), self.gamma)
        if self.hindsight is None or not (rows := self.hindsight.rows(len(slots), rng)).size:
            return batch
        window = self.hindsight(storage, self._window(storage, slots[rows], sampler), rng)
        changed = self._folded(storage, window, weight[rows], sampler)
        if self.sequences is not None:
            changed.extras[STATE][:] = 0  # It was made under the old goal.
        return Batch(*nested.with_rows(batch.as_tree(), rows, changed.as_tree()))

    def _window(self, storage: Storage, slots: np.ndarray, sampler: str) -> Window:
        runs, follows = self.sequences or Sequences(1), self.follows.get(sampler)
        window = storage.window(slots, runs.burn_in, runs.length + storage.n_step - 1)
        return window if follows is None else replace(window, followed=window.extras[follows] != 0)

    def _folded(self, storage: Storage, window: Window, weight: np.ndarray, sampler: str) -> Batch:
        own = window.extras.keys() - {STATE, EPISODE_START, SEQUENCE_START}
        window = replace(window, extras={name: window.extras[name] for name in own})
        batch = fold(window, self.gamma, storage.n_step, inner=self.inner)
        batch.weight, batch.index = weight, storage.numbers(window.slots[:, 0])
        if self.sequences is None:
            return as_transitions(batch, batch.obs, np.arange(len(weight))[:, None])
        if where := self.where.get(sampler):
            batch.extras[VALID] &= batch.extras[where] != 0
        columns = np.arange(window.before + window.slots.shape[1] + 1)
        batch.extras[RESTART] = columns == window.first[:, None]
        batch.extras[STATE] = storage.extras(window.earliest)[STATE][:, None]
        return batch
