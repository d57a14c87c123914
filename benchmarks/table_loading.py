"""The time and the peak memory that a Parquet table takes to load, by its rows.

    python benchmarks/table_loading.py [--rows 1000000 10000000] [--shuffled]

The table has a time, an episode, 8 observations, 2 actions and a reward, all of 64 bits. Each size
is loaded in a process of its own: first into arrays of steps, then into replay, as a run does.
"""

import argparse
import multiprocessing
import resource
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import lightning_rl as rl
from lightning_rl.core import nested
from lightning_rl.logged.source import Logs
from lightning_rl.system.ram import resident_bytes
from lightning_rl.system.text import aligned

SEEN, DONE = [f"x{k}" for k in range(8)], ["u0", "u1"]
COLUMNS = {"observations": SEEN, "actions": DONE, "reward": "r", "episode": "run", "time": "t"}
PIECE = 2048


def write(path: Path, rows: int, shuffled: bool) -> None:
    rng = np.random.default_rng(0)
    order = rng.permutation(rows) if shuffled else np.arange(rows)
    table = {"t": pd.to_datetime(order, unit="s"), "run": order // 1000}
    table |= {name: rng.random(rows) for name in (*SEEN, *DONE, "r")}
    pd.DataFrame(table, copy=False).to_parquet(path, use_dictionary=False)


def load(path: Path) -> tuple[float, ...]:
    """Return the size of the arrays, and after each stage the CPU time and the peak so far."""
    before, started, stages = resident_bytes(), time.process_time(), []

    def measure() -> None:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before
        stages.extend([time.process_time() - started, peak / size])

    logs = Logs(path, COLUMNS)
    steps = logs.read(rl.Spaces(*logs.spaces(None, None)))
    steps.extras, steps.reward = {}, steps.reward[:, 0]
    size = sum(x.nbytes for x in nested.leaves(vars(steps)))
    measure()
    buffer = rl.PrioritizedReplayBuffer(len(steps.reward), alpha=0)
    for start in range(0, len(steps.reward), PIECE):
        buffer.extend(steps.take(slice(start, start + PIECE)), 1)
    measure()
    return size / 1e6, *stages


def measured(small: Path, path: Path) -> tuple[float, ...]:
    load(small)  # Imports the libraries, and loads the compiled kernels.
    return load(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", nargs="+", type=int, default=[1_000_000, 3_000_000, 10_000_000])
    parser.add_argument("--shuffled", action="store_true")
    args = parser.parse_args()
    lines = [("rows", "arrays, MB", "read, s", "peak / arrays", "in replay, s", "peak / arrays")]
    processes = multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1)
    with TemporaryDirectory() as folder, processes:
        small, path = Path(folder, "small.parquet"), Path(folder, "table.parquet")
        processes.apply(write, (small, 1000, False))
        for rows in args.rows:
            processes.apply(write, (path, rows, args.shuffled))
            lines.append((f"{rows:,}", *processes.apply(measured, (small, path))))
    print(aligned(lines))


if __name__ == "__main__":
    main()
