"""`fit` as a Ray task, in a folder that all the nodes share."""

import os
import secrets
import signal
import socket
import time
from collections.abc import Sequence
from contextlib import chdir
from pathlib import Path
from typing import Any

import filelock

import lightning_rl
from lightning_rl.core.errors import UsageError
from lightning_rl.experiments.fit_process import start_fit
from lightning_rl.system import cluster

_POLL_SECONDS = 0.2


class FitTask:
    """Answers as the process would. Ray starts it again if its node is lost, and it then resumes.

    The run goes on for as long as a marker lies in its folder. Unlike Ray's own cancelling, taking
    that away lets us wait until the run has saved.

    Args:
        task: What `as_task` has given.
        lock: The file that a run holds locked.
    """

    def __init__(self, ray: Any, task: Any, arguments: Sequence[str], log: Path, lock: Path):
        self._ray, self._marker = ray, log.absolute().with_name(f".wanted-{secrets.token_hex(4)}")
        self._marker.touch()
        paths = Path.cwd(), log, lock, self._marker
        self._result = task.remote(arguments, *paths, lightning_rl.__version__)

    def poll(self) -> int | None:
        return self.wait() if self._ray.wait([self._result], timeout=0)[0] else None

    def wait(self) -> int:
        errors = self._ray.exceptions
        try:
            outcome = self._ray.get(self._result)
        except errors.RayTaskError as error:
            outcome = cluster.cannot_start(error)
        except errors.RayError:
            outcome = -signal.SIGKILL
        was_wanted = self._marker.exists()
        self._marker.unlink(missing_ok=True)
        if isinstance(outcome, UsageError) and was_wanted:
            raise outcome
        return outcome if isinstance(outcome, int) else 128 + signal.SIGTERM

    def send_signal(self, _: int) -> None:
        """As for a process, the second one means "quit without saving"."""
        if not self._marker.exists():
            self._ray.cancel(self._result, force=True)
        self.terminate()

    def terminate(self) -> None:
        self._marker.unlink(missing_ok=True)


def as_task(ray: Any, cpus: int, gpus: int) -> Any:
    return ray.remote(num_cpus=cpus, num_gpus=gpus)(_fit)


def _fit(
    arguments: Sequence[str], cwd: Path, log: Path, lock: Path, marker: Path, version: str
) -> int | UsageError:
    if (refusal := cluster.other_version(version)) is not None:
        return refusal
    if not (marker.exists() and os.path.isdir(cwd)):
        return UsageError(
            f"The node {socket.gethostname()} does not see {marker.parent} and {cwd}. With "
            "--cluster, work in a folder that all the nodes share."
        )
    with chdir(cwd):
        with filelock.FileLock(lock):  # The run of a task that was lost may still be saving.
            pass
        process = start_fit(arguments, log)
    while process.poll() is None and marker.exists():
        time.sleep(_POLL_SECONDS)
    process.terminate()
    return process.wait()
