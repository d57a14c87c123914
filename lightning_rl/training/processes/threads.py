"""How many CPU threads torch trains with."""

import math
import os

import pytorch_lightning as pl
import torch
from torch import nn

from lightning_rl.settings import checks
from lightning_rl.training.context import data_of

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
