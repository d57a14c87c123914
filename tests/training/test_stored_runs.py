"""A run of an earlier release goes on as that release would have continued it."""

import functools

import numpy as np
import pytest
import pytorch_lightning as pl

import lightning_rl as rl
from lightning_rl.cli.main import main
from lightning_rl.runs.added_settings import ADDED_SETTINGS
from tests.support import runs, stored_runs
from tests.support.stored_runs import FOLDERS, JOBS, SCRIPTS

WAYS = [
    *((name, stored_runs.run_script) for name in SCRIPTS),
    *((name, stored_runs.run_job) for name in JOBS),
    *((name, stored_runs.resume) for name in [*FOLDERS, *SCRIPTS, *JOBS] if name != "stock"),
]


@pytest.fixture
def trainers(monkeypatch):
    """Each Trainer that fits, also under a command."""
    found, fit = [], pl.Trainer.fit

    @functools.wraps(fit)
    def noted(self, *args, **kwargs):
        found.append(self)
        fit(self, *args, **kwargs)

    monkeypatch.setattr(pl.Trainer, "fit", noted)
    return found


def unpack(name):
    if name in ("w_learning", "format_2/objectives"):
        pytest.importorskip("mo_gymnasium")
    stored_runs.unpack(name)


def assert_as_released(name, trainer):
    found = stored_runs.outcome(trainer)
    with np.load(stored_runs.FOLDER / "resumed.npz") as file:
        expected = {x.partition(":")[2]: file[x] for x in file if x.startswith(f"{name}:")}
    assert found.keys() == expected.keys()
    for key, values in expected.items():
        # CPUs round differently. An update moves a weight by 3e-4 or more.
        tolerance = 1e-3 if key.startswith(("replay.", "logged.")) else 5e-5
        np.testing.assert_allclose(found[key], values, rtol=1e-4, atol=tolerance, err_msg=key)


@pytest.mark.parametrize(("name", "go_on"), WAYS)
def test_it_has_the_replay_and_the_weights_that_its_own_release_got(name, go_on, trainers):
    unpack(name)
    go_on(name)
    assert_as_released(name, trainers[-1])


@pytest.mark.parametrize(
    ("name", "go_on"), [("subclass", stored_runs.run_script), ("own_job", stored_runs.run_job)]
)
def test_it_keeps_its_defaults_once_it_is_saved_in_todays_format(name, go_on, trainers):
    unpack(name)
    rl.resume("run", total_steps=224, allow_import="tests")
    assert runs.checkpoint("run")["lightning_rl"]["format_version"] > 3
    assert runs.checkpoint("run")["lightning_rl"]["may_draw"] is False
    go_on(name)
    assert_as_released(name, trainers[-1])


def test_a_script_that_gives_nothing_takes_all_from_the_run(trainers):
    unpack("rainbow_job")
    data = rl.RLDataModule("CartPole-v1", total_steps=288)
    rl.Trainer(logger=False).fit(rl.DQN(), datamodule=data, ckpt_path="run/last.ckpt")
    assert_as_released("rainbow_job", trainers[-1])
    data = rl.RLDataModule("CartPole-v1")
    rl.Trainer(logger=False).fit(rl.DQN(), datamodule=data, ckpt_path="run/last.ckpt")
    assert runs.clock("run")["steps"] == data.total_steps == 288


def test_what_a_script_does_give_is_checked():
    unpack("own_buffer")
    for model, data, message in [
        ({"normalize_observations": "auto"}, {}, "normalize_observations was False"),
        ({}, {"env": rl.EnvConfig("CartPole-v1", 2)}, "num_envs was 1"),
        ({}, {"buffer": rl.PrioritizedReplayBuffer(256, alpha=0.1)}, "alpha was 0.6"),
    ]:
        datamodule = rl.RLDataModule(**{"env": "CartPole-v1"} | data)
        with pytest.raises(rl.UsageError, match=message):
            rl.Trainer().fit(rl.DQN(**model), datamodule=datamodule, ckpt_path="run/last.ckpt")


@pytest.mark.parametrize("name", ["dqn", "subclass"])
def test_every_way_of_loading_gives_its_policy(name):
    unpack(name)
    cls, stored = SCRIPTS[name].algorithm, runs.weight_bytes("run")
    data = rl.RLDataModule("CartPole-v1", test_episodes=1)
    rl.Trainer().test(tested := cls(), datamodule=data, ckpt_path="run/last.ckpt", verbose=False)
    loaded = cls.load_from_checkpoint("run/last.ckpt")
    for module in (tested, loaded, rl.load_policy("run/last.ckpt").module):
        assert {k: x.numpy().tobytes() for k, x in module.state_dict().items()} == stored


def test_a_setting_added_since_has_the_earlier_behaviour(monkeypatch, capsys):
    """Format 1 had neither `munchausen_temperature` nor `hindsight_share`."""
    for name, row in [
        ("DQN", {"munchausen_temperature": 0.5}),
        ("PrioritizedReplayBuffer", {"hindsight_share": 0.25}),
    ]:
        monkeypatch.setitem(ADDED_SETTINGS, name, ADDED_SETTINGS.get(name, {}) | row)
    unpack("format_1")
    assert rl.load_policy("run/last.ckpt").module.settings["munchausen_temperature"] == 0.5
    job = ["--model.class_path=DQN", "--data.env=CartPole-v1", "--run_dir=run", "--ckpt_path=last"]
    for line in (["--config=run/config.yaml"], ["--ckpt_path=run/last.ckpt"], job):
        assert main(["fit", *line, "--print_config"]) == 0
        config = capsys.readouterr().out
        assert "munchausen_temperature: 0.5" in config
        assert "hindsight_share: 0.25" in config


def test_a_folder_named_like_the_dataset_does_not_make_it_code(trainers, tmp_path, monkeypatch):
    (tmp_path / "logs").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    unpack("iql")
    stored_runs.resume("iql")
    assert_as_released("iql", trainers[-1])
