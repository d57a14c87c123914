"""Real processes, stopped by real signals."""

import os
import signal
import sys
from pathlib import Path

import pytest
import pytorch_lightning as pl

from lightning_rl.cli.main import main
from tests.support import runs
from tests.support.callbacks import SignalAt, as_flag
from tests.support.runs import SHORT, run_program

LINE = ("fit", *SHORT, "--ckpt_path", "last", "--run_dir")


def signalled(name, after, **kwargs):
    return as_flag((SignalAt, {"name": name, "after": after} | kwargs))


@pytest.mark.slow
def test_each_signal_saves_and_exits_with_128_more_and_slurms_also_requeues(tmp_path):
    scontrol = tmp_path / "scontrol"
    scontrol.write_text('#!/bin/sh\necho "$@" >> scontrol.log\n')
    scontrol.chmod(0o755)
    slurm = {"SLURM_JOB_ID": "41", "SLURM_NTASKS": "1", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}
    slurm |= {"SLURM_NODEID": "0", "PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    for stop, (name, env) in enumerate([("SIGINT", {}), ("SIGTERM", slurm), ("SIGUSR1", slurm)], 1):
        status = 128 + signal.Signals[name]
        result = run_program(*LINE, "run", *signalled(name, 160), status=status, env=env)
        assert runs.clock("run")["steps"] == 160 * stop
        assert "lightning-rl fit --ckpt_path run/last.ckpt" in result.stdout
        assert "Traceback" not in result.stderr
    assert Path("scontrol.log").read_text() == "requeue 41\n"
    assert main([*LINE, "run"]) == main([*LINE, "straight"]) == 0
    runs.assert_same_run("run", "straight")


def test_a_second_ctrl_c_quits_at_once():
    run_program(*LINE, "run", *signalled("SIGINT", 160, times=2), status=130)
    assert not Path("run/last.ckpt").exists()


class SignalIn(pl.Callback):
    def __init__(self, hook: str):
        setattr(self, hook, lambda *_, **__: signal.raise_signal(signal.SIGTERM))


@pytest.mark.parametrize("hook", ["setup", "on_fit_start", "on_train_start"])
def test_a_sigterm_as_training_starts_saves_and_exits_with_143(hook):
    flags = (f"--trainer.callbacks+={__name__}.SignalIn", f"--trainer.callbacks.hook={hook}")
    with pytest.raises(SystemExit, match="143"):
        main([*LINE, "run", *flags])
    assert runs.clock("run")["steps"] < 640
    assert main([*LINE, "run"]) == main([*LINE, "straight"]) == 0
    runs.assert_same_run("run", "straight")


def test_the_handlers_are_put_back():
    before = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    with pytest.raises(SystemExit, match="143"):
        main([*LINE, "run", *signalled("SIGTERM", 32)])
    assert [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)] == before


@pytest.mark.slow
def test_a_few_sigkills_at_random_moments():
    script = runs.ROOT / "benchmarks" / "kills.py"
    assert "same run" in run_program("--kills", 2, program=(sys.executable, script)).stdout
