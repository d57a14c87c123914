"""An algorithm chooses what the user leaves open in the data module."""

import gymnasium as gym
import pytest
import pytorch_lightning as pl

import lightning_rl as rl
from lightning_rl.cli.main import main
from tests.support import awkward_envs, runs, stored_runs


class Choosy(rl.DQN):
    default_num_envs, default_total_steps, default_total_updates = 4, 48, 3
    default_pace = {"warmup_steps": 16, "steps_per_round": 16, "batch_size": 8}  # noqa: RUF012

    @classmethod
    def default_buffer(cls):
        return rl.PrioritizedReplayBuffer(500, alpha=0.3)


def fitted(data, model=None):
    pl.seed_everything(0, verbose=False)
    trainer = rl.Trainer(callbacks=[rl.Evaluator(0)], logger=False, enable_progress_bar=False)
    trainer.fit(model or Choosy(hidden_sizes=[4]), datamodule=data)
    return trainer.run_dir


def batch(num_envs):
    return gym.make_vec("CartPole-v1", num_envs, "sync")


INSTANCE = gym.make("CartPole-v1")


@pytest.mark.parametrize(
    ("env", "copies"),
    [
        ("CartPole-v1", 4),
        (rl.EnvConfig("CartPole-v1", num_envs=1), 1),
        (rl.EnvConfig("CartPole-v1", vectorized=True), 4),
        (lambda: gym.make("CartPole-v1"), 4),
        (lambda: INSTANCE, 1),
        (awkward_envs.Exclusive, 1),
        (batch, 4),
        (lambda: batch(2), 2),
        (lambda: batch(1), 1),
    ],
)
def test_it_chooses_the_copies_where_it_can(env, copies):
    run = fitted(data := rl.RLDataModule(env))
    assert (data.env.num_envs, runs.clock(run)["total_steps"]) == (copies, 48)


def test_each_worker_gets_a_copy():
    data = rl.RLDataModule(rl.EnvConfig("CartPole-v1", workers=6))
    data.take_defaults(Choosy().needs())
    assert data.env.num_envs == 6


def test_a_dataset_alone_gets_its_budget_of_updates():
    stored_runs.unpack("bc")

    class Offline(rl.IQL):
        default_total_updates = 3

    run = fitted(rl.RLDataModule("Pendulum-v1", dataset="logs.npz"), Offline(hidden_sizes=[4]))
    assert runs.clock(run)["updates"] == runs.clock(run)["steps"] == 3
    data = rl.RLDataModule("Pendulum-v1", dataset="logs.npz", total_steps=8)
    data.take_defaults(Offline().needs())
    assert (data.total_steps, data.total_updates) == (8, None)


def test_a_second_algorithm_chooses_anew():
    fitted(data := rl.RLDataModule("CartPole-v1"))
    data.take_defaults(rl.PPO().needs())
    assert isinstance(data.buffer, rl.RolloutBuffer)
    assert data.env.num_envs == rl.PPO.default_num_envs
    assert data.total_steps == rl.PPO.default_total_steps


LINE = [
    "fit",
    f"--model.class_path={__name__}.Choosy",
    "--data.env=CartPole-v1",
    "--model.hidden_sizes=[4]",
]


def test_the_command_makes_the_same_run():
    assert main([*LINE, "--run_dir=run", "--evaluation.every_steps=0"]) == 0
    assert runs.weight_bytes("run") == runs.weight_bytes(fitted(rl.RLDataModule("CartPole-v1")))


def test_a_line_keeps_the_defaults_that_it_began_with_and_drops_what_it_no_longer_gives(
    monkeypatch,
):
    job = [*LINE, "--run_dir=run", "--ckpt_path=last", "--data.buffer.capacity=100"]
    assert main([*job, "--data.total_steps=32", "--data.batch_size=4", "--model.gamma=0.5"]) == 0
    monkeypatch.setattr(Choosy, "default_num_envs", 2)
    monkeypatch.setattr(Choosy, "default_total_steps", 96)
    monkeypatch.setattr(Choosy, "default_pace", {})
    monkeypatch.setattr(Choosy, "default_buffer", rl.DQN.default_buffer)
    assert main(job) == 0
    config = runs.checkpoint("run")["lightning_rl"]["config"]
    data, buffer = config["data"], config["data"]["buffer"]["init_args"]
    assert (data["total_steps"], data["batch_size"], data["env"]["num_envs"]) == (48, 8, 4)
    assert (buffer["capacity"], buffer["alpha"]) == (100, 0.3)
    assert config["model"]["init_args"]["gamma"] == 0.99
