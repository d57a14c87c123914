"""A job script's line means the same run after an upgrade has changed its shipped config."""

import shutil
from pathlib import Path

import pytest
import yaml

from lightning_rl.cli import configs
from lightning_rl.cli.main import main
from tests.support import runs
from tests.support.runs import SHORT, STORED_JOB

JOB = ("fit", *SHORT, "--ckpt_path", "last", "--run_dir")


@pytest.fixture
def improve_dqn(monkeypatch):
    def improve(old, new):
        shipped = configs.shipped_configs()
        Path("improved.yaml").write_text(shipped["dqn"].read_text().replace(old, new))
        monkeypatch.setattr(
            configs, "shipped_configs", lambda: shipped | {"dqn": Path("improved.yaml")}
        )

    return improve


def setting(run, name):
    return yaml.safe_load(Path(run, "config.yaml").read_text())["model"]["init_args"][name]


def test_a_run_keeps_the_shipped_settings_that_it_started_with(improve_dqn):
    improve_dqn("lr: 1.0e-3", "lr: 2.0e-3")
    assert main([*JOB, "straight"]) == 0
    assert main([*JOB, "run", "--data.total_steps", "320"]) == 0
    improve_dqn("gamma: 0.99", "dueling: false")
    assert main(["fit", "--ckpt_path", "run/last.ckpt", "--data.total_steps", "416"]) == 0
    assert main([*JOB, "run"]) == 0
    assert runs.weight_bytes("run") == runs.weight_bytes("straight")
    assert (setting("run", "lr"), setting("run", "dueling")) == (2e-3, True)
    assert main([*JOB, "new"]) == 0
    assert setting("new", "dueling") is False


def test_so_does_a_run_from_before_runs_kept_them(improve_dqn):
    pytest.importorskip("bsuite")
    shutil.copytree(runs.ROOT / "tests/training/format_2/job", "run")
    improve_dqn("gamma: 0.99", "dueling: true")
    for steps in (192, 224):
        assert main([*STORED_JOB, "--data.total_steps", str(steps)]) == 0
        assert (runs.clock("run")["steps"], setting("run", "dueling")) == (steps, False)


def test_the_line_still_says_what_changes(capsys):
    assert main([*JOB, "run", "--data.total_steps", "320", "--model.gamma", "0.5"]) == 0
    assert main([*JOB, "run"]) == 0
    assert setting("run", "gamma") == 0.99
    assert main([*JOB, "run", "--config", "rainbow"]) == 2
    assert "cannot resume with these changes" in capsys.readouterr().err


def test_a_finished_sweep_stays_finished(improve_dqn, capsys):
    assert main([*JOB, "sweep/seed=0"]) == 0
    improve_dqn("gamma: 0.99", "dueling: false")
    assert main(["sweep", *SHORT, "--seeds", "1", "--run_dir", "sweep"]) == 0
    assert "seed=0  finished" in capsys.readouterr().out


@pytest.mark.slow
def test_a_shipped_config_that_names_a_package_resumes_by_its_own_line():
    pytest.importorskip("popgym")
    line = ["fit", "--config=ppo_popgym", "--ckpt_path=last", "--model.epochs=1"]
    line += ["--evaluation.episodes=1", "--run_dir"]
    for folder, steps in [("run", 1024), ("straight", 2048), ("run", 2048)]:
        output = runs.run_program(*line, folder, f"--data.total_steps={steps}").stdout
    assert "Resuming" in output
    assert runs.weight_bytes("run") == runs.weight_bytes("straight")
