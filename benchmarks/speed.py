"""Training speed beside Stable-Baselines3, and replay speed beside cpprb.

    python benchmarks/speed.py [--only small wide ppo pong replay] [--repeats 3]

It needs the extras `bench` and `atari`, and a quiet machine. Each side trains in a process of its
own with one thread. The sides take short turns, so a machine whose speed drifts slows them alike.
Start-up lasts from a process's launch to the end of its first turn, and includes imports and
compiling; the speed is measured after it.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

from workloads import WARMUP_STEPS, WORKLOADS, Workload

REPORT = "report "


def train_ours(load: Workload, tick: Callable[[int], None], *, compiled: bool) -> int:
    """With TensorBoard, checks and checkpoints. Returns updates."""
    import pytorch_lightning as pl

    import lightning_rl as rl

    class Tick(pl.Callback):
        def on_train_batch_end(self, trainer: Any, module: Any, *_: Any) -> None:
            if not module.clock.updates_owed:
                tick(module.clock.steps)

    model, data = load.ours(compiled=compiled)
    pl.seed_everything(0, verbose=False)
    with tempfile.TemporaryDirectory() as folder:
        callbacks = [Tick(), rl.Evaluator(every_steps=0)]
        rl.Trainer(run_dir=folder, accelerator="cpu", callbacks=callbacks).fit(
            model, datamodule=data
        )
    return model.clock.updates


def train_sb3(load: Workload, tick: Callable[[int], None]) -> int:
    """With no logging. Returns updates."""
    from stable_baselines3.common.callbacks import BaseCallback

    class Tick(BaseCallback):
        def _on_step(self) -> bool:
            return True

        def _on_rollout_start(self) -> None:
            tick(self.model.num_timesteps)

        _on_training_end = _on_rollout_start

    model = load.theirs()
    model.learn(load.total_steps, callback=Tick())
    return load.updates_of(model)


def serve(side: str, load: Workload) -> None:
    """Train, pausing after each slice to report its seconds and to wait for the next turn."""
    started = time.perf_counter()

    def tick(steps: int) -> None:
        nonlocal started
        if steps > WARMUP_STEPS and steps % load.slice_steps == 0:
            print(f"{REPORT}{time.perf_counter() - started}", flush=True)
            input()
            started = time.perf_counter()

    if side == "sb3":
        updates = train_sb3(load, tick)
    else:
        updates = train_ours(load, tick, compiled=side == "compiled")
    print(f"{REPORT}{updates}", flush=True)


class Side:
    """One side's training process. Its first slice, with the warm-up, counts as start-up."""

    def __init__(self, side: str, workload: str) -> None:
        launched = time.perf_counter()
        self._process = subprocess.Popen(
            [sys.executable, __file__, "--serve", side, workload],
            env=os.environ | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self._report()
        self.start_up = time.perf_counter() - launched
        self.seconds = 0.0

    def take_turn(self) -> None:
        self.seconds += self._resume()

    def finish(self) -> int:
        """Let the process end, and return how many updates it made."""
        updates = int(self._resume())
        self._process.communicate()
        return updates

    def _resume(self) -> float:
        print(file=self._process.stdin, flush=True)
        return self._report()

    def _report(self) -> float:
        line = next(line for line in self._process.stdout or () if line.startswith(REPORT))
        return float(line.removeprefix(REPORT))


def compare_training(workload: str, repeats: int) -> None:
    load, runs, updates = WORKLOADS[workload], [], set()
    turns = load.total_steps // load.slice_steps - WARMUP_STEPS // load.slice_steps - 1
    for _ in range(repeats):
        runs.append({name: Side(name, workload) for name in load.sides})
        for _ in range(turns):
            for side in runs[-1].values():
                side.take_turn()
        updates |= {side.finish() for side in runs[-1].values()}
    if len(updates) != 1:
        raise SystemExit(f"The sides made different numbers of updates: {updates}.")
    print(f"\n{load}; {updates.pop():,} updates on every side")
    print(f"{'':10}{'steps/s':>10}{'x SB3':>8}   each run's ratio   each run's start-up, s")
    for name in load.sides:
        seconds = statistics.median(run[name].seconds for run in runs)
        ratios = [run["sb3"].seconds / run[name].seconds for run in runs]
        print(
            f"{name:10}{turns * load.slice_steps / seconds:10,.0f}"
            f"{statistics.median(ratios):8.2f}   {' '.join(f'{x:.2f}' for x in ratios):19}"
            f"{' '.join(f'{run[name].start_up:.1f}' for run in runs)}",
            flush=True,
        )


def replay_cycles(capacity: int, batch_size: int) -> dict[str, Callable[[int], None]]:
    """Return, for each library, one add, sample and update on a full buffer."""
    import cpprb
    import numpy as np

    import lightning_rl as rl

    rng = np.random.default_rng(0)
    obs = rng.standard_normal((capacity + 1, 4), dtype=np.float32)
    action, reward = rng.integers(2, size=capacity), rng.random(capacity, dtype=np.float32)
    done, errors = np.zeros(capacity, bool), rng.random((1024, batch_size))

    ours = rl.PrioritizedReplayBuffer(capacity, seed=0)
    ours.extend(rl.Steps(obs[:-1], action, reward, obs[1:], done, done), num_envs=1)
    ours.update_priorities(np.arange(capacity), rng.random(capacity))
    fields = {"obs": {"shape": 4}, "act": {"dtype": np.int64}, "rew": {}, "done": {}}
    theirs = cpprb.PrioritizedReplayBuffer(capacity, fields | {"next_obs": {"shape": 4}})
    theirs.add(obs=obs[:-1], act=action, rew=reward, next_obs=obs[1:], done=done)
    theirs.update_priorities(np.arange(capacity), rng.random(capacity))

    def cycle_ours(i: int) -> None:
        now = slice(i, i + 1)
        ours.add(obs[now], action[now], reward[now], obs[i + 1 : i + 2], done[now], done[now])
        ours.update_priorities(ours.sample(batch_size).index, errors[i % len(errors)])

    def cycle_theirs(i: int) -> None:
        theirs.add(obs=obs[i], act=action[i], rew=reward[i], next_obs=obs[i + 1], done=done[i])
        theirs.update_priorities(theirs.sample(batch_size, 0.4)["indexes"], errors[i % len(errors)])

    return {"ours": cycle_ours, "cpprb": cycle_theirs}


def compare_replay(repeats: int, capacity: int = 1_000_000, cycles: int = 5000) -> None:
    print(f"\nReplay at capacity {capacity:,}: microseconds for one add, sample and update")
    print(f"{'batch':10}{'ours':>10}{'cpprb':>10}{'x cpprb':>10}")
    for batch_size in (32, 256):
        libraries = replay_cycles(capacity, batch_size)
        times: dict[str, list[float]] = {name: [] for name in libraries}
        for _ in range(repeats + 1):
            for name, cycle in libraries.items():
                started = time.perf_counter()
                for i in range(cycles):
                    cycle(i)
                times[name].append((time.perf_counter() - started) / cycles * 1e6)
        ours, theirs = (statistics.median(times[name][1:]) for name in libraries)
        print(f"{batch_size:<10}{ours:10.0f}{theirs:10.0f}{theirs / ours:10.2f}", flush=True)


def main() -> None:
    parts = [*WORKLOADS, "replay"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--serve", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        serve(args.serve[0], WORKLOADS[args.serve[1]])
        return
    for part in args.only:
        if part == "replay":
            compare_replay(args.repeats)
        else:
            compare_training(part, args.repeats)


if __name__ == "__main__":
    main()
