"""The processes that Lightning starts for the other ranks of one machine."""

import subprocess
from typing import Any

import pytorch_lightning as pl

from lightning_rl.training.lightning import internals

# How gloo and NCCL say that the other end of a collective is gone.
_LOST_PEER = ("closed by peer", "reset by peer", "Broken pipe", "remote process exited")


class Children(pl.Callback):
    """Lets rank 0 end with its own message and status, and leave no process behind.

    Lightning watches its children from a thread, and answers any non-zero exit by killing rank 0.
    Once rank 0 knows that the run is over, it takes them off that watch.
    """

    def __init__(self) -> None:
        self._taken: list[subprocess.Popen[bytes]] = []

    def on_exception(self, trainer: pl.Trainer, *_: Any) -> None:
        self._take(trainer)

    def reap(self, trainer: pl.Trainer, seconds: float) -> None:
        """Wait for each child to exit, and kill one that takes longer than `seconds`."""
        self._take(trainer)
        while self._taken:
            child = self._taken.pop()
            try:
                child.wait(seconds)
            except subprocess.TimeoutExpired:
                child.kill()
                child.wait()

    def _take(self, trainer: pl.Trainer) -> None:
        self._taken += internals.take_child_ranks(trainer)


def is_lost_peer(error: BaseException) -> bool:
    return isinstance(error, RuntimeError) and any(text in str(error) for text in _LOST_PEER)
