"""What the processes of one run do together. With one process, each call costs nothing."""

import atexit
import functools
import gc
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import pytorch_lightning as pl
import torch
import torch.distributed as dist
from torch import Tensor

from lightning_rl.errors import RunError, UsageError

T = TypeVar("T")


class Ranks:
    """Every rank must make the same calls in the same order."""

    def __init__(self, trainer: pl.Trainer) -> None:
        self.size = trainer.world_size
        self.rank = trainer.global_rank
        self.per_machine = trainer.num_devices
        self.device = trainer.strategy.root_device

    def sum(self, tensor: Tensor) -> Tensor:
        """Sum `tensor` in place, and return it."""
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor

    def total(self, count: int) -> int:
        return count if self.size == 1 else int(self.sum(torch.tensor(count, device=self.device)))

    def max(self, *values: int) -> Sequence[int]:
        if self.size == 1:
            return values
        tensor = torch.tensor(values, device=self.device)
        dist.all_reduce(tensor, dist.ReduceOp.MAX)
        return tensor.tolist()

    def mean(self, tensors: list[Tensor]) -> list[Tensor]:
        """Return the means of `tensors`, exchanged as one message."""
        if self.size == 1 or not tensors:
            return tensors
        flat = self.sum(torch.cat([tensor.flatten() for tensor in tensors])).div_(self.size)
        parts = flat.split([tensor.numel() for tensor in tensors])
        return [part.view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]

    def gather(self, value: T) -> list[T]:
        values: list[Any] = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def each(self, action: Callable[[], T]) -> list[T]:
        """Run `action` on every rank. If it fails on one, it fails on all, with that cause."""
        result, failure = None, None
        try:
            result = action()
        except (UsageError, RunError) as error:
            failure = error
        outcomes: list[Any] = self.gather((result, failure))
        for _, error_of_rank in outcomes:
            if error_of_rank is not None:
                failure = failure or error_of_rank
                failure.is_shared = True  # type: ignore[union-attr]
                raise failure
        return [result for result, _ in outcomes]

    def first(self, action: Callable[[], T]) -> T:
        """Run `action` on rank 0, and give all ranks its result or its failure."""
        results: list[Any] = self.each(action if self.rank == 0 else lambda: None)
        result: T = results[0]
        return result


@functools.cache
def leave_group_at_exit() -> None:
    """End gloo's threads before Python ends, as Lightning does only for NCCL's.

    A thread that frees the last message's tensors any later aborts the process.
    """

    @atexit.register
    def leave() -> None:
        if dist.is_initialized():
            dist.destroy_process_group()
            gc.collect()  # The threads last as long as anything refers to the group.
