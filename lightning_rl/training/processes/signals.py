"""Signals that ask a run to save and stop."""

import os
import signal
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.plugins.environments import SLURMEnvironment

from lightning_rl.errors import notices


class StopSignals:
    """Only notes a signal, so that the run can save at the end of its item.

    Lightning's own handlers are replaced, not chained: they raise in mid-update, or start a
    collective from inside the handler.
    """

    def __init__(self) -> None:
        self.received = 0
        self._requeue_signal: int | None = None
        self._interrupted = False

    @contextmanager
    def noted(self, trainer: pl.Trainer) -> Iterator[None]:
        """Note signals within this block, from before Lightning has started anything."""
        self.received, self._interrupted, self._requeue_signal = 0, False, None
        cluster = trainer._accelerator_connector.cluster_environment
        if isinstance(cluster, SLURMEnvironment):
            self._requeue_signal = cluster.requeue_signal if cluster.auto_requeue else None
        elif "SLURM_JOB_ID" in os.environ:
            self._requeue_signal = signal.SIGUSR1
        originals = self.install()
        try:
            yield
        finally:
            for number, handler in originals.items():
                signal.signal(number, handler)

    def install(self) -> dict[int, Any]:
        """Set the handlers, and return those that they replace."""
        if threading.current_thread() is not threading.main_thread():
            return {}
        numbers = filter(None, (signal.SIGINT, signal.SIGTERM, self._requeue_signal))
        return {number: signal.signal(number, self._note) or signal.SIG_DFL for number in numbers}

    def requeue_if_asked(self) -> None:
        if self.received != self._requeue_signal:
            return
        array, task = os.environ.get("SLURM_ARRAY_JOB_ID"), os.environ.get("SLURM_ARRAY_TASK_ID")
        job = f"{array}_{task}" if array and task else os.environ.get("SLURM_JOB_ID", "")
        try:
            subprocess.run(["scontrol", "requeue", job], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            notices.warning("The run is saved, but job %s was not requeued: %s", job, error)

    def _note(self, number: int, _: Any) -> None:
        if number == signal.SIGINT:
            if self._interrupted:
                os._exit(128 + number)
            self._interrupted = True
            os.write(2, b"\nSaving before stopping. Ctrl-C again quits at once.\n")
        self.received = self.received or number
