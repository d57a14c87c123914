"""How speed and memory change with a run's length, and speed with the number of threads.

    python benchmarks/scaling.py [--only length threads]

It needs the extras `atari` and `minatar`, and a quiet machine.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
from sides import Side, take_turns
from workloads import WORKLOADS

import lightning_rl as rl
from lightning_rl.experiments.runs import Run
from lightning_rl.text import aligned

TENTH, CAPACITY = 50_000, 10_000


def time_length() -> None:
    """One run's first tenth is the run of a tenth of the steps, as no schedule knows the end."""
    data = rl.RLDataModule(
        "CartPole-v1", rl.PrioritizedReplayBuffer(CAPACITY), total_steps=10 * TENTH
    )
    with tempfile.TemporaryDirectory() as folder:
        # Evaluations would grow longer as the policy improves.
        trainer = rl.Trainer(
            run_dir=folder, callbacks=[rl.Evaluator(every_steps=0)], enable_progress_bar=False
        )
        trainer.fit(rl.DQN(hidden_sizes=(64, 64)), datamodule=data)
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
    parts = {"length": time_length, "threads": time_threads}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    for part in parser.parse_args().only:
        parts[part]()


if __name__ == "__main__":
    main()
