"""Opening a checkpoint runs no code from it."""

import copy
import sys
from pathlib import Path

import gymnasium as gym
import pytest
import torch

import lightning_rl as rl
from lightning_rl.cli.main import main
from tests.support import runs

OWN_MODULE = """
import pathlib
import gymnasium as gym
import lightning_rl as rl
import pytorch_lightning as pl
import torch

pathlib.Path("ran").touch()

class Agent(rl.DQN): ...
class Wrapper(gym.Wrapper): ...
class Callback(pl.Callback): ...
class Encoder(torch.nn.Identity): ...

def make():
    return gym.make("CartPole-v1")

gym.register("OwnPole-v0", make)
"""


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    run = tmp_path_factory.mktemp("run")
    model = rl.DQN(hidden_sizes=[4], normalize_observations=False)
    runs.train(model, "CartPole-v1", run_dir=run, total_steps=16)
    return runs.checkpoint(run)


@pytest.fixture
def doctored(original, monkeypatch, tmp_path):
    """Return a function that writes the checkpoint with some of its settings replaced."""
    Path("own_module.py").write_text(OWN_MODULE)
    monkeypatch.syspath_prepend(tmp_path)

    def write(algorithm=None, model=(), env=(), trainer=()):
        saved = copy.deepcopy(original)
        info = saved["lightning_rl"]
        config = info["config"]
        if algorithm:
            info["algorithm"] = config["model"]["class_path"] = algorithm
        for section in (saved["hyper_parameters"], config["model"]["init_args"]):
            section.update(model)
        for section in (info["env"], config["data"]["env"]):
            section.update(env)
        config["trainer"].update(trainer)
        torch.save(saved, "other.ckpt")
        return "other.ckpt"

    yield write
    sys.modules.pop("own_module", None)
    gym.registry.pop("OwnPole-v0", None)


@pytest.mark.parametrize(
    "change",
    [
        {"algorithm": "own_module.Agent"},
        {"model": {"encoder": "own_module.Encoder"}},
        {"model": {"encoder": {"class_path": "own_module.Encoder"}}},
        {"env": {"id": "own_module:CartPole-v1"}},
        {"env": {"id": "own_module.make"}},
        {"env": {"wrappers": [{"class_path": "own_module.Wrapper"}]}},
    ],
    ids=str,
)
def test_a_module_of_the_users_is_imported_only_when_they_name_it(change, doctored, capsys):
    path = doctored(**change)
    for command in ("test", "fit"):
        assert main([command, "--ckpt_path", path]) == 2
        assert "--allow_import own_module" in capsys.readouterr().err
    assert not Path("ran").exists()
    assert (
        main(["test", "--ckpt_path", path, "--episodes", "1", "--allow_import", "own_module"]) == 0
    )
    assert Path("ran").exists()
    assert rl.load_policy(path).score([0]).mean_return > 0  # It is imported by now.


@pytest.mark.parametrize(
    "callbacks",
    [
        "own_module.Callback",
        [
            {
                "class_path": "pytorch_lightning.callbacks.LambdaCallback",
                "init_args": {"setup": "own_module.make"},
            }
        ],
    ],
)
def test_the_same_holds_for_the_trainers_settings(callbacks, doctored, capsys):
    assert main(["fit", "--ckpt_path", doctored(trainer={"callbacks": callbacks})]) == 2
    assert "--allow_import own_module" in capsys.readouterr().err
    assert not Path("ran").exists()


def test_naming_a_module_also_registers_its_environments(doctored, capsys):
    line = ["test", "--ckpt_path", doctored(env={"id": "OwnPole-v0"}), "--episodes", "1"]
    assert main(line) == 2
    assert "--allow_import" in capsys.readouterr().err
    assert main([*line, "--allow_import", "own_module"]) == 0


def test_and_for_lightnings_own_loader(doctored):
    with pytest.raises(rl.UsageError, match="allow_import own_module"):
        rl.DQN.load_from_checkpoint(doctored(model={"encoder": "own_module.Encoder"}))
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "env",
    [
        {"id": "os.mkdir", "kwargs": {"path": "ran"}},
        {"id": "logging.FileHandler", "kwargs": {"filename": "ran"}},
        {
            "id": "lightning_rl.cli.main.main",
            "kwargs": {"argv": ["fit", "-c", "dqn", "--run_dir", "ran"]},
        },
        {"id": "pytorch_lightning.loggers.csv_logs.ExperimentWriter", "kwargs": {"log_dir": "ran"}},
        {"wrappers": [{"class_path": "os.mkdir"}]},
    ],
    ids=str,
)
def test_a_module_being_imported_already_does_not_let_its_functions_be_called(env, doctored):
    path = doctored(env=env)
    assert main(["test", "--ckpt_path", path]) == main(["fit", "--ckpt_path", path]) == 2
    assert not Path("ran").exists()


def test_a_pickled_object_is_never_unpickled(original):
    class Payload:
        def __reduce__(self):
            return Path.touch, (Path("ran"),)

    torch.save(original | {"extra": Payload()}, "other.ckpt")
    with pytest.raises(rl.UsageError, match="could run code"):
        rl.load_policy("other.ckpt")
    assert not Path("ran").exists()
