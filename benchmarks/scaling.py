"""How speed and memory change with a run's length, and speed with the number of threads.

    python benchmarks/scaling.py [--only length growth threads]

It needs the extras `atari`, `bench` and `minatar`, and a quiet machine.
"""

import argparse
import os
import tempfile
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from sides import Side, take_turns
from workloads import WORKLOADS

import lightning_rl as rl
from lightning_rl.experiments.runs import Run
from lightning_rl.system.text import aligned

TENTH, CAPACITY = 50_000, 10_000


class Endless(gym.Env):
    """One episode, with as many actions as a humanoid has."""

    observation_space, action_space = gym.spaces.Box(0, 1, (4,)), gym.spaces.Box(-1, 1, (17,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        return self.np_random.random(4, np.float32), {}

    def step(self, action: Any) -> Any:
        return self.np_random.random(4, np.float32), 0.0, False, False, {}


def time_length() -> None:
    buffer = rl.PrioritizedReplayBuffer(CAPACITY)
    data = rl.RLDataModule("CartPole-v1", buffer, total_steps=10 * TENTH)
    time_tenths(rl.DQN(hidden_sizes=(64, 64)), data)


def time_growth() -> None:
    """Environments whose state grows for ever. PPO is quick, and so leaves that in plain sight."""
    monitored = rl.EnvConfig("CartPole-v1", wrappers=["stable_baselines3.common.monitor.Monitor"])
    for name, env in {"Monitor": monitored, "One endless episode": Endless}.items():
        print(name)
        time_tenths(rl.PPO(epochs=1), rl.RLDataModule(env, total_steps=10 * TENTH))


def time_tenths(model: rl.Algorithm, data: rl.RLDataModule) -> None:
    """One run's first tenth is the run of a tenth of the steps, as no schedule knows the end."""
    with tempfile.TemporaryDirectory() as folder:
        # Evaluations would grow longer as the policy improves.
        trainer = rl.Trainer(
            run_dir=folder, callbacks=[rl.Evaluator(every_steps=0)], enable_progress_bar=False
        )
        trainer.fit(model, datamodule=data)
        run = Run(Path(folder))
        steps, resident = run.curve("memory/resident_gb")
        seconds = run.curve("memory/resident_gb", "time").x
    ends = np.arange(1, 11) * TENTH
    elapsed, memory = np.interp(ends, steps, seconds), np.interp(ends, steps, resident)
    rows = zip(ends.tolist(), np.diff(elapsed, prepend=0).round(1), memory.round(4), strict=True)
    print(aligned([("steps", "seconds for these", "resident GB"), *rows]))
    print(f"Ten times the steps take {elapsed[-1] / elapsed[0]:.1f} times as long.", flush=True)


def time_threads() -> None:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    counts = sorted({cores, *(2**k for k in range(cores.bit_length()))})
    rows = [("workload", *(f"{n} thread(s)" for n in counts), "default", "default / best")]
    for name, load in WORKLOADS.items():
        sides = [Side("eager", name, str(threads)) for threads in (*counts, "default")]
        take_turns(sides, load)
        speeds = [load.timed_steps / side.seconds for side in sides]
        share = speeds[-1] / max(speeds[:-1])
        rows.append((name, *(f"{speed:,.0f}" for speed in speeds), f"{share:.2f}"))
    print(f"Steps a second, eager\n{aligned(rows)}")


def main() -> None:
    parts = {"length": time_length, "growth": time_growth, "threads": time_threads}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    for part in parser.parse_args().only:
        parts[part]()


if __name__ == "__main__":
    main()
