"""Short runs under a limit that binds. As a program, it makes them on two ranks."""

from functools import partial

import lightning_rl as rl
from benchmarks.motor import Motor, logs_of
from tests.support.algorithms import small_ppo, small_sac
from tests.support.callbacks import RankReport
from tests.support.features import small_iql
from tests.support.runs import StopAfter, train

LIMITED = {
    "ppo": partial(small_ppo, memory="gru", memory_size=4, sequence_length=4, epochs=1),
    "sac": small_sac,
    "iql": small_iql,
}


def train_limited(name, run_dir, *callbacks, devices=1, **model):
    """IQL learns from logs first, and goes on online."""
    data = {"total_steps": 128, "warmup_steps": 32, "batch_size": 16, "max_updates_per_item": 1}
    if name != "ppo":
        data["updates_per_round"] = 2
    if name == "iql":
        data |= {"dataset": logs_of(1, 0.8, 10, 0), "total_updates": 160, "total_steps": 32}
        data["max_updates_per_item"] = 32
    return train(
        LIMITED[name](limits={"wear": 0.01}, **model),
        rl.EnvConfig(Motor, kwargs={"continuous": name == "sac"}),
        run_dir=run_dir,
        ckpt_path="last",
        callbacks=callbacks,
        trainer={"devices": devices},
        **data,
    )


if __name__ == "__main__":
    for name in ("ppo", "iql"):
        train_limited(name, f"{name}/straight", RankReport(name), devices=2)
        train_limited(name, f"{name}/stopped", StopAfter(3), devices=2)
        train_limited(name, f"{name}/stopped", RankReport(name), devices=2)
