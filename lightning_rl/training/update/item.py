"""What `training_step` is given."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from lightning_rl.buffers.base import Buffer
from lightning_rl.core.records import Batch
from lightning_rl.system.transfers import send

# The index of a row that is padding.
NO_INDEX = -1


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

    def update_priorities(self, sampler: str, errors: np.ndarray, made: slice) -> None:
        """Take the `errors` [updates, B, ...] of those of the item's updates that a loss `made`."""
        indices = self.indices[sampler]
        if made.step > 1:
            indices = np.concatenate(np.split(indices, self.updates)[made])
        if errors.ndim < 3:
            self.buffer.update_priorities(indices, errors.ravel(), sampler)
            return
        for k, index in enumerate(indices.T):
            if index[0] != NO_INDEX:
                self.buffer.update_priorities(index, errors[..., k].ravel(), f"{sampler}.{k}")
