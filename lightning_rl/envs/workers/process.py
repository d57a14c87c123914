"""The trainer's end of one worker process."""

import os
import pickle
import select
import signal
import subprocess
import sys
from contextlib import suppress
from typing import IO, Any, cast

from lightning_rl.envs.records import EnvFailure, Episode
from lightning_rl.envs.workers.shared_arrays import SharedArrays

_SECONDS_TO_CLOSE = 5
# A worker times each step and reset itself. Only one that is stuck in compiled code needs killing.
_CALLS_PER_ENV, _SECONDS_TO_REBUILD = 3, 2


class WorkerProcess:
    """A child process that answers on its standard output, and exits when its input closes."""

    shared: SharedArrays

    def __init__(self, envs: slice) -> None:
        self.envs, self.is_waited_for = envs, False
        self.episodes: list[Episode] = []
        self._process = subprocess.Popen(
            [sys.executable, "-m", "lightning_rl.envs.workers.main"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            start_new_session=True,  # Ctrl-C is for the trainer, which needs its workers to save.
        )
        self._requests = cast("IO[bytes]", self._process.stdin)
        self._replies = cast("IO[bytes]", self._process.stdout)

    def send(self, message: Any, *, is_answered: bool = True) -> None:
        self.is_waited_for = is_answered
        with suppress(OSError):  # `receive` reports the death. On Windows it is no broken pipe.
            pickle.dump(message, self._requests, pickle.HIGHEST_PROTOCOL)
            self._requests.flush()

    def receive(self, step_timeout: float | None = None) -> Any:
        try:
            reply = self._timed_out(step_timeout) or pickle.load(self._replies)
        except (EOFError, OSError, pickle.UnpicklingError):
            code = self._process.wait()
            how = (
                f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
            )
            reply = EnvFailure(f"its worker process died: it {how}.")
        self.is_waited_for = False
        if isinstance(reply, EnvFailure):
            reply.env = self.envs.start + (reply.env or 0)
        if isinstance(reply, Exception):
            raise reply
        return reply

    def _timed_out(self, step_timeout: float | None) -> EnvFailure | None:
        if step_timeout is None:
            return None
        calls = _CALLS_PER_ENV * (self.envs.stop - self.envs.start)
        if select.select([self._replies], [], [], calls * step_timeout + _SECONDS_TO_REBUILD)[0]:
            return None
        self._process.kill()
        return EnvFailure(
            f"its worker process did not answer within data.env.step_timeout={step_timeout:g} "
            "seconds per call, and was killed."
        )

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
