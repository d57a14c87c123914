"""What the processes of one run do together. With one process, each call costs nothing.

Only gradients cross between GPUs. All else goes over the CPU, where a rank that waits notices at
once that another has ended; under NCCL it would wait for half an hour.
"""

import atexit
import functools
import gc
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import pytorch_lightning as pl
import torch
import torch.distributed as dist
from torch import Tensor

from lightning_rl.core.errors import RunError, UsageError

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
            dist.all_reduce(on_host := tensor.cpu(), group=_cpu_group())
            tensor.copy_(on_host)
        return tensor

    def total(self, count: int) -> int:
        return count if self.size == 1 else int(self.sum(torch.tensor(count)))

    def max(self, *values: int) -> Sequence[int]:
        if self.size == 1:
            return values
        tensor = torch.tensor(values, dtype=torch.int64)
        dist.all_reduce(tensor, dist.ReduceOp.MAX, _cpu_group())
        return tensor.tolist()

    def any(self, flag: bool) -> bool:
        return bool(self.max(flag)[0])

    def mean(self, tensors: list[Tensor]) -> list[Tensor]:
        """Return the means of `tensors`, each laid out as it was. They cross on their device."""
        if self.size == 1 or not tensors:
            return tensors
        dist.all_reduce(flat := torch.cat([tensor.flatten() for tensor in tensors]))
        parts = flat.div_(self.size).split([tensor.numel() for tensor in tensors])
        return [laid_out_like(x.view(y.shape), y) for x, y in zip(parts, tensors, strict=True)]

    def gather(self, value: T) -> list[T]:
        values: list[Any] = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, _cpu_group())
        return values

    def gather_on_first(self, value: T) -> list[T]:
        """As `gather` on rank 0. The others get an empty list, and need no room for it."""
        values: list[Any] = [value] * self.size * (self.rank == 0)
        if self.size > 1:
            dist.gather_object(value, values or None, dst=0, group=_cpu_group())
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


def laid_out_like(tensor: Tensor, weight: Tensor) -> Tensor:
    """Fused optimizers walk memory and not indices, so the strides must agree."""
    return tensor if tensor.stride() == weight.stride() else torch.empty_like(weight).copy_(tensor)


def _cpu_group() -> Any:
    return _cpu_group_beside(dist.group.WORLD)


@functools.lru_cache(maxsize=1)
def _cpu_group_beside(world: Any) -> Any:
    return dist.new_group(backend="gloo")


@functools.cache
def leave_group_at_exit() -> None:
    """End gloo's threads before Python ends, as Lightning does only for NCCL's.

    A thread that frees the last message's tensors any later aborts the process.
    """

    @atexit.register
    def leave() -> None:
        if dist.is_initialized():
            _cpu_group_beside.cache_clear()
            dist.destroy_process_group()
            gc.collect()  # The threads last as long as anything refers to the group.


def abandon_group_at_exit() -> None:
    """For a rank that has failed alone: leaving an NCCL group would wait for all the others."""
    if dist.is_initialized() and dist.get_backend() != "gloo":

        @atexit.register  # The last to be registered runs first.
        def abandon() -> None:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(1)
