"""What a run computes with: how many CPU threads, whether a GPU, and which of its kernels."""

import copy
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pytorch_lightning as pl
import torch
from torch import nn

from lightning_rl.core.errors import notices
from lightning_rl.settings import checks
from lightning_rl.training.context import data_of
from lightning_rl.training.datamodule import RLDataModule
from lightning_rl.training.learner import Learner

# In weights times batch size. With less than this to do, a thread costs more to wake than it saves.
WORK_A_THREAD = 16_000_000


class Threads(pl.Callback):
    """Sets the count during training. By default it is as many as an update keeps busy."""

    def __init__(self, threads: int | None) -> None:
        self._threads = None if threads is None else checks.count("trainer.threads", threads)
        self._before: int | None = None

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        threads = self._threads
        if threads is None and "OMP_NUM_THREADS" not in os.environ:
            threads = _useful_threads(pl_module, data_of(trainer).batch_size)
        if threads is not None:
            self._before = torch.get_num_threads()
            torch.set_num_threads(threads)

    def restore(self) -> None:
        if self._before is not None:
            torch.set_num_threads(self._before)
            self._before = None


def work_of(module: nn.Module, batch_size: int) -> float:
    if any(isinstance(layer, nn.Conv2d) for layer in module.modules()):
        return math.inf  # Its weights work at every pixel, so their number says little.
    return sum(p.numel() for p in module.parameters() if p.requires_grad) * batch_size


def _useful_threads(module: nn.Module, batch_size: int) -> int:
    return int(min(max(work_of(module, batch_size) / WORK_A_THREAD, 1), torch.get_num_threads()))


def needs_gpu(model: Learner, data: RLDataModule) -> bool:
    """Acting waits for a GPU at every step, which only an update too large for one core repays."""
    if model.spaces is None:
        model = copy.deepcopy(model)  # The run builds its own networks, from its seed.
        was_quiet, notices.disabled = notices.disabled, True  # The run gives these notices too.
        try:
            with torch.random.fork_rng(devices=[]):
                model.build_for(data.read_spaces())
        finally:
            notices.disabled = was_quiet
    return work_of(model, data.batch_size) > WORK_A_THREAD


@contextmanager
def deterministic_kernels(device: torch.device, settings: Mapping[str, Any]) -> Iterator[None]:
    """Within a block, sums come out the same every time, unless `settings` ask otherwise."""
    if device.type != "cuda" or "deterministic" in settings or settings.get("benchmark"):
        yield
        return
    cudnn = torch.backends.cudnn
    cudnn_before = cudnn.deterministic, cudnn.benchmark
    was_on = torch.are_deterministic_algorithms_enabled()
    only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    cudnn.deterministic, cudnn.benchmark = True, False
    # A user's layer that has no such kernel should still train. Torch then names it.
    torch.use_deterministic_algorithms(True, warn_only=only_warned or not was_on)
    try:
        yield
    finally:
        cudnn.deterministic, cudnn.benchmark = cudnn_before
        torch.use_deterministic_algorithms(was_on, warn_only=only_warned)
