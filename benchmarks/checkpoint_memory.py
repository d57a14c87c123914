"""How much memory saving and resuming a run with a 2 GB buffer take, beyond the buffer itself.

It also times the saves of a run that goes on, and counts the bytes that they write.

    python benchmarks/checkpoint_memory.py

Each half runs in a process of its own. It reads the kernel's record of the peak, so it needs Linux.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import psutil

import lightning_rl as rl
from lightning_rl.experiments.runs import Run

OBSERVATION_BYTES, CAPACITY = 10_000, 200_000
LIMIT = {"class_path": gym.wrappers.TimeLimit, "init_args": {"max_episode_steps": 500}}


class Noise(gym.Env):
    observation_space = gym.spaces.Box(0, 255, (OBSERVATION_BYTES,), np.uint8)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        obs = np.frombuffer(self.np_random.bytes(OBSERVATION_BYTES), np.uint8)
        return obs, 0.0, False, False, {}


def status(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def fit(run_dir: str, total_steps: int, capacity: int = CAPACITY, every_steps: int = 0) -> None:
    data = rl.RLDataModule(
        rl.EnvConfig(factory=Noise, wrappers=[LIMIT]),
        rl.PrioritizedReplayBuffer(capacity),
        total_steps=total_steps,
        steps_per_round=1000,
        updates_per_round=1,
    )
    callbacks = [rl.Evaluator(every_steps=0), rl.Checkpointer(every_steps)]
    trainer = rl.Trainer(run_dir=run_dir, callbacks=callbacks, enable_progress_bar=False)
    trainer.fit(rl.DQN(hidden_sizes=[8], epsilon=1.0), datamodule=data, ckpt_path="last")


def measure(half: str, run_dir: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        fit(scratch, 1000, capacity=1000)  # Loads the code, which is not the buffer's cost.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = status("VmRSS")
    fit(run_dir, CAPACITY + (1000 if half == "resume" else 0))
    peak, buffer = status("VmHWM") - before, CAPACITY * OBSERVATION_BYTES
    print(f"{half}: peak {peak / 1e9:.3f} GB, {peak / buffer - 1:.1%} over the observations' bytes")


def time_saves(run_dir: str) -> None:
    """The run fills the buffer, and then overwrites a third of it."""
    total, before = CAPACITY + 60_000, psutil.Process().io_counters().write_chars
    fit(run_dir, total, every_steps=10_000)
    written = psutil.Process().io_counters().write_chars - before
    steps, seconds = Run(Path(run_dir)).curve("time/saving")
    stalls = seconds[(steps > CAPACITY) & (seconds > 0.01)]
    print(f"Saves of the full buffer: median {np.median(stalls):.2f} s, most {stalls.max():.2f} s")
    print(f"{written / (total * OBSERVATION_BYTES):.2f} bytes written for each byte observed")


if __name__ == "__main__":
    if len(sys.argv) == 3:
        measure(*sys.argv[1:])
    else:
        with tempfile.TemporaryDirectory() as folder:
            for part in ("save", "resume"):
                subprocess.run([sys.executable, __file__, part, folder], check=True)
        with tempfile.TemporaryDirectory() as folder:
            time_saves(folder)
