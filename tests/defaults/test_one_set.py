"""A bare class, with a bare data module, is its general config."""

import pytest
import pytorch_lightning as pl
import yaml

import lightning_rl as rl
from lightning_rl.cli.main import main
from tests.support import runs
from tests.support.features import logged

GENERAL = {
    "dqn": rl.DQN,
    "ppo": rl.PPO,
    "sac": rl.SAC,
    "td3": rl.TD3,
    "flash_sac": rl.FlashSAC,
    "pqn": rl.PQN,
    "hyper": rl.HyperAgent,
    "pin": rl.PIN,
    "w_learning": rl.WLearning,
    "pareto": rl.Pareto,
    "branching_dqn": rl.BranchingDQN,
    "iql": rl.IQL,
    "bc": rl.BehaviorCloning,
}


def printed(capsys, *line):
    assert main(["fit", *line, "--print_config"]) == 0
    return yaml.safe_load(capsys.readouterr().out)


@pytest.mark.parametrize("name", GENERAL)
def test_they_have_the_same_settings(name, capsys):
    model, offline = GENERAL[name](), ["--data.dataset=logs.npz"] * (name in ("iql", "bc"))
    config = printed(capsys, "--config", name, "--data.env.id=Pendulum-v1", *offline)
    data = rl.RLDataModule("Pendulum-v1", dataset=logged("Pendulum-v1", 2) if offline else None)
    data.take_defaults(model.needs())
    assert config["model"]["init_args"] == model.settings
    assert config["data"] | {"dataset": None} == data.settings() | {"dataset": None}


@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_they_make_the_same_run(name):
    line = ["fit", "--config", name, "--data.total_steps=1100", "--run_dir=command"]
    assert main([*line, "--trainer.accelerator=cpu"]) == 0
    pl.seed_everything(0, verbose=False)
    data = rl.RLDataModule("CartPole-v1", total_steps=1100)
    rl.Trainer(run_dir="script", accelerator="cpu").fit(GENERAL[name](), datamodule=data)
    runs.assert_same_run("command", "script")


def test_a_part_of_a_schedule_is_laid_over_the_default(capsys):
    config = printed(capsys, "--config=dqn", "--model.epsilon.steps=500")
    assert rl.Schedule(**config["model"]["init_args"]["epsilon"]) == rl.Schedule(1, 0.05, 500)
    assert rl.DQN(epsilon={"episodes": 7}).epsilon == rl.Schedule(1.0, 0.05, episodes=7)
    assert rl.DQN(epsilon={"end": 0}).epsilon == rl.Schedule(1.0, 0, steps=10_000)
