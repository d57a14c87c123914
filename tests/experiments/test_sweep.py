import json
import signal
import time
from pathlib import Path

import psutil
import pytest

import lightning_rl as rl
from lightning_rl.cli.main import main
from lightning_rl.experiments.sweep import Slot, plan_slots
from tests.support import runs
from tests.support.runs import SHORT

LINE = ("sweep", *SHORT, "--seeds", "1", "--grid", "data.buffer.alpha=0,0.6", "--jobs", "2")
NAMES = ["data.buffer.alpha=0/seed=0", "data.buffer.alpha=0.6/seed=0"]


@pytest.mark.slow
def test_a_sweep_that_is_killed_and_run_again_gives_the_runs_of_fit(capsys, monkeypatch):
    pace = ("--data.total_steps", "3200", "--checkpoint.every_steps", "320")
    sweep = runs.start(*LINE, *pace, "--run_dir", "killed")
    while not list(Path().glob("killed/*/*/last.ckpt")) and sweep.poll() is None:
        time.sleep(0.01)
    members = psutil.Process(sweep.pid).children()
    sweep.send_signal(signal.SIGKILL)
    runs.finish(sweep)
    assert not psutil.wait_procs(members, timeout=60)[1]
    assert max(runs.clock(x.parent)["steps"] for x in Path().glob("killed/*/*/last.ckpt")) < 3200

    assert main([*LINE, *pace, "--run_dir", "killed"]) == 0
    for name, alpha in zip(NAMES, ("0", "0.6"), strict=True):
        assert main(["fit", *SHORT, *pace, "--data.buffer.alpha", alpha, "--run_dir", alpha]) == 0
        runs.assert_same_run(f"killed/{name}", alpha)

    logs = [path.read_text() for path in Path().glob("killed/*/*/fit.log")]
    settings = rl.RLDataModule.settings  # A later release has more of them.
    monkeypatch.setattr(rl.RLDataModule, "settings", lambda data: settings(data) | {"new": 1})
    assert main([*LINE, *pace, "--run_dir", "killed"]) == 0
    assert [path.read_text() for path in Path().glob("killed/*/*/fit.log")] == logs
    assert main([*LINE, *pace, "--run_dir", "killed", "--model.gamma", "0.5"]) == 2
    assert "gamma was 0.99 and is now 0.5" in capsys.readouterr().err
    assert main(["plot", "killed", "--out", "a.png"]) == 0
    assert "buffer.alpha=0.6" in capsys.readouterr().out


@pytest.mark.slow
def test_a_failed_run_does_not_stop_the_others(capsys, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(runs.ROOT))
    env = json.dumps({"id": "tests.support.tiny_envs.Faulty", "kwargs": {"fault": "raise"}})
    line = ("sweep", *SHORT, "--seeds", "1", "--data.env", env, "--run_dir", "runs", "--jobs", "1")
    line += ("--grid", "data.env.kwargs.at=50,9999", "data.env.num_envs=0,1")
    assert main(list(line)) == 1
    assert "3 of 4 runs failed" in (message := capsys.readouterr().err)
    assert "data.env.num_envs=0 is not allowed" in message
    assert "the simulator broke" in message
    assert runs.clock("runs/data.env.kwargs.at=9999/data.env.num_envs=1/seed=0")["steps"] == 640


@pytest.mark.slow
def test_an_index_runs_one_member_and_any_value_gets_a_folder_of_its_own(capsys):
    line = ("sweep", *SHORT, "--seeds", "2", "--first_seed", "7", "--run_dir", "runs")
    line += ("--grid", "model.hidden_sizes=[4,4],[8]", "--data.total_steps", "32")
    assert main([*line, "--grid", "data.env.kwargs.x=../a,..-a,'..:a'", "--list"]) == 0
    folders = [Path(row.split()[1]) for row in capsys.readouterr().out.splitlines()[1:]]
    assert (len(set(folders)), {len(folder.parts) for folder in folders}) == (12, {4})
    assert (
        main([*line, "--index", "2", "--data.total_steps", "640", "--trainer.max_steps", "8"]) == 0
    )
    assert "seed=8  stopped" in capsys.readouterr().out
    (path,) = Path("runs").rglob("last.ckpt")
    config = runs.checkpoint(path.parent)["lightning_rl"]["config"]
    assert (config["seed_everything"], config["model"]["init_args"]["hidden_sizes"]) == (8, [4, 4])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--grid", "model.gamma=2,3"], "model.gamma=2"),
        (["--grid", "model.gama=0.9"], "Did you mean 'gamma'"),
        (["--grid", "model.gamma"], "KEY=A,B"),
        (["--grid", "model.gamma=0.9,0.90"], "repeats"),
        (["--grid", "seed_everything=1,2"], "--first_seed"),
        (["--index", "2"], "--index=2"),
        (["--jobs", "0"], "--jobs=0"),
    ],
)
def test_a_mistake_is_refused_before_any_run_starts(flags, message, capsys):
    assert main([*LINE, *flags, "--run_dir", "runs"]) == 2
    assert message in capsys.readouterr().err
    assert not Path("runs").exists()


def test_runs_share_the_cores_and_the_gpus_out(monkeypatch):
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda _: [2, 3, 4, 5], raising=False)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    assert plan_slots(2, members=9, ranks=1) == [Slot([2, 4], []), Slot([3, 5], [])]
    assert [slot.cores for slot in plan_slots(None, members=9, ranks=1)] == [[2], [3], [4], [5]]
    monkeypatch.setattr("torch.cuda.device_count", lambda: 4)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")
    assert [slot.gpus for slot in plan_slots(None, members=9, ranks=2)] == [["4", "5"], ["6", "7"]]


@pytest.mark.slow
def test_a_run_that_was_stopped_early_is_finished():
    stopper = {
        "class_path": "pytorch_lightning.callbacks.EarlyStopping",
        "init_args": {"monitor": "eval/return", "mode": "max", "stopping_threshold": 1},
    }
    line = ["sweep", *SHORT, "--seeds", "1", "--trainer.callbacks", json.dumps([stopper])]
    for _ in range(2):
        assert main([*line, "--run_dir", "runs"]) == 0
        assert runs.clock("runs/seed=0")["steps"] == 224


@pytest.mark.slow
def test_a_run_that_crashes_is_reported_by_its_signal(capsys, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(runs.ROOT))
    env = json.dumps({"id": "tests.support.awkward_envs.Flaky", "kwargs": {"fault": "crash"}})
    assert main(["sweep", *SHORT, "--seeds", "1", "--data.env", env, "--run_dir", "runs"]) == 1
    assert "SIGSEGV" in capsys.readouterr().err
