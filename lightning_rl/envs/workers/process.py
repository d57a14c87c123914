"""The transport to a worker: its process, its pipes, and the memory that it shares."""

import math
import mmap
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import IO, Any, cast

from lightning_rl.envs.records import EnvFailure

_SECONDS_TO_CLOSE = 5
# A worker times each step and reset itself. Only one that is stuck in compiled code needs killing.
_CALLS_PER_ENV, _SECONDS_TO_REBUILD = 3, 2
_SECONDS_PER_LOOK = 0.1
_ALIGNMENT = 64
# A small array crosses the pipe with the message at no cost.
_SMALLEST_SHARED_BYTES = 512


class WorkerProcess:
    """A child process that answers on its standard output, and exits when its input closes.

    `program` is a module that calls `run_worker`.
    """

    def __init__(
        self,
        rows: int = 1,
        step_timeout: float | None = None,
        program: str = "lightning_rl.envs.workers.main",
    ) -> None:
        self._rows, self._step_timeout, self.is_waited_for = rows, step_timeout, False
        self._looks, self._last_look, self._was_late = 0, math.inf, False
        self._process = subprocess.Popen(
            [sys.executable, "-m", program],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            start_new_session=True,  # Ctrl-C is for the trainer, which needs its workers to save.
        )
        self._requests = cast("IO[bytes]", self._process.stdin)
        self._replies = cast("IO[bytes]", self._process.stdout)
        if step_timeout is not None:
            threading.Thread(target=self._kill_if_late, daemon=True).start()

    def send(self, message: Any, *, is_answered: bool = True) -> None:
        self.is_waited_for = is_answered
        with suppress(OSError):  # `receive` reports the death. On Windows it is no broken pipe.
            pickle.dump(message, self._requests, pickle.HIGHEST_PROTOCOL)
            self._requests.flush()

    def receive(self, *, is_timed: bool = False) -> Any:
        """Return the answer to what was sent, or raise it if it is an error."""
        if is_timed and self._step_timeout is not None:
            seconds = _CALLS_PER_ENV * self._rows * self._step_timeout + _SECONDS_TO_REBUILD
            self._last_look = self._looks + seconds / _SECONDS_PER_LOOK
        try:
            reply = pickle.load(self._replies)
        except (EOFError, OSError, pickle.UnpicklingError):
            reply = EnvFailure(f"its worker process {self._fate()}.")
        finally:
            self._last_look = math.inf
        self.is_waited_for = False
        if isinstance(reply, Exception):
            raise reply
        return reply

    def _kill_if_late(self) -> None:
        """Time is counted in looks, so that time in which the job is suspended does not count."""
        while self._process.poll() is None:
            time.sleep(_SECONDS_PER_LOOK)
            self._looks += 1
            if self._looks > self._last_look:
                self._was_late = True
                self._process.kill()

    def _fate(self) -> str:
        code = self._process.wait()
        if self._was_late:
            limit = f"data.env.step_timeout={self._step_timeout:g}"
            return f"did not answer within {limit} seconds per call, and was killed"
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
        return f"died: it {how}"

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        with suppress(OSError):
            self._requests.close()
        self._replies.close()
        try:
            self._process.wait(1 if self.is_waited_for else _SECONDS_TO_CLOSE)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        if hasattr(os, "killpg"):  # Whatever its environments started and left behind.
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)


class SharedArrays:
    """Maps a file, to spare the pipe. `unpack`'s arrays lie in it, until the next `pack`."""

    def __init__(self, file: IO[bytes]) -> None:
        self._memory = memoryview(mmap.mmap(file.fileno(), 0))

    @classmethod
    def create(cls, file: IO[bytes], size: int) -> "SharedArrays":
        file.write(bytes(size))  # A full disk is an error now, and would be a crash later.
        file.flush()
        return cls(file)

    @classmethod
    def open(cls, path: str) -> "SharedArrays":
        """Windows lets a temporary file be opened again only as one."""
        with os.fdopen(os.open(path, os.O_RDWR | getattr(os, "O_TEMPORARY", 0)), "rb+") as file:
            return cls(file)

    def pack(self, message: Any) -> tuple[bytes, list[tuple[int, int]]]:
        """Return the pickled `message` without the arrays that fit here, and where those lie."""
        spans: list[tuple[int, int]] = []

        def stays_in_message(buffer: pickle.PickleBuffer) -> bool:
            data, start = buffer.raw(), -(-spans[-1][1] // _ALIGNMENT) * _ALIGNMENT if spans else 0
            if not _SMALLEST_SHARED_BYTES <= len(data) <= len(self._memory) - start:
                return True
            self._memory[start : start + len(data)] = data
            spans.append((start, start + len(data)))
            return False

        return pickle.dumps(message, 5, buffer_callback=stays_in_message), spans

    def unpack(self, message: bytes, spans: list[tuple[int, int]]) -> Any:
        return pickle.loads(message, buffers=[self._memory[start:stop] for start, stop in spans])
