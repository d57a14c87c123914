"""Whatever happens during a save, a whole checkpoint remains."""

import itertools
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import lightning_rl as rl
from lightning_rl.cli.main import main
from tests.support import runs
from tests.support.algorithms import small_dqn
from tests.support.runs import SHORT, STORED_JOB, assert_same_run, train


def saving_run(run_dir, **kwargs):
    callbacks = [rl.Checkpointer(every_steps=96), rl.Evaluator(96, 1), rl.TrainingLog(32)]
    settings = {"total_steps": 288, "updates_per_round": 1, "ckpt_path": "last"} | kwargs
    return train(small_dqn(), "CartPole-v1", run_dir=run_dir, callbacks=callbacks, **settings)


class PowerCut(BaseException):
    pass


@pytest.mark.slow
def test_a_crash_before_any_rename_or_sync_loses_nothing(monkeypatch):
    straight = saving_run("straight")
    for fatal_call in itertools.count():
        calls = itertools.count()

        def crashing(function, calls=calls, fatal_call=fatal_call):
            def call(*args, **kwargs):
                if next(calls) == fatal_call:
                    raise PowerCut
                return function(*args, **kwargs)

            return call

        try:
            with monkeypatch.context() as patch:
                for name in ("replace", "link", "rmdir"):
                    patch.setattr(os, name, crashing(getattr(os, name)))
                saving_run(f"run{fatal_call}")
            break
        except PowerCut:
            resumed = saving_run(f"run{fatal_call}")
            assert_same_run(straight, resumed)
    assert fatal_call > 15


def test_only_the_last_two_saves_are_kept_and_both_resume():
    run = saving_run("run")
    assert [runs.clock(run, name)["steps"] for name in ("previous.ckpt", "last.ckpt")] == [192, 288]
    assert len(list((run / "state").iterdir())) == 2
    assert not list(run.rglob("*.tmp"))
    shutil.copytree(run, "copy")
    assert_same_run(saving_run("copy", ckpt_path="copy/previous.ckpt"), run)


def test_saves_also_follow_the_wall_clock():
    run = train(
        small_dqn(),
        "CartPole-v1",
        total_steps=48,
        callbacks=[rl.Checkpointer(0, every_seconds=1e-9)],
    )
    assert runs.clock(run, "previous.ckpt")["steps"] == 32


def flip_a_weight(path):
    data = bytearray(path.read_bytes())
    weights = max(runs.weight_bytes(path.parent).values(), key=len)
    data[data.index(weights) + 5] ^= 1
    path.write_bytes(data)


def newest_replay(run):
    return run / runs.checkpoint(run)["rank_state"]["folder"] / "rank0.replay"


def flip_the_middle(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    "damage",
    [
        lambda run: flip_a_weight(run / "last.ckpt"),
        lambda run: os.truncate(run / "last.ckpt", 3000),
        lambda run: os.truncate(run / "last.ckpt", 0),
        lambda run: flip_the_middle(newest_replay(run)),
    ],
    ids=["flipped", "cut", "empty", "replay"],
)
def test_damage_is_named_with_the_line_that_resumes_from_the_save_before(damage, capsys):
    assert main(["fit", *SHORT, "--run_dir", "run", "--checkpoint.every_steps", "300"]) == 0
    shutil.copytree("run", "whole")
    damage(Path("run"))
    assert main(["fit", "--ckpt_path", "run/last.ckpt"]) == 2
    message = capsys.readouterr().err
    assert "is damaged" in message
    assert "run/last.ckpt" in message
    assert main(message.splitlines()[-1].split()[1:]) == 0
    assert_same_run("run", "whole")
    assert runs.clock("run", "previous.ckpt")["steps"] == 608


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file size")
def test_a_full_disk_ends_the_run_with_the_last_checkpoint_whole():
    import resource

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (24_000, 24_000))  # Replay outgrows this.

    small = ("--model.average_updates=null", "--model.normalize_observations=false")
    line = ("fit", *SHORT, *small, "--checkpoint.every_steps=96", "--ckpt_path=last", "--run_dir")
    assert main([*line, "straight"]) == 0
    result = runs.run_program(*line, "run", status=1, preexec_fn=small_disk)
    assert "Could not write run/state" in result.stderr
    assert "Traceback" not in result.stderr
    assert runs.clock("run")["steps"] > 96
    assert len(list(Path("run/state").iterdir())) == 2
    assert main([*line, "run"]) == 0
    assert_same_run("run", "straight")


def test_state_that_could_not_be_opened_again_never_replaces_a_checkpoint():
    class Careless(rl.Listener):
        def on_save_checkpoint(self, trainer, module, checkpoint):
            checkpoint["mine"] = np.zeros(1) if module.clock.steps > 16 else None

    with pytest.raises(rl.RunError, match=r"holds numpy.* could not be opened"):
        train(
            small_dqn(), "CartPole-v1", run_dir="run", callbacks=[Careless(), rl.Checkpointer(16)]
        )
    assert runs.clock("run")["steps"] == 16


def test_a_users_own_files_in_the_folder_are_kept():
    Path("run/state/mine").mkdir(parents=True)
    Path("run/config.yaml").write_text("# mine")
    saving_run("run")
    assert (Path("run/state/mine").exists(), Path("run/config.given.yaml").read_text()) == (
        True,
        "# mine",
    )


def test_starting_over_beside_another_configs_best_is_refused():
    for path in saving_run("run").glob("[lp]*.ckpt"):
        path.unlink()
    with pytest.raises(rl.UsageError, match="from a run with another config"):
        saving_run("run", seed=1)


def test_lightnings_switch_turns_all_saves_off():
    run = saving_run("run", trainer={"enable_checkpointing": False})
    assert (runs.episodes(run) != [], list(run.glob("*.ckpt"))) == (True, [])


def test_a_used_folder_is_refused():
    before = runs.weight_bytes(saving_run("run"))
    with pytest.raises(rl.UsageError, match="already holds a run"):
        saving_run("run", ckpt_path=None, seed=1)
    assert runs.weight_bytes("run") == before


@pytest.mark.slow
def test_two_processes_cannot_write_one_folder():
    results = []

    class Intruder(rl.Listener):
        def on_evaluation(self, trainer, score):
            line = ("fit", *SHORT, "--run_dir", "run", "--ckpt_path", "last")
            results.append(runs.run_program(*line, status=2))

    train(
        small_dqn(),
        "CartPole-v1",
        run_dir="run",
        total_steps=32,
        callbacks=[Intruder(), rl.Evaluator(99, 1)],
    )
    assert "Another process is training in run" in results[0].stderr


def test_a_run_of_format_1_opens_and_resumes(caplog):
    """`format_1` was written by the first release. Never write it again: migrate what it holds."""
    shutil.copytree(runs.ROOT / "tests/training/format_1", "run")
    for name, value in [("best.ckpt", 0.32272), ("last.ckpt", 0.36662)]:
        policy = rl.load_policy(f"run/{name}")
        assert policy.value([0.0, 0.1, 0.0, -0.1]) == pytest.approx(value, abs=1e-5)
    before = runs.episodes("run")
    assert main(["fit", "--ckpt_path", "run/last.ckpt", "--data.total_steps", "640"]) == 0
    assert "no replay" not in caplog.text
    assert runs.episodes("run")[: len(before)] == before
    assert runs.curves("run")["buffer/size"][-1] == (640, 256)
    assert runs.clock("run")["updates"] == 17 * 8
    assert main(["fit", "--config", "run/config.yaml", "--print_config"]) == 0


@pytest.mark.parametrize(
    ("name", "value"), [("frames", 5.58812), ("rollout", 24.43938), ("objectives", 0.41668)]
)
def test_a_run_of_format_2_opens_and_resumes(name, value, caplog):
    """Shared frames with held-out steps, PPO in mid-rollout, and a sampler for each objective."""
    shutil.copytree(runs.ROOT / "tests/training/format_2" / name, "run")
    policy = rl.load_policy("run/last.ckpt")
    ones = np.ones(policy.observation_space.shape, policy.observation_space.dtype)
    assert np.sum(policy.value(ones)) == pytest.approx(value, abs=1e-4)
    before = runs.episodes("run")
    assert main(["fit", "--ckpt_path", "run/last.ckpt", "--allow_import", "tests"]) == 0
    assert "not exact" not in caplog.text
    np.testing.assert_equal(runs.episodes("run")[: len(before)], before)
    assert runs.clock("run")["steps"] == 192


@pytest.mark.parametrize(
    ("name", "value", "end"),
    [("frames", 0.30039, 192), ("memory", 0.33850, 192), ("logged", 0.03071, 224)],
)
def test_a_run_of_format_3_opens_and_resumes(name, value, end, caplog):
    """Compressed frames in chunks, replayed sequences, and logged steps whose file is gone."""
    shutil.copytree(runs.ROOT / "tests/training/format_3" / name, "run")
    policy = rl.load_policy("run/last.ckpt")
    ones = np.ones(policy.observation_space.shape, policy.observation_space.dtype)
    assert policy.value(ones) == pytest.approx(value, abs=1e-4)
    line = ["fit", "--ckpt_path=run/last.ckpt", "--allow_import=tests", "--data.total_steps=192"]
    assert main(line) == 0
    assert "not exact" not in caplog.text
    assert runs.clock("run")["steps"] == end


def test_a_stored_job_goes_on_by_its_line_with_its_diagnostics_and_bsuite_results(caplog):
    pytest.importorskip("bsuite")
    shutil.copytree(runs.ROOT / "tests/training/format_2" / "job", "run")
    table = Path("run/bsuite/bsuite_id_-_catch-0.csv")
    before = table.read_text()
    assert main([*STORED_JOB, "--data.total_steps", "192"]) == 0
    assert "not exact" not in caplog.text
    assert table.read_text().startswith(before)
    assert table.read_text().splitlines()[-1].startswith("180,20,")
    # The 80 steps that the first environment had made are still there, before its 16 new ones.
    assert runs.checkpoint("run")["callbacks"]["Diagnostics"]["trail"]["ended"]["shape"] == (96,)
