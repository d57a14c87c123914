"""Resuming from the files of Lightning's `ModelCheckpoint`."""

import json
import shutil
from pathlib import Path

import pytest

from lightning_rl.cli.main import main
from tests.support import runs


def fit(run_dir, *flags, **saver):
    saver = {"class_path": "ModelCheckpoint", "init_args": {"save_last": True} | saver}
    line = ["fit", *runs.SHORT, "--trainer.callbacks", json.dumps([saver])]
    assert main([*line, "--run_dir", run_dir, *flags]) == 0


def run_folders():
    return sorted(str(path.parent) for path in Path().rglob("episodes.csv"))


@pytest.mark.parametrize(
    ("saver", "flags"),
    [
        ({}, ()),
        ({"save_last": "link"}, ("--run_dir", "run")),
        ({"dirpath": "run/my/models"}, ()),
    ],
)
def test_its_last_checkpoint_continues_the_same_run(saver, flags):
    fit("straight")
    fit("run", "--trainer.max_steps", "80", **saver)
    stopped, (last,) = runs.clock("run"), Path("run").glob("*/**/last.ckpt")
    assert runs.clock(last.parent)["steps"] <= stopped["steps"] < 640

    assert main(["fit", "--ckpt_path", str(last), "--trainer.max_steps", "-1", *flags]) == 0
    assert run_folders() == ["run", "straight"]
    runs.assert_same_run("run", "straight")
    assert runs.clock("run", "previous.ckpt") == stopped
    assert Path("run", runs.checkpoint("run", "previous.ckpt")["rank_state"]["folder"]).is_dir()


def test_one_from_another_run_takes_over_neither_its_folder_nor_the_run_around_that():
    fit("run", "--data.total_steps", "224")
    fit("other", "--data.total_steps", "224", "--seed_everything", "1")
    shutil.copytree("run/checkpoints", "other/borrowed")
    assert (
        main(["fit", "--ckpt_path", "other/borrowed/last.ckpt", "--data.total_steps", "320"]) == 0
    )
    new, *old = run_folders()
    assert (Path(new).parent.name, old) == ("checkpoints", ["other", "run"])
    assert [runs.clock(folder)["steps"] for folder in (new, *old)] == [320, 224, 224]
