"""The dataset that feeds `training_step` from the buffer."""

import sys
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from lightning_rl.buffers.base import Buffer
from lightning_rl.core import nested
from lightning_rl.core.errors import UsageError
from lightning_rl.core.records import Batch
from lightning_rl.schedules import Clock
from lightning_rl.training.stopwatch import Stopwatch
from lightning_rl.training.update.item import NO_INDEX, Item
from lightning_rl.training.update.losses import LossSpec

NO_LOADER_WORKERS = (
    "DataLoader workers would each sample from a stale copy of the buffer, and never see new "
    "steps or priorities. Use 0; data.env.workers steps the environments in parallel."
)


class ExperienceDataset(IterableDataset[Item]):
    """Yields the minibatches of the updates that are due, until the run ends. It has no state.

    It draws for the `losses` that are due, and ends an item where one's `first_updates` do.

    Examples:
        >>> data = rl.RLDataModule("CartPole-v1", total_steps=512)
        >>> rl.Trainer().fit(rl.DQN(), datamodule=data)
        >>> print(len(data.dataset.buffer))
    """

    def __init__(
        self,
        buffer: Buffer,
        clock: Clock,
        losses: Collection[LossSpec],
        *,
        batch_size: int,
        max_updates: int,
        max_items: int,
    ) -> None:
        self.buffer = buffer
        self.clock = clock
        self.batch_size = batch_size
        self.max_updates = max_updates
        self.max_items = max_items
        self._losses = list(losses)
        self._by_sampler = {x.sampler: x for x in losses}
        self._breaks = [x.first_updates for x in losses if x.first_updates]
        self._optional = {name for x in losses for name in x.optional_samplers}
        self._steady = [name for x in losses if x.is_always_due for name in x.samplers]
        self.stopwatch = Stopwatch()

    def __len__(self) -> int:
        # With no length Lightning would fetch an item ahead: before the last priorities are in,
        # and lost at a checkpoint. With a far larger one, its progress bar's time left overflows.
        return min(self.max_items, sys.maxsize)

    def __iter__(self) -> Iterator[Item]:
        if get_worker_info() is not None:
            raise UsageError(NO_LOADER_WORKERS)
        while True:
            made = self.clock.round_updates
            ends = [
                made + self.clock.updates_owed,
                (made // self.max_updates + 1) * self.max_updates,
            ]
            updates = min(ends + [end for end in self._breaks if end > made]) - made
            with self.stopwatch.timing("sampling"):
                drawn = self._draw(updates) if updates else {}
                batches = {name: batch.map(torch.from_numpy) for name, batch in drawn.items()}
            yield Item(updates, batches, {name: x.index for name, x in drawn.items()}, self.buffer)

    def can_draw(self) -> bool:
        return self.buffer.can_sample(self.batch_size) and any(map(self._is_ready, self._steady))

    def _is_ready(self, sampler: str) -> bool:
        return sampler not in self._optional or self.buffer.drawable(sampler) >= self.batch_size

    def _draw(self, updates: int) -> dict[str, Batch]:
        due = {x.sampler for x in self._losses if x.is_due(self.clock)}
        specs = [x for name, x in self._by_sampler.items() if name in due]
        drawn = {
            name: self.buffer.sample_many(updates, self.batch_size, name)
            for spec in specs
            for name in filter(self._is_ready, spec.samplers)
        }
        for spec in (x for x in specs if x.copies):
            first = next(iter(drawn.values()))
            copies = [drawn.get(name) or _as_padding(first) for name in spec.samplers]
            drawn[spec.sampler] = side_by_side(copies)
        return {x.sampler: drawn[x.sampler] for x in specs}


def side_by_side(batches: Sequence[Batch]) -> Batch:
    """Join K batches of [B, ...] into one of [B, K, ...]."""
    return Batch(*nested.join([x.as_tree() for x in batches], lambda parts: np.stack(parts, 1)))


def _as_padding(batch: Batch) -> Batch:
    index = np.full_like(batch.index, NO_INDEX)
    return replace(batch, weight=np.zeros_like(batch.weight), index=index)


class PassThroughLoader(DataLoader[Any]):
    """Hands on a dataset's items as they are, in this process."""

    def __init__(self, dataset: Any, **kwargs: Any) -> None:
        kwargs["batch_size"] = None
        super().__init__(dataset, **kwargs)

    def __iter__(self) -> Any:
        # DataLoader's own iterator draws from the global generator, which would move a resume.
        return iter(self.dataset)

    # Lightning warns when it resumes a loader without these. The state is the buffer's.
    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass
