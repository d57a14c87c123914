"""Runs as processes of their own, a few at a time."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import filelock
import psutil
import torch

from lightning_rl.core.errors import UsageError
from lightning_rl.experiments.fit_process import start_fit
from lightning_rl.experiments.fit_task import FitTask, as_task
from lightning_rl.runs.checkpoint_file import LAST, STOPPED_EARLY_KEY, read_checkpoint, run_info
from lightning_rl.schedules import Clock
from lightning_rl.system import cluster
from lightning_rl.training.saving.run_folder import LOCK

LOG = "fit.log"
WAITING, RUNNING, FINISHED, FAILED, STOPPED = "waiting", "running", "finished", "failed", "stopped"
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_KILL_SIGNALS = (*_STOP_SIGNALS, *(x for x in signal.Signals if x.name in ("SIGKILL", "SIGHUP")))
_POLL_SECONDS, _LOG_TAIL_BYTES = 0.2, 4096

Process: TypeAlias = "subprocess.Popen[bytes] | FitTask"


@dataclass
class Member:
    """One run of a sweep. `arguments` are those of `fit`, which starts or continues it."""

    name: str
    folder: Path
    arguments: list[str]
    state: str = WAITING
    refusal: str = ""
    killed_by: int = 0
    was_signalled: bool = False
    # Where its latest process began to write, in a log that earlier ones have written too.
    log_start: int = 0

    @property
    def has_ended(self) -> bool:
        """Whether nothing is left to do for it, also if it ended before its budget."""
        return self.state not in (WAITING, RUNNING) and not self.was_signalled

    @property
    def was_killed(self) -> bool:
        """Whether it failed for no fault of its own, as when memory ran out."""
        return self.state == FAILED and self.killed_by in _KILL_SIGNALS

    @property
    def has_diverged(self) -> bool:
        return self.state == FAILED and " not finite" in self.last_words()

    def take_exit_status(self, status: int, *, signalled: bool) -> None:
        self.was_signalled = signalled
        if status and not signalled:
            # After a signal that it could catch, a run saves and exits with 128 more.
            caught = status - 128 if status - 128 in _STOP_SIGNALS else 0
            self.state, self.killed_by = FAILED, max(caught, -status)
            self.refusal = self.last_words().removeprefix("Error: ") if status == 2 else ""
        else:  # A limit such as `trainer.max_time` ends a run early, with status 0.
            self.state = FINISHED if self.is_finished() or not (status or self.saved()) else STOPPED

    def saved(self) -> dict[str, Any]:
        """Return our part of its newest checkpoint, or nothing if none can be read."""
        with suppress(UsageError):
            return run_info(read_checkpoint(self.folder / LAST))
        return {}

    def is_finished(self) -> bool:
        saved = self.saved()
        return bool(saved) and (saved.get(STOPPED_EARLY_KEY) or Clock(**saved["clock"]).finished)

    def last_words(self) -> str:
        """Return the newest line of its log; after a failure, the one that gives the cause."""
        if self.refusal:
            return self.refusal
        if self.killed_by:
            name, meaning = signal.Signals(self.killed_by).name, signal.strsignal(self.killed_by)
            return f"it was killed by {name} ({meaning})"
        with suppress(OSError), (self.folder / LOG).open("rb") as log:
            log.seek(max(self.log_start, log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
            lines = log.read().decode(errors="replace").strip().splitlines()
            causes = [x for x in lines if self.state == FAILED and x.startswith("Error:")]
            return (causes or lines or [""])[-1]
        return ""


def failures(members: Sequence[Member]) -> str:
    """Return a report of those that failed, or nothing if none has."""
    causes = [f"  {x.folder}: {x.last_words()}\n" for x in members if x.state == FAILED]
    advice = "Once the cause is mended, the same command continues them."
    return f"{len(causes)} of {len(members)} runs failed.\n{''.join(causes)}{advice}" * bool(causes)


@dataclass(frozen=True)
class Slot:
    """What one run at a time may use. No cores or no GPUs leave that choice to the run."""

    cores: Sequence[int] = ()
    gpus: Sequence[str] = ()
    on_cluster: Callable[..., FitTask] | None = None


@contextmanager
def open_slots(
    address: str | None, jobs: int | None, members: int, ranks: int, use_gpus: bool
) -> Iterator[list[Slot]]:
    """Yield this machine's slots, or those of the cluster at `address`, where Ray places runs."""
    if address is None:
        yield plan_slots(jobs, members, ranks, use_gpus)
        return
    with cluster.connected("--cluster", address) as ray:
        task = as_task(ray, cpus=ranks, gpus=ranks * use_gpus)
        room = int(ray.cluster_resources().get("GPU" if use_gpus else "CPU", 0)) // ranks
        yield [Slot(on_cluster=partial(FitTask, ray, task))] * min(members, jobs or max(1, room))


def plan_slots(jobs: int | None, members: int, ranks: int, use_gpus: bool = True) -> list[Slot]:
    """Share this process's cores and GPUs out. By default each run gets `ranks` of either."""
    cores = list(range(os.cpu_count() or 1))
    with suppress(AttributeError):  # macOS has no affinity.
        cores = psutil.Process().cpu_affinity() or cores
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = visible.split(",") if visible else list(map(str, range(torch.cuda.device_count())))
    gpus = gpus[: torch.cuda.device_count() * use_gpus]
    count = min(members, jobs or max(1, len(gpus or cores) // ranks))
    if count == 1:
        return [Slot()]
    return [
        Slot(
            cores[slot % len(cores) :: count],
            [gpus[(slot * ranks + rank) % len(gpus)] for rank in range(ranks) if gpus],
        )
        for slot in range(count)
    ]


def run_members(members: Sequence[Member], slots: Sequence[Slot], show: Callable[[], None]) -> int:
    """Run those that are waiting. Return the signal that stopped and saved them all, or 0."""
    running: dict[int, tuple[Member, Process]] = {}
    with _passing_signals_on(lambda: [process for _, process in running.values()]) as received:
        while running or (not received and any(x.state == WAITING for x in members)):
            for position, slot in enumerate(slots):
                if position in running and (status := running[position][1].poll()) is not None:
                    member, _ = running.pop(position)
                    member.take_exit_status(status, signalled=bool(received))
                if position not in running and not received:
                    waiting = (x for x in members if x.state == WAITING and not _is_in_use(x))
                    if (chosen := next(waiting, None)) is not None:
                        running[position], chosen.state = (chosen, _start(chosen, slot)), RUNNING
                        if received:  # It came too early to be passed on to this one.
                            running[position][1].terminate()
            show()
            time.sleep(_POLL_SECONDS)
    return received[0] if received else 0


def _is_in_use(member: Member) -> bool:
    """A killed sweep's run may still be saving, so it is waited for."""
    if not (member.folder / LOCK).exists():
        return False
    with suppress(filelock.Timeout), filelock.FileLock(member.folder / LOCK, timeout=0):
        return False
    return True


def _start(member: Member, slot: Slot) -> Process:
    log = member.folder / LOG
    try:
        member.folder.mkdir(parents=True, exist_ok=True)
        with log.open("ab") as file:
            member.log_start, member.killed_by = file.tell(), 0
    except OSError as error:
        raise UsageError(f"Cannot write to {member.folder}: {error}.") from error
    if slot.on_cluster is not None:
        return slot.on_cluster(member.arguments, log, member.folder / LOCK)
    return start_fit(member.arguments, log, slot.cores, slot.gpus)


@contextmanager
def _passing_signals_on(processes: Callable[[], list[Process]]) -> Iterator[list[int]]:
    received: list[int] = []

    def pass_on(number: int, _: object) -> None:
        received.append(number)
        for process in processes():
            process.send_signal(
                getattr(signal, "CTRL_BREAK_EVENT", number)
            )  # Windows has no other.

    before = {number: signal.signal(number, pass_on) for number in _STOP_SIGNALS}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        for process in processes():  # Only after a failure of the sweep itself.
            process.terminate()
            process.wait()
