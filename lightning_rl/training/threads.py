"""How many CPU threads torch trains with."""

import os

import pytorch_lightning as pl
import torch
from torch import nn

from lightning_rl import checks

# Below this, waking other threads costs more than they save.
_SMALLEST_THREADED_NETWORK = 1_000_000


class Threads(pl.Callback):
    """Sets the count during training. By default a small network without convolutions gets one."""

    def __init__(self, threads: int | None) -> None:
        self._threads = None if threads is None else checks.count("trainer.threads", threads)
        self._before: int | None = None

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        threads = self._threads
        if threads is None and "OMP_NUM_THREADS" not in os.environ and _is_small(pl_module):
            threads = 1
        if threads is not None:
            self._before = torch.get_num_threads()
            torch.set_num_threads(threads)

    def restore(self) -> None:
        if self._before is not None:
            torch.set_num_threads(self._before)
            self._before = None


def _is_small(module: nn.Module) -> bool:
    weights = sum(p.numel() for p in module.parameters() if p.requires_grad)
    convolves = any(isinstance(layer, nn.Conv2d) for layer in module.modules())
    return weights < _SMALLEST_THREADED_NETWORK and not convolves
