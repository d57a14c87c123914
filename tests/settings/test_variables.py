"""A token from an environment variable reaches the environment, and no file or message."""

import io
import json
import os
import zipfile
from pathlib import Path

import gymnasium as gym
import pytest
import pytorch_lightning as pl
import torch
import yaml

import lightning_rl as rl
from lightning_rl.cli.main import main
from tests.support import runs
from tests.support.remote import received

DUMMY, OTHER = "dummy-4f9a1c77e2", "dummy-rotated-0b3d"
REFERENCE, ALLOW = "${oc.env:TOKEN}", "LIGHTNING_RL_ALLOW_VARIABLES"
TOKEN = ("--data.env.kwargs.token", REFERENCE)
LINE = ("fit", *runs.SHORT, "--data.env.id", "tests.support.remote.Remote")
LINE += ("--data.total_steps", "160")
LINE += ("--checkpoint.every_steps", "128", "--run_dir", "run", "--ckpt_path", "last")


class Signed(gym.Wrapper):
    def __init__(self, env, header):
        super().__init__(env)
        received.append(header)
        self.header = header


class Hosted(pl.loggers.CSVLogger):
    def __init__(self, api_key: str):
        super().__init__("hosted")
        received.append(api_key)


@pytest.fixture(autouse=True)
def _token():
    os.environ["TOKEN"] = DUMMY
    received.clear()


def holds(data, value):
    if zipfile.is_zipfile(io.BytesIO(data)):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if any(holds(archive.read(name), value) for name in archive.namelist()):
                return True
    return any(value.encode(encoding) in data for encoding in ("utf-8", "utf-32-le"))


def files_with(value):
    return [str(x) for x in Path().rglob("*") if x.is_file() and holds(x.read_bytes(), value)]


@pytest.fixture
def run():
    assert main([*LINE, *TOKEN]) == 0
    received.clear()
    return Path("run")


def test_only_the_reference_is_stored_or_printed(capfd):
    wrapper = {"class_path": f"{__name__}.Signed", "init_args": {"header": f"Key {REFERENCE}"}}
    flags = (*TOKEN, "--data.env.wrappers", json.dumps([wrapper]))
    flags += ("--evaluation.env.kwargs.host", "${data.env.kwargs.token}.example")
    flags += ("--trainer.logger", f"{__name__}.Hosted", "--trainer.logger.api_key", REFERENCE)
    flags += ("--trainer.callbacks+=ModelCheckpoint",)
    for extra in (["--print_config"], []):
        assert main([*LINE, *flags, *extra]) == 0
    assert main(["fit", "--ckpt_path", "run/last.ckpt", "--data.total_steps", "224"]) == 0
    assert main(["fit", "--config", "run/config.yaml", "--run_dir", "again"]) == 0

    assert set(received) == {DUMMY, f"Key {DUMMY}"}
    assert runs.weight_bytes("run") == runs.weight_bytes("again")
    assert files_with(DUMMY) == files_with(os.environ["_LIGHTNING_RL_SEAL"]) == []
    assert DUMMY not in "".join(capfd.readouterr())
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    assert config["data"]["env"]["kwargs"] == {"token": REFERENCE}
    assert config["evaluation"]["env"]["kwargs"] == {"host": f"{REFERENCE}.example"}
    assert f"data.env.kwargs.token: {REFERENCE}" in next(Path().rglob("hparams.yaml")).read_text()


def test_each_use_reads_the_variable_or_says_that_it_is_not_set(run, capsys):
    path = ("--ckpt_path", "run/last.ckpt")
    lines = [("test", *path), ("validate", *path), ("fit", *path, "--data.total_steps", "192")]
    lines += [("record", *path, "--episodes", "1", "--out", "logs.npz")]
    lines += [("play", *path, "--video", "a.gif")]
    assert [main(line) for line in lines] == [0] * 5
    assert rl.load_policy("run/best.ckpt").score([0]).lengths == [7]
    assert (set(received), files_with(DUMMY)) == ({DUMMY}, [])

    del os.environ["TOKEN"]
    Path("logs.npz").unlink()
    for line in [*lines, (*LINE, *TOKEN)]:
        assert main(line) == 2
        assert "variable TOKEN, which is not set" in capsys.readouterr().err
    policy = rl.load_policy("run/best.ckpt")
    assert policy.act(policy.observation_space.sample()) in policy.action_space


@pytest.mark.parametrize("asks", ["line", "allow"])
def test_another_value_is_read_only_when_asked_for(run, asks, capsys, caplog):
    os.environ["TOKEN"] = OTHER
    resume = ("fit", "--ckpt_path", "run/last.ckpt")
    for line in (resume, ("test", *resume[1:])):
        assert main(line) == 2
        assert f"{ALLOW}=TOKEN" in capsys.readouterr().err
    assert received == []

    os.environ[ALLOW] = "OTHER, TOKEN" * (asks == "allow")
    assert main([*((*LINE, *TOKEN) if asks == "line" else resume), "--data.total_steps=224"]) == 0
    del os.environ[ALLOW]
    assert main(["test", *resume[1:]]) == 0
    assert (set(received), files_with(OTHER), caplog.text) == ({OTHER}, [], "")


PIECES = ["", REFERENCE, ""]
EDITS = {
    "host": {"host": "elsewhere"},
    "variable": {"token": {"$variables": ["", "${oc.env:PRIVATE}", ""]}},
    "tuple": {"token": {"$variables": tuple(PIECES)}},
    "encoded": {"token": {"__kind__": "dict", "items": [("$variables", PIECES)]}},
    "text": {"token": REFERENCE},
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_checkpoint_gets_no_variable(run, edit):
    os.environ["PRIVATE"] = OTHER
    info = (checkpoint := runs.checkpoint(run))["lightning_rl"]
    for kwargs in (
        info["env_kwargs"],
        *(x["kwargs"] for x in (info["env"], info["config"]["data"]["env"])),
    ):
        kwargs.update(EDITS[edit])
    torch.save(checkpoint, "run/last.ckpt")
    for command in ("test", "validate", "fit"):
        main([command, "--ckpt_path", "run/last.ckpt"])
    assert not {DUMMY, OTHER} & set(map(str, received))


def test_a_checkpoints_copy_of_a_shipped_config_gets_no_variable(run, capsys):
    os.environ["PRIVATE"] = OTHER
    shipped = (checkpoint := runs.checkpoint(run))["lightning_rl"]["shipped_configs"]
    shipped["dqn"]["evaluation"] = {"env": {"kwargs": {"token": "${oc.env:PRIVATE}"}}}
    torch.save(checkpoint, "run/last.ckpt")
    assert (main([*LINE, *TOKEN]), received) == (2, [])
    assert "reads an environment variable" in capsys.readouterr().err


def test_a_default_cannot_name_code_that_is_not_trusted(run, capsys):
    config = (checkpoint := runs.checkpoint(run))["lightning_rl"]["config"]
    path = {"$variables": ["this.", "${oc.env:UNSET,s}", ""]}
    config["trainer"]["callbacks"] = [{"class_path": path}]
    torch.save(checkpoint, "run/last.ckpt")
    assert main(["fit", "--ckpt_path", "run/last.ckpt"]) == 2
    assert "--allow_import this" in capsys.readouterr().err


@pytest.mark.parametrize(("fails", "status"), [("init", 2), ("step", 1)])
def test_an_error_shows_the_variables_name_in_the_place_of_its_value(fails, status, capsys):
    assert main([*LINE, *TOKEN, "--data.env.kwargs.fails", fails]) == status
    error = capsys.readouterr().err
    assert ("ConnectionError: ${TOKEN}" in error, DUMMY in error) == (True, False)


def test_a_run_that_stored_the_value_goes_on_from_its_line_and_stops_storing_it():
    assert main([*LINE, TOKEN[0], DUMMY]) == 0
    assert {"run/config.yaml", "run/last.ckpt"} < set(files_with(DUMMY))
    assert main([*LINE, *TOKEN, "--data.total_steps", "224"]) == 0
    assert not {"run/config.yaml", "run/last.ckpt"} & set(files_with(DUMMY))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("${oc.env:UNSET,null}", None),
        ("a ${oc.env:UNSET, 'b c'} ${oc.env:TOKEN}", f"a b c {DUMMY}"),
        (r"\${oc.env:TOKEN} C:\\${oc.env:TOKEN}", rf"{REFERENCE} C:\{DUMMY}"),
    ],
)
def test_defaults_and_escapes_mean_the_same_in_each_stored_form(text, value):
    Path("mine.yaml").write_text(yaml.dump({"data": {"env": {"kwargs": {"token": text}}}}))
    assert (
        main([*LINE, "--config", "mine.yaml"]) == main(["test", "--ckpt_path=run/last.ckpt"]) == 0
    )
    assert main(["fit", "--config", "run/config.yaml", "--data.total_steps", "32"]) == 0
    assert set(received) == {value}


@pytest.mark.slow
def test_workers_and_the_runs_of_a_search_get_the_value_and_store_none(capfd):
    os.environ["PYTHONPATH"] = str(runs.ROOT)
    line = ["tune", *LINE[1:-4], *TOKEN, "--data.env.workers", "1", "--run_dir", "search"]
    line += ["--space", "model.lr=log(1e-4,1e-3)", "--trials=1", "--finalists=1", "--seeds=1"]
    assert main(line) == main(line) == 0
    assert (set(received), files_with(DUMMY)) == ({DUMMY}, [])
    assert REFERENCE in Path("search/best.yaml").read_text()
    assert DUMMY not in "".join(capfd.readouterr())
