"""Signals that ask a run to save and stop."""

import math
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.plugins.environments import SLURMEnvironment

from lightning_rl.core.errors import notices
from lightning_rl.system.notebook import is_interactive
from lightning_rl.training.lightning import internals

# A scheduler that signals a job and its processes reaches some of them twice at once.
_SECONDS_APART, _SECONDS_OF_PATIENCE, _SECONDS_TO_END = 0.1, 0.5, 3.0
_ROOMS = {"envs": "lightning_rl.envs.", "saving": "lightning_rl.training.saving."}


class Abandon(BaseException):
    """Breaks off an environment's call, at a second signal."""


class StopSignals:
    """Only notes a signal, so that the run can save at the end of its item.

    Lightning's own handlers are never set: they end a run unsaved and with status 0, or start a
    collective from inside the handler.
    """

    def __init__(self) -> None:
        self.received = 0
        self._requeue_signal: int | None = None
        self._interrupted = False
        self._first_time = math.inf

    @contextmanager
    def noted(self, trainer: pl.Trainer) -> Iterator[None]:
        """Note signals within this block, from before Lightning has started anything."""
        self.received, self._interrupted, self._requeue_signal = 0, False, None
        self._first_time = math.inf
        cluster = internals.cluster_of(trainer)
        if isinstance(cluster, SLURMEnvironment):
            self._requeue_signal = cluster.requeue_signal if cluster.auto_requeue else None
        elif "SLURM_JOB_ID" in os.environ:
            self._requeue_signal = signal.SIGUSR1
        originals = self.install()
        try:
            with self._watched(), internals.without_signal_handlers(trainer):
                yield
        except Abandon:
            raise SystemExit(128 + self.received) from None
        finally:
            for number, handler in originals.items():
                signal.signal(number, handler)

    def install(self) -> dict[int, Any]:
        """Set the handlers, and return those that they replace."""
        if threading.current_thread() is not threading.main_thread():
            return {}
        return {x: signal.signal(x, self._note) or signal.SIG_DFL for x in self._numbers()}

    def requeue_if_asked(self) -> None:
        if self.received != self._requeue_signal:
            return
        array, task = os.environ.get("SLURM_ARRAY_JOB_ID"), os.environ.get("SLURM_ARRAY_TASK_ID")
        job = f"{array}_{task}" if array and task else os.environ.get("SLURM_JOB_ID", "")
        try:
            subprocess.run(["scontrol", "requeue", job], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            notices.warning("The run is saved, but job %s was not requeued: %s", job, error)

    def _note(self, number: int, frame: FrameType | None) -> None:
        # To quit at once would take a notebook's variables along.
        if number == signal.SIGINT and not is_interactive():
            if self._interrupted:
                os._exit(128 + number)
            self._interrupted = True
            os.write(2, b"\nSaving before stopping. Ctrl-C again quits at once.\n")
        if not self.received:
            self.received, self._first_time = number, time.monotonic()
        is_second = time.monotonic() - self._first_time > _SECONDS_APART
        if is_second and _is_within(frame, "envs") and not _is_within(frame, "saving"):
            raise Abandon

    @contextmanager
    def _watched(self) -> Iterator[None]:
        """Python runs no handler while compiled code hangs, but it does write to this socket."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        reader, writer = socket.socketpair()
        writer.setblocking(False)
        before = signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
        watcher = threading.Thread(target=_watch, args=(reader, self._numbers()), daemon=True)
        watcher.start()
        try:
            yield
        finally:
            signal.set_wakeup_fd(before)
            writer.shutdown(socket.SHUT_RDWR)
            watcher.join()
            writer.close()
            reader.close()

    def _numbers(self) -> list[int]:
        on_windows = getattr(signal, "SIGBREAK", None)  # How a sweep stops its runs there.
        return list(filter(None, (signal.SIGINT, signal.SIGTERM, on_windows, self._requeue_signal)))


def _watch(reader: socket.socket, numbers: list[int]) -> None:
    """Say what a signalled run waits for. After a second signal, end one that is still stuck."""
    times: list[float] = []
    number, has_spoken = 0, False
    while True:
        if select.select([reader], [], [], _SECONDS_APART if times else None)[0]:
            if not (data := reader.recv(1)):
                return
            if data[0] in numbers and (not times or time.monotonic() - times[0] > _SECONDS_APART):
                number, times = data[0], [*times, time.monotonic()]
        frame = sys._current_frames()[threading.main_thread().ident or 0]
        if not times or _is_within(frame, "saving"):
            continue
        if not has_spoken and time.monotonic() - times[0] > _SECONDS_OF_PATIENCE:
            has_spoken = True
            what = "an environment" if _is_within(frame, "envs") else "the item in progress"
            place = f"{frame.f_code.co_filename}:{frame.f_lineno}, in {frame.f_code.co_name}"
            text = f"Waiting for {what} ({place}) before saving. A second signal ends the run.\n"
            os.write(2, text.encode())
        is_stuck = len(times) > 1 and time.monotonic() - times[1] > _SECONDS_TO_END
        if is_stuck and not (number == signal.SIGINT and is_interactive()):
            os._exit(128 + number)


def _is_within(frame: FrameType | None, room: str) -> bool:
    modules = (x.f_globals.get("__name__", "") for x, _ in traceback.walk_stack(frame))
    return any(name.startswith(_ROOMS[room]) for name in modules)
