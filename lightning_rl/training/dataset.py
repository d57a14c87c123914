"""The dataset that feeds `training_step` from the buffer."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from lightning_rl.buffers.base import Buffer
from lightning_rl.core import nested
from lightning_rl.core.errors import UsageError
from lightning_rl.core.records import Batch
from lightning_rl.schedules import Clock
from lightning_rl.system.transfers import send
from lightning_rl.training.stopwatch import Stopwatch

_NO_INDEX = -1
NO_LOADER_WORKERS = (
    "DataLoader workers would each sample from a stale copy of the buffer, and never see new "
    "steps or priorities. Use 0; data.env.workers steps the environments in parallel."
)


@dataclass
class Item:
    """One Lightning batch: the minibatches of several updates, for each sampler.

    Lightning's hooks, the copy to the device and the wait for the errors are then paid once for
    all of them. During warm-up an item has no updates.

    Attributes:
        batches: tensors of [updates * B, ...], one minibatch after another.
        indices: the same transitions' indices, which stay on the host.
    """

    updates: int
    batches: dict[str, Batch]
    indices: dict[str, np.ndarray]
    buffer: Buffer

    def to(self, device: torch.device) -> "Item":
        if device.type == "cpu":
            return self
        batches = {name: x.map(partial(send, device=device)) for name, x in self.batches.items()}
        return Item(self.updates, batches, self.indices, self.buffer)

    def update_priorities(self, sampler: str, errors: np.ndarray) -> None:
        if errors.ndim < 3:
            self.buffer.update_priorities(self.indices[sampler], errors.ravel(), sampler)
            return
        for k, index in enumerate(self.indices[sampler].T):
            if index[0] != _NO_INDEX:
                self.buffer.update_priorities(index, errors[..., k].ravel(), f"{sampler}.{k}")


class ExperienceDataset(IterableDataset[Item]):
    """Yields the minibatches of the updates that are due, until the run ends. It has no state.

    No item reaches across one of `breaks`, which are counts of a round's updates. `copies` names
    the samplers that stand for several of the buffer's; see `LossSpec.copies`. Only a sampler that
    `is_due` is drawn from.

    Examples:
        >>> data = rl.RLDataModule("CartPole-v1", total_steps=512)
        >>> rl.Trainer().fit(rl.DQN(), datamodule=data)
        >>> print(len(data.dataset.buffer))
    """

    def __init__(
        self,
        buffer: Buffer,
        clock: Clock,
        samplers: Sequence[str],
        *,
        batch_size: int,
        max_updates: int,
        max_items: int,
        breaks: Sequence[int] = (),
        copies: Mapping[str, Sequence[str]] | None = None,
        is_due: Callable[[str], bool] = bool,
    ) -> None:
        self.buffer = buffer
        self.clock = clock
        self.samplers = samplers
        self.batch_size = batch_size
        self.max_updates = max_updates
        self.max_items = max_items
        self.breaks = breaks
        self.copies = copies or {}
        self.is_due = is_due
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
            updates = min(ends + [end for end in self.breaks if end > made]) - made
            with self.stopwatch.timing("sampling"):
                drawn = self._draw(updates) if updates else {}
                batches = {name: batch.map(torch.from_numpy) for name, batch in drawn.items()}
            yield Item(updates, batches, {name: x.index for name, x in drawn.items()}, self.buffer)

    def _draw(self, updates: int) -> dict[str, Batch]:
        batches: dict[str, Batch] = {}
        drawn: list[Batch] = []
        for name in filter(self.is_due, self.samplers):
            parts = self.copies.get(name, [name])
            for part in parts:
                if drawn and self.buffer.drawable(part) < self.batch_size:
                    drawn.append(_as_padding(drawn[0]))
                else:
                    drawn.append(self.buffer.sample_many(updates, self.batch_size, part))
            batches[name] = side_by_side(drawn[-len(parts) :]) if name in self.copies else drawn[-1]
        return batches


def side_by_side(batches: Sequence[Batch]) -> Batch:
    """Join K batches of [B, ...] into one of [B, K, ...]."""
    return Batch(*nested.join([x.as_tree() for x in batches], lambda parts: np.stack(parts, 1)))


def _as_padding(batch: Batch) -> Batch:
    index = np.full_like(batch.index, _NO_INDEX)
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
