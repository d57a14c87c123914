"""Two gloo ranks on this machine."""

import json
import socket
import sys
from pathlib import Path

import psutil
import pytest
import torch

import lightning_rl as rl
from lightning_rl.cli.main import main
from tests.support import runs
from tests.support.algorithms import ROSTER
from tests.support.callbacks import LikeNccl, RankReport, SignalAt, as_flag
from tests.support.features import FEATURES
from tests.support.programs.on_two_ranks import CASES
from tests.support.runs import SHORT, run_program

TWO = ("--trainer.devices", "2")
REPORT = (RankReport, {})
STATISTICS = (
    *("--model.encoder", "tests.support.algorithms.NoisyEncoder"),
    *("--model.normalize_observations", "true"),
)


def assert_ranks_agree():
    first, second = (json.loads(Path(f"rank{rank}.json").read_text()) for rank in (0, 1))
    assert first["weights"] == second["weights"]
    assert first["experience"] != second["experience"]
    return first["stored"] + second["stored"]


def assert_no_rank_is_left():
    assert not any(psutil.pid_exists(int(path.read_text())) for path in Path().glob("pid*"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "signalled_rank"),
    [
        ((*STATISTICS, "--data.env.num_envs", "2", "--data.max_updates_per_item", "3"), 0),
        pytest.param(
            ("--model.compile", "true", "--trainer.precision", "bf16-mixed"),
            1,
            marks=[runs.needs_compiler, pytest.mark.long],
        ),
    ],
    ids=["statistics", "compiled_bf16"],
)
def test_ranks_agree_and_resume_exactly_whichever_is_signalled(settings, signalled_rank):
    line = ("fit", *SHORT, *TWO, *settings, "--ckpt_path", "last", "--run_dir")
    assert run_program(*line, "straight", *as_flag(REPORT)).stderr == ""
    assert assert_ranks_agree() == 640
    stop = (SignalAt, {"name": "SIGTERM", "after": 192, "rank": signalled_rank})
    run_program(*line, "stopped", *as_flag(REPORT, stop), status=143)
    assert_no_rank_is_left()
    run_program(*line, "stopped")
    runs.assert_same_run("straight", "stopped")


@pytest.mark.slow
@pytest.mark.long
def test_so_do_those_of_every_algorithm():
    assert (
        run_program("-m", "tests.support.programs.on_two_ranks", program=[sys.executable]).stderr
        == ""
    )
    assert CASES.keys() >= ROSTER.keys()
    for name in CASES | FEATURES:
        runs.assert_same_run(f"{name}/straight", f"{name}/stopped")
        first, second = (json.loads(Path(f"{name}/rank{k}.json").read_text()) for k in (0, 1))
        assert first["weights"] == second["weights"], name
        assert first["experience"] != second["experience"] or name == "cloning", name


@pytest.mark.slow
def test_two_ranks_learn_cartpole_and_log_the_episodes_of_both():
    run_program(
        "fit",
        "--config",
        "dqn_cartpole",
        *TWO,
        "--trainer.accelerator",
        "cpu",
        "--data.total_steps",
        12_000,
        "--run_dir",
        "run",
    )
    assert rl.load_policy("run/best.ckpt").score(range(5)).mean_return > 120  # Random play: 22.
    assert 12_000 - 2 * 500 < sum(row["length"] for row in runs.episodes("run")) <= 12_000


@pytest.mark.slow
@pytest.mark.parametrize("rank", [0, 1])
def test_a_failing_rank_ends_the_run_with_its_cause(rank):
    env = {
        "id": "tests.support.tiny_envs.Faulty",
        "kwargs": {"fault": "raise", "at": 200, "rank": rank},
    }
    line = ("fit", *SHORT, *TWO, "--data.env", json.dumps(env), "--checkpoint.every_steps", 128)
    result = run_program(*line, "--run_dir", "run", *as_flag(REPORT), status=1)
    assert f"of rank {rank} failed" in result.stderr
    assert "the simulator broke" in result.stderr
    assert "Traceback" not in result.stderr
    assert runs.clock("run")["steps"] == 384
    assert_no_rank_is_left()


@pytest.mark.slow
def test_a_run_goes_on_with_more_ranks_and_then_with_fewer(caplog):
    assert main(["fit", *SHORT, "--run_dir", "run"]) == 0
    resume = ("fit", "--ckpt_path", "run/last.ckpt", "--data.total_steps")
    updates = runs.clock("run")["updates"]
    assert "had 1 rank(s) and now has 2" in run_program(*resume, 640 + 192, *TWO).stderr
    assert runs.clock("run")["updates"] == updates + 2 * 8  # The new rank warmed up first.
    assert main([*resume, "864", "--trainer.devices", "1"]) == 0
    assert "had 2 rank(s) and now has 1" in caplog.text
    assert runs.clock("run")["updates"] == updates + 3 * 8


@pytest.mark.slow
def test_two_torchrun_nodes_give_the_same_run_as_two_devices():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = (
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes",
        "2",
        "--master-addr",
        "127.0.0.1",
        "--master-port",
        str(port),
    )
    line = ("-m", "lightning_rl", "fit", *SHORT, "--trainer.num_nodes", 2, *as_flag(REPORT))
    nodes = [runs.start("--node-rank", node, *line, program=torchrun) for node in (0, 1)]
    results = [runs.finish(node) for node in nodes]
    assert [result.returncode for result in results] == [0, 0], results
    assert_ranks_agree()
    (run,) = Path("checkpoints").iterdir()
    run_program("fit", *SHORT, *TWO, "--run_dir", "devices")
    runs.assert_same_run(run, "devices")


@pytest.mark.slow
def test_updates_are_the_mean_of_the_ranks_own_in_any_layout_and_so_are_metrics():
    run_program("-m", "tests.support.programs.mean_updates", program=[sys.executable])
    counts = json.loads(Path("counts.json").read_text())
    assert (counts.keys(), min(counts.values()) >= 2) == (ROSTER.keys(), True)
    assert runs.curves("logged")["ranks"] == [(x, 3 * (1 + 10)) for x in (96, 192, 288, 384)]
    saved = [torch.load(path)["rank_state"] for path in Path("logged/checkpoints").iterdir()]
    assert [len(x["states"]) for x in saved] == [2, 2]


@pytest.mark.slow
def test_a_rank_that_fails_alone_does_not_wait_to_leave_an_nccl_group():
    env = {
        "id": "tests.support.tiny_envs.Faulty",
        "kwargs": {"fault": "raise", "at": 99, "rank": 0},
    }
    line = ("fit", *SHORT, *TWO, "--data.env", json.dumps(env), *as_flag(REPORT, (LikeNccl, {})))
    result = runs.finish(runs.start(*line), timeout=120)
    assert (result.returncode, "the simulator broke" in result.stderr) == (1, True)
    assert_no_rank_is_left()
