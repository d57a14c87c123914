"""The tasks of `untuned.py`. No default may be chosen by its result on one that is held out."""

from dataclasses import dataclass

import gymnasium as gym

from benchmarks.tasks import Bakery, Cruise


@dataclass(frozen=True)
class Row:
    """`zoo` is the return in RL Baselines3 Zoo's `benchmark.md`, after `zoo_steps`."""

    config: str
    env: str
    steps: int
    zoo: float | None = None
    zoo_steps: int | None = None


def _grid(name: str) -> gym.Env:
    from minigrid.wrappers import ImgObsWrapper

    return ImgObsWrapper(gym.make(name))


def empty_room() -> gym.Env:
    return _grid("MiniGrid-Empty-Random-6x6-v0")


def door_and_key() -> gym.Env:
    return _grid("MiniGrid-DoorKey-5x5-v0")


def cruise() -> gym.Env:
    """Speeds near 90 km/h, and a few cents a step."""
    return Cruise(continuous=True, scale=30, shift=90, pay=0.05)


def bakery() -> gym.Env:
    """Hundreds of loaves, and thousands in takings."""
    return Bakery(scale=200, shift=500, pay=1000)


TUNED_ON = {
    "dqn_cartpole": Row("dqn", "CartPole-v1", 100_000, 500, 50_000),
    "dqn_acrobot": Row("dqn", "Acrobot-v1", 100_000, -77, 100_000),
    "dqn_mountaincar": Row("dqn", "MountainCar-v0", 120_000, -101, 120_000),
    "dqn_lunarlander": Row("dqn", "LunarLander-v3", 200_000, 154, 100_000),
    "dqn_taxi": Row("dqn", "Taxi-v4", 50_000),
    "ppo_cartpole": Row("ppo", "CartPole-v1", 200_000, 500, 100_000),
    "ppo_acrobot": Row("ppo", "Acrobot-v1", 200_000, -74, 1_000_000),
    "ppo_pendulum": Row("ppo", "Pendulum-v1", 200_000, -172, 100_000),
    "ppo_lunarlander": Row("ppo", "LunarLander-v3", 600_000, 242, 1_000_000),
    "ppo_hopper": Row("ppo", "Hopper-v5", 1_000_000, 2410, 1_000_000),
    "ppo_walker": Row("ppo", "Walker2d-v5", 1_000_000, 3479, 1_000_000),
    "ppo_breakout": Row("ppo", "MinAtar/Breakout-v1", 50_000),
    "ppo_empty_room": Row("ppo", f"{__name__}.empty_room", 30_000),
    "ppo_cruise": Row("ppo", f"{__name__}.cruise", 50_000),
    "sac_mountaincar": Row("sac", "MountainCarContinuous-v0", 30_000, 95, 50_000),
    "sac_lunarlander": Row("sac", "LunarLanderContinuous-v3", 60_000, 260, 500_000),
    "sac_cheetah": Row("sac", "HalfCheetah-v5", 100_000, 9535, 1_000_000),
}
HELD_OUT = {
    "dqn_frozenlake": Row("dqn", "FrozenLake-v1", 30_000),
    "dqn_bakery": Row("dqn", f"{__name__}.bakery", 30_000),
    "ppo_bipedal": Row("ppo", "BipedalWalker-v3", 200_000, 213, 5_000_000),
    "ppo_swimmer": Row("ppo", "Swimmer-v5", 100_000, 282, 1_000_000),
    "ppo_invaders": Row("ppo", "MinAtar/SpaceInvaders-v1", 50_000),
    "ppo_door_and_key": Row("ppo", f"{__name__}.door_and_key", 50_000),
    "sac_double_pendulum": Row("sac", "InvertedDoublePendulum-v5", 10_000),
}
ROWS = TUNED_ON | HELD_OUT
