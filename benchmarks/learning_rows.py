"""What `learning.py` trains and scores. The docs credit each `published` figure."""

from dataclasses import dataclass, replace
from typing import Any

import hard_tasks


@dataclass(frozen=True)
class Row:
    """`measure` is "return", "length", or an episode's own metric.

    `flags` are split at spaces. `logs` are the arguments of `hard_tasks.write_logs` for a dataset.
    """

    config: str
    seeds: range = range(1, 4)
    published: str = ""
    episodes: int = 20
    measure: str = "return"
    flags: str = ""
    logs: tuple[Any, ...] = ()

    def but(self, flags: str = "", **changes: Any) -> "Row":
        return replace(self, flags=f"{self.flags} {flags}", **{"published": ""} | changes)


COMPILED, BF16 = "--model.compile=true", "--trainer.precision=bf16-mixed"
UNIFORM = "--data.buffer.alpha=0"

_TASKS = {
    "cartpole": ("CartPole-v1", 100_000),
    "acrobot": ("Acrobot-v1", 100_000),
    "lunarlander": ("LunarLander-v3", 200_000),
}
CLASSICS = {
    f"rainbow_on_{task}": Row(
        "rainbow", flags=f"--data.env.id={env} --data.total_steps={steps} {COMPILED}"
    )
    for task, (env, steps) in _TASKS.items()
}
CLASSICS["ppo_cartpole_batched"] = Row("ppo_cartpole_batched", range(5))

_breakout = Row("rainbow_minatar", episodes=50, flags="--data.total_steps=650000")
_brief = _breakout.but("--data.total_steps=200000 --model.lr.steps=200000")
_towers = Row("mario_towers", range(4, 5), "", 10, "flag", COMPILED)
PIXELS = {
    "rainbow_minatar": _breakout,
    "uniform_minatar": _breakout.but(UNIFORM),
    "breakout": _brief,
    "breakout_quantiles": _brief.but("--model.distributional=false --model.quantiles=16"),
    "breakout_munchausen": _brief.but("--model.munchausen=0.9"),
    "breakout_bf16": _brief.but(BF16),
    "pqn_minatar": Row("pqn_minatar", published="60", episodes=100),
    "rainbow_pong": Row("rainbow_pong", range(1, 3), episodes=10),
    "ppo_boxing": Row("ppo_boxing", range(1, 3), episodes=10),
    "ppo_boxing_frames": Row("ppo_boxing_frames", range(1, 2), episodes=10),
    "mario_light": replace(_towers, config="mario_light", seeds=range(2, 3)),
    "mario_towers": _towers,
}

_cue = "--model.memory=gru --data.env.id=hard_tasks.Cue"
MEMORY = {
    "ppo_cue": Row("ppo", episodes=100, flags=f"{_cue} --data.total_steps=40000"),
    "dqn_cue": Row("dqn", episodes=100, flags=f"{_cue} --data.total_steps=10000"),
    "ppo_no_velocities": Row(
        "ppo", flags="--model.memory=gru --data.env.id=hard_tasks.cartpole_without_velocities"
    ),
    "ppo_popgym": Row("ppo_popgym", episodes=100),
    "sac_no_velocity": Row(
        "sac",
        episodes=100,
        flags="--model.memory=gru --data.env.id=hard_tasks.pendulum_without_velocity "
        "--data.total_steps=15000",
    ),
    "bc_cue": Row(
        "bc",
        episodes=100,
        flags=f"{_cue} --data.total_updates=1000",
        logs=(hard_tasks.Cue, hard_tasks.KeepsCue(), 200, 0.0),
    ),
}

_bits = Row("dqn", episodes=100, measure="success_rate", flags="--data.env.id=hard_tasks.Bits")
GOALS = {
    "bits": _bits.but("--data.buffer.hindsight=future"),
    "bits_no_hindsight": _bits,
    "bits_memory": _bits.but(
        "--data.buffer.hindsight=future --model.memory=gru --data.env.kwargs.bits=12 "
        "--data.total_steps=30000",
    ),
    "sac_fetch": Row("sac_fetch", episodes=100, measure="success_rate"),
}

_pendulum = Row(
    "iql",
    episodes=50,
    flags="--data.env.id=Pendulum-v1",
    logs=("Pendulum-v1", hard_tasks.swing_up, 100, 0.5),
)
_car = Row("dqn_mountaincar", flags="--evaluation.every_steps=2000")
LOGGED = {
    "iql_pendulum": _pendulum,
    "bc_pendulum": replace(_pendulum, config="bc"),
    "car_alone": _car,
    "car_shown": _car.but(
        "--data.dataset_share=0.5 --data.total_steps=40000",
        logs=("MountainCar-v0", hard_tasks.rock, 20, 0.1),
    ),
}

_short = f"--data.total_steps=10000 {COMPILED}"
GENERAL = {
    "td3": Row("td3", flags=_short),
    "tqc": Row("tqc", flags=_short),
    "flash_sac": Row("flash_sac", flags=_short),
    "sac_pendulum_float32": Row("sac_pendulum", flags=COMPILED),
    "sac_pendulum_bf16": Row("sac_pendulum", flags=f"{COMPILED} {BF16}"),
    "pqn": Row("pqn"),
    "hyper": Row("hyper"),
}

_cheetah = (
    "--data.env.id=HalfCheetah-v4 --data.total_steps=100000 --evaluation.every_steps=10000 "
    "--evaluation.episodes=3 --model.average_updates=null --model.clip_observations=10"
)
_scaled = f"{_cheetah} --model.normalize_observations=true --data.warmup_steps=5000"
_scaled += " --model.normalize_rewards=false --model.n_step=1 --model.epsilon=0"
_scaled += " --model.critic_smoothing=0"
_plain_sac = f"{_scaled} --model.temperature=0.2 --model.act_on_mean=false"
_sac = Row("sac", published="6,156", episodes=10, flags=_plain_sac)
_ppo = Row("ppo_mujoco", episodes=10)
MUJOCO = {
    "sac_cheetah": _sac,
    "sac_cheetah_prioritized": _sac.but(
        "--data.buffer.alpha=0.4 --data.buffer.beta=0.4 --data.buffer.beta_steps=100000"
    ),
    "td3_cheetah": Row(
        "td3", episodes=10, flags=f"{_scaled} --model.saturation_penalty=0 --model.self_imitation=0"
    ),
    "tqc_cheetah": _sac.but(config="tqc"),
    "flash_cheetah": Row(
        "flash_sac",
        published="9,815",
        episodes=10,
        flags=f"{_cheetah} --model.normalize_observations=false",
    ),
    "ppo_cheetah": _ppo.but("--data.env.id=HalfCheetah-v4", published="3,517"),
    "ppo_hopper": _ppo.but("--data.env.id=Hopper-v4", published="3,392"),
    "ppo_walker": _ppo.but("--data.env.id=Walker2d-v4", published="1,621"),
}

ROWS = CLASSICS | GENERAL | MUJOCO | PIXELS | MEMORY | GOALS | LOGGED
