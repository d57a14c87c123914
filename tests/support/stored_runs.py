"""Runs that earlier releases stored, and how each is continued.

`format_3/defaults.tar.xz` holds those of `SCRIPTS` and `JOBS`, which leave to the defaults all that
they can. `resumed.npz` holds the `outcome` that the last release of format 3 got for each run.
"""

import shutil
import tarfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytorch_lightning as pl

import lightning_rl as rl
from lightning_rl.cli.main import main
from lightning_rl.core import nested

FOLDER = Path(__file__).parents[1] / "training"
TREASURE = "deep-sea-treasure-v0"


class SmallDQN(rl.DQN):
    """Its constructor hides those of its bases, so its checkpoints name none of their settings."""

    def __init__(self, width=4):
        super().__init__(hidden_sizes=[width])


class Script(NamedTuple):
    algorithm: type
    env: str
    budget: tuple[int, int]  # When it was stored, and when it ends.
    data: dict[str, Any] = {"warmup_steps": 128}  # noqa: RUF012
    model: dict[str, Any] = {"hidden_sizes": [4]}  # noqa: RUF012
    capacity: int | None = None
    is_stock: bool = False


class Job(NamedTuple):
    flags: str
    budget: tuple[int, int]


LOGS = {"dataset": "logs.npz"}
SCRIPTS = {
    "dqn": Script(rl.DQN, "CartPole-v1", (1056, 1152), {}),
    "own_buffer": Script(rl.DQN, "CartPole-v1", (192, 288), capacity=256),
    "subclass": Script(SmallDQN, "CartPole-v1", (192, 288), model={}),
    "stock": Script(rl.DQN, "CartPole-v1", (192, 288), is_stock=True),
    "ppo": Script(rl.PPO, "Pendulum-v1", (1024, 2048), {}),
    "pqn": Script(rl.PQN, "CartPole-v1", (512, 1024), {}),
    "sac": Script(rl.SAC, "Pendulum-v1", (272, 296)),
    "iql": Script(rl.IQL, "Pendulum-v1", (16, 32), LOGS),
    "bc": Script(rl.BehaviorCloning, "Pendulum-v1", (16, 32), LOGS),
    "branching": Script(rl.BranchingDQN, "CartPole-v1", (192, 288)),
    "w_learning": Script(rl.WLearning, TREASURE, (192, 288)),
}
JOBS = {
    "dqn_job": Job("--config=dqn --data.warmup_steps=128", (192, 288)),
    "rainbow_job": Job("--config=rainbow --data.warmup_steps=128 --model.atoms=11", (192, 288)),
    "ppo_job": Job("--config=ppo", (1024, 2048)),
    "pqn_job": Job("--config=pqn", (512, 1024)),
    "tqc_job": Job("--config=tqc --data.warmup_steps=128", (144, 168)),
    "iql_job": Job("--config=iql --data.dataset=logs.npz --data.env.id=Pendulum-v1", (16, 32)),
    "own_job": Job(
        "--model.class_path=DQN --data.env=CartPole-v1 --data.warmup_steps=128", (192, 288)
    ),
}
# The folders beside the archive, with the budget that each is continued to.
FOLDERS = {
    "format_1": 640,
    **{f"format_2/{name}": 192 for name in ("frames", "rollout", "objectives")},
    **{f"format_3/{name}": 192 for name in ("frames", "memory", "logged")},
}


def unpack(name):
    """Put the stored run in `run`."""
    if name in FOLDERS:
        shutil.copytree(FOLDER / name, "run")
        return
    with tarfile.open(FOLDER / "format_3/defaults.tar.xz") as archive:
        wanted = [x for x in archive if x.name.split("/")[0] in (name, "logs.npz")]
        archive.extractall(members=wanted, filter="data")
    Path(name).rename("run")


def budget_of(name, stage=1):
    if name in FOLDERS:
        return {"total_steps": FOLDERS[name]}
    key = "total_updates" if name.startswith(("iql", "bc")) else "total_steps"
    return {key: (SCRIPTS | JOBS)[name].budget[stage]}


def run_script(name, stage=1):
    script = SCRIPTS[name]
    pl.seed_everything(0, verbose=False)
    buffer = script.capacity and rl.PrioritizedReplayBuffer(script.capacity)
    data = rl.RLDataModule(script.env, buffer, **script.data, **budget_of(name, stage))
    model = script.algorithm(**script.model)
    if script.is_stock:
        trainer = pl.Trainer(accelerator="cpu", logger=False, enable_checkpointing=False)
        trainer.fit(model, datamodule=data, ckpt_path="run/last.ckpt" if stage else None)
        trainer.save_checkpoint("run/last.ckpt")
    else:
        trainer = rl.Trainer(run_dir="run", accelerator="cpu", logger=False)
        trainer.fit(model, datamodule=data, ckpt_path="last")


def run_job(name, stage=1):
    flags = [f"--data.{key}={x}" for key, x in budget_of(name, stage).items()]
    flags += ["--model.hidden_sizes=[4]", "--trainer.accelerator=cpu", "--trainer.logger=false"]
    flags += ["--evaluation.episodes=1", "--run_dir=run", "--ckpt_path=last"]
    assert main(["fit", *JOBS[name].flags.split(), *flags]) == 0


def resume(name):
    changes = {f"data.{key}": x for key, x in budget_of(name).items()}
    rl.resume("run", changes=changes, allow_import="tests")


def outcome(trainer):
    """Return the weights, the counts, and every transition in replay with its importance weight."""
    module, buffer = trainer.lightning_module, trainer.datamodule.dataset.buffer
    found = {name: x.detach().numpy() for name, x in module.named_parameters()}
    found["counts"] = np.array([module.clock.steps, module.clock.updates])
    for part in ("logged", "replay"):
        replay = getattr(buffer, part, buffer if part == "replay" else None)
        if isinstance(replay, rl.PrioritizedReplayBuffer) and len(replay):
            rows = [replay[k] for k in range(len(replay))]
            for field in ("obs", "action", "reward", "next_obs", "discount", "weight"):
                leaves = [nested.leaves(getattr(row, field))[0] for row in rows]
                # One number for a row keeps the file small.
                found[f"{part}.{field}"] = np.array([np.mean(x) for x in leaves], np.float32)
    return found
