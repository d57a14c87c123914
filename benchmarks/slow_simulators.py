"""Collecting without lockstep: its rate on sleeping copies, its cost, and how well it learns.

python benchmarks/slow_simulators.py rates       (needs the extra `bench`)
python benchmarks/slow_simulators.py cost
python benchmarks/slow_simulators.py learning
"""

import argparse
import random
import tempfile
import time
from functools import partial

import gymnasium as gym
import numpy as np
import psutil
import torch

import lightning_rl as rl

MEAN_STEP = 0.02
# The config, its environment, the copies, and the steps that are timed.
RATES = {
    "ppo8": ("ppo", "CartPole-v1", 8, 4096),
    "ppo32": ("ppo", "CartPole-v1", 32, 16_384),
    "sac8": ("sac", "Pendulum-v1", 8, 2560),
    "dqn8": ("dqn", "CartPole-v1", 8, 2560),
}
LEARNING = {"ppo": ("LunarLander-v3", 300_000), "sac": ("Pendulum-v1", 10_000)}


class Sleeping(gym.Wrapper):
    def step(self, action):
        time.sleep(random.SystemRandom().expovariate(1 / MEAN_STEP))
        return super().step(action)


def sleeping(name: str) -> gym.Env:
    return Sleeping(gym.make(name))


class Timing(rl.Listener):
    """Times `steps` steps with their updates, once the first updates are over, and ends the run."""

    def __init__(self, steps: int) -> None:
        self.steps, self.first, self.collecting, self.began = steps, None, 0.0, 0.0

    def on_train_batch_end(self, trainer, *_) -> None:
        self.began = time.perf_counter()

    def on_steps(self, trainer, steps) -> None:
        clock, here = trainer.lightning_module.clock, psutil.Process()
        cpu = [sum(x.cpu_times()[:2]) for x in (here, *here.children())]
        now = np.array([clock.steps, time.perf_counter(), cpu[0], sum(cpu[1:])])
        if self.first is None:
            self.first = now if clock.updates else None
        elif not trainer.should_stop:
            self.collecting += now[1] - self.began
            self.taken, self.seconds, self.learner_cpu, self.acting_cpu = now - self.first
            trainer.should_stop = bool(self.taken >= self.steps)


def train(config: str, env: rl.EnvConfig, steps: int, **settings) -> rl.Policy:
    with tempfile.TemporaryDirectory() as folder:
        settings |= {"evaluation": {"every_steps": 0}, "trainer": {"enable_progress_bar": False}}
        return rl.train(config, env, steps, run_dir=f"{folder}/run", compile=False, **settings)


def timed(config: str, make, copies: int, steps: int) -> Timing:
    env = rl.EnvConfig(make, copies, workers=copies, lockstep=False)
    train(config, env, 10**6, callbacks=[timing := Timing(steps)])
    return timing


def subproc_rate(name: str, copies: int, ticks: int = 100) -> float:
    """Its steps alone, with no network to act and no update."""
    from stable_baselines3.common.vec_env import SubprocVecEnv

    envs = SubprocVecEnv([partial(sleeping, name)] * copies, start_method="fork")
    actions = np.array([envs.action_space.sample()] * copies)
    envs.reset()
    began = time.perf_counter()
    for _ in range(ticks):
        envs.step(actions)
    seconds = time.perf_counter() - began
    envs.close()
    return ticks * copies / seconds


def rates(args: argparse.Namespace) -> None:
    for row in args.only or RATES:
        config, name, copies, steps = RATES[row]
        ideal, theirs = copies / MEAN_STEP, subproc_rate(name, copies)
        timing = timed(config, partial(sleeping, name), copies, steps)
        ours = {"with updates": timing.taken / timing.seconds}
        if config == "ppo":  # The others collect during their updates.
            ours["collecting"] = timing.taken / timing.collecting
        print(f"{row}: ideal {ideal:.0f}/s, SubprocVecEnv {theirs:.0f}/s", end="")
        for what, rate in ours.items():
            print(f"; {what} {rate:.0f}/s, {rate / ideal:.0%}, {rate / theirs:.2f} times", end="")
        print(f"; {costs(timing)}; load {psutil.getloadavg()[0]:.1f}", flush=True)


def costs(timing: Timing) -> str:
    learner, acting = (1e3 * x / timing.taken for x in (timing.learner_cpu, timing.acting_cpu))
    return f"CPU ms a step: learner {learner:.3f}, acting process {acting:.3f}"


def cost(args: argparse.Namespace) -> None:
    """CPU time hardly depends on how busy the machine is."""
    for row in args.only or ("ppo8", "dqn8", "sac8"):
        config, name, copies, steps = RATES[row]
        print(f"{row}: {costs(timed(config, name, copies, steps))}", flush=True)


def learning(args: argparse.Namespace) -> None:
    """Workers would give the same runs, so there are none."""
    for config in args.only or LEARNING:
        name, steps = LEARNING[config]
        for lockstep in (False, True):
            env, steps = rl.EnvConfig(name, 8, lockstep=lockstep), args.steps or steps
            policies = (train(config, env, steps, seed=seed) for seed in args.seeds)
            scores = [round(policy.score(range(20)).mean_return) for policy in policies]
            print(f"{config} on {name}, {steps} steps, lockstep {lockstep}: {scores}", flush=True)


if __name__ == "__main__":
    checks = {check.__name__: check for check in (rates, cost, learning)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=checks)
    parser.add_argument("--only", nargs="+", choices=[*RATES, *LEARNING])
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--steps", type=int, help="another budget for `learning`")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    checks[arguments.check](arguments)
