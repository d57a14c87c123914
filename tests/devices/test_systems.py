"""What other systems and schedulers do, played on this one."""

import errno
import signal
import subprocess
from pathlib import Path

import pytest

import lightning_rl as rl
from lightning_rl.cli.main import main
from lightning_rl.envs.workers.process import WorkerProcess
from lightning_rl.experiments import sweep
from lightning_rl.system import ram
from lightning_rl.system.text import shell_line

LARGE = ("--config", "dqn", "--model.hidden_sizes", "[1024, 1024]")


@pytest.mark.parametrize(
    ("own", "limited"),
    [
        ("0::/slurm/job_7/step_0", "slurm/job_7/memory.max"),
        ("3:cpu:/other\n4:memory:/slurm/job_7/step_0", "memory/slurm/job_7/memory.limit_in_bytes"),
        ("0::/", "memory.max"),
    ],
)
def test_the_lowest_memory_limit_of_the_processs_groups_counts(own, limited, monkeypatch):
    for name, text in {"own": own, "slurm/job_7/step_0/memory.max": "max", limited: "4096"}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text + "\n")
    monkeypatch.setattr(ram, "_CGROUPS", Path())
    monkeypatch.setattr(ram, "_OWN_CGROUPS", Path("own"))
    assert ram.limit_bytes() == 4096


@pytest.mark.parametrize(
    ("flags", "at_once"),
    [
        (["--config", "dqn"], 4),
        ([*LARGE, "--trainer.accelerator", "cpu"], 4),
        (LARGE, 1),
        (["--config", "dqn", "--trainer.accelerator", "gpu"], 1),
    ],
)
def test_a_sweep_shares_a_gpu_out_only_to_runs_that_use_it(flags, at_once, monkeypatch):
    planned = []
    monkeypatch.setattr("psutil.Process.cpu_affinity", lambda _: [0, 1, 2, 3], raising=False)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    monkeypatch.setattr(sweep, "run_members", lambda _, slots, show: planned.extend(slots))
    assert main(["sweep", *flags, "--seeds", "4", "--run_dir", "runs"]) == 0
    assert len(planned) == at_once


def test_a_printed_command_is_quoted_for_windows(monkeypatch):
    words = ["lightning-rl", r"runs\a\last.ckpt", r"my runs\a&b"]
    monkeypatch.setattr("sys.platform", "win32")
    assert shell_line(words) == r'lightning-rl runs\a\last.ckpt "my runs\a&b"'


def test_a_sweep_passes_ctrl_c_on_as_windows_allows(monkeypatch):
    sent = []
    monkeypatch.setattr(signal, "CTRL_BREAK_EVENT", 1, raising=False)
    monkeypatch.setattr(subprocess.Popen, "send_signal", lambda _, number: sent.append(number))
    with subprocess.Popen(["true"]) as process, sweep._passing_signals_on(lambda: [process]):
        signal.raise_signal(signal.SIGINT)
    assert sent[0] == signal.CTRL_BREAK_EVENT


def test_a_dead_workers_pipe_may_fail_as_it_does_on_windows(monkeypatch):
    def fail(*_):
        raise OSError(errno.EINVAL, "Invalid argument")

    worker = WorkerProcess(1)
    worker._process.kill()
    monkeypatch.setattr("pickle.dump", fail)
    worker.send("step")
    with pytest.raises(rl.RunError, match="worker process died"):
        worker.receive()
    worker.close()
