"""`fit` as a process of its own. It needs no torch, so a cluster's task starts it at once."""

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

_PR_SET_PDEATHSIG = 1


def start_fit(
    arguments: Sequence[str], log: Path, cores: Sequence[int] = (), gpus: Sequence[str] = ()
) -> "subprocess.Popen[bytes]":
    visible = {"CUDA_VISIBLE_DEVICES": ",".join(gpus)} if gpus else {}
    with log.open("ab") as output:
        return subprocess.Popen(
            [sys.executable, "-m", "lightning_rl", "fit", *arguments],
            env=os.environ | visible,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            # Or Ctrl-C would reach it twice, and the second time means "quit without saving".
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            preexec_fn=_confining(cores) if sys.platform == "linux" else None,
        )


def _confining(cores: Sequence[int]) -> Callable[[], None]:
    """Torch counts its threads by the cores that it may use. A run also must not outlive us."""
    prctl = ctypes.CDLL(None).prctl

    def confine() -> None:
        prctl(_PR_SET_PDEATHSIG, int(signal.SIGTERM))
        if cores:
            os.sched_setaffinity(0, cores)

    return confine
