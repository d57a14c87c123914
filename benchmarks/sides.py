"""One library's training, as a process that pauses after each slice so that sides take turns."""

import importlib
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from workloads import WORKLOADS, SmallSAC, Workload

ROOT = Path(__file__).resolve().parents[1]
PEERS = {"SB3": "stable_baselines3", "SBX": "sbx"}
SIDES = (
    *PEERS,
    "rltools",
    "eager",
    "compiled",
    "defaults",
    "bf16",
    "double",
    "batched",
    "products",
)
ONE_THREAD = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "JAX_PLATFORMS": "cpu",
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false",
}


def keep_to_one_core() -> None:
    """JAX sizes its pools by the cores that it may use. This also counts our logging's thread."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])


class Side:
    """Its first slice, with the warm-up, counts as start-up.

    With `threads`, a count or "default", it may use every core. With a `clone`, it is that
    folder's code and benchmark that run.
    """

    def __init__(self, side: str, workload: str, threads: str = "", clone: Path = ROOT) -> None:
        variables = {name: x for name, x in os.environ.items() if name not in ONE_THREAD}
        variables["PYTHONPATH"] = os.pathsep.join([str(clone), variables.get("PYTHONPATH", "")])
        if threads != "default":
            variables |= {"OMP_NUM_THREADS": threads} if threads else ONE_THREAD
        launched = time.perf_counter()
        self._process = subprocess.Popen(
            [sys.executable, clone / "benchmarks/sides.py", side, workload, threads],
            env=variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self._report()
        self.start_up = time.perf_counter() - launched
        self.seconds = 0.0
        self.summary: dict[str, Any] = {}

    def take_turn(self) -> None:
        self.seconds += self._resume()

    def finish(self) -> None:
        self.summary = self._resume()
        self._process.communicate()

    def speed(self, load: Workload) -> float:
        """Steps a second, of which idle rows are none."""
        return self.summary.get("steps", load.timed_steps) / self.seconds

    def _resume(self) -> Any:
        print(file=self._process.stdin, flush=True)
        return self._report()

    def _report(self) -> Any:
        assert self._process.stdout is not None
        if not (line := self._process.stdout.readline()):
            raise SystemExit(f"A side failed: {self._process.args}")
        return json.loads(line)


def take_turns(sides: Collection[Side], load: Workload) -> None:
    for _ in range(load.timed_steps // load.slice_steps):
        for side in sides:
            side.take_turn()
    for side in sides:
        side.finish()


def train_ours(load: Workload, tick: Callable[[int], None], side: str) -> dict[str, Any]:
    """With TensorBoard and checks, and saves at their default pace."""
    import pytorch_lightning as pl

    import lightning_rl as rl
    from lightning_rl.experiments.runs import Run
    from lightning_rl.training.stopwatch import PARTS

    rounds, steps_by_rows = itertools.count(1), {}

    class Tick(pl.Callback):
        def on_train_batch_end(self, trainer: Any, module: Any, *_: Any) -> None:
            if not module.clock.updates_owed:
                # A round with idle rows is a little short, so the turns go by rounds.
                rows = next(rounds) * load.steps
                steps_by_rows[rows] = module.clock.steps
                tick(rows)
                trainer.should_stop = rows >= load.total_steps

    further = load.defaults() if side == "defaults" else {}
    further |= {"double": True} if side == "double" else {}
    model, data = load.ours(**further | {"compile": side != "eager"})
    data.env.vectorized |= side == "batched"
    pl.seed_everything(0, verbose=False)
    with tempfile.TemporaryDirectory() as folder:
        callbacks = [Tick(), rl.Evaluator(every_steps=0)]
        precision = "bf16-mixed" if side == "bf16" else "32-true"
        trainer = rl.Trainer(
            run_dir=folder, accelerator="cpu", precision=precision, callbacks=callbacks
        )
        trainer.fit(model, datamodule=data)
        run = Run(Path(folder))
        curves = {part: run.curve(f"time/{part}") for part in PARTS}
    first = min(x for x in curves["saving"].x if x >= load.first_timed_step)
    steps = curves["saving"].x[-1] - first
    seconds = {part: curve.y[curve.x > first].sum() / steps for part, curve in curves.items()}
    timed_steps = model.clock.steps - steps_by_rows[load.first_timed_step]
    return {"updates": model.clock.updates, "seconds_a_step": seconds, "steps": timed_steps}


def multiply(load: Workload, tick: Callable[[int], None]) -> dict[str, Any]:
    """Only the arithmetic of our updates' products and convolutions, at the best library's rate."""
    import torch

    from lightning_rl.training.update.wide_products import best_library

    square, steps = torch.rand(256, 256), range(0, load.total_steps + 1, load.slice_steps)
    products = operations_a_round(load) * load.slice_steps / load.steps / (2 * 256**3)
    for step in steps:
        with best_library([square], 256)():
            for _ in range(round(products)):
                square @ square
        tick(step)
    return {}


def operations_a_round(load: Workload) -> int:
    import pytorch_lightning as pl
    from torch.utils.flop_counter import FlopCounterMode

    import lightning_rl as rl

    class Count(pl.Callback):
        operations = 0

        def on_train_batch_start(self, *_: Any) -> None:
            self.counter = FlopCounterMode(display=False).__enter__()

        def on_train_batch_end(self, trainer: Any, module: Any, *_: Any) -> None:
            self.counter.__exit__(None, None, None)
            self.operations += self.counter.get_total_flops()
            trainer.should_stop = module.clock.updates >= load.updates

    (model, data), count = load.ours(), Count()
    with tempfile.TemporaryDirectory() as folder:
        callbacks = [count, rl.Evaluator(every_steps=0)]
        trainer = rl.Trainer(run_dir=folder, accelerator="cpu", callbacks=callbacks)
        trainer.fit(model, datamodule=data)
    return count.operations


def train_peer(load: Workload, tick: Callable[[int], None], package: str) -> dict[str, Any]:
    """With no logging. SBX reads its losses after each round, and so waits for JAX."""
    from stable_baselines3.common.callbacks import BaseCallback

    class Tick(BaseCallback):
        def _on_step(self) -> bool:
            return True

        def _on_rollout_start(self) -> None:
            tick(self.model.num_timesteps)

        _on_training_end = _on_rollout_start

    model = load.theirs(importlib.import_module(package))
    model.learn(load.total_steps, callback=Tick())
    return {"updates": load.updates_of(model)}


def train_rltools(load: SmallSAC, tick: Callable[[int], None]) -> dict[str, Any]:
    state = load.of_rltools()
    for step in range(1, load.total_steps + 1):
        state.step()
        tick(step)
    return {}


def serve(side: str, load: Workload) -> None:
    """Train, pausing after each slice to report its seconds and to wait for the next turn."""
    started, reports = time.perf_counter(), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # rltools prints from C++.

    def tick(steps: int) -> None:
        nonlocal started
        if steps >= load.first_timed_step and steps % load.slice_steps == 0:
            print(time.perf_counter() - started, file=reports, flush=True)
            input()
            started = time.perf_counter()

    if side in PEERS:
        summary = train_peer(load, tick, PEERS[side])
    elif side == "rltools":
        summary = train_rltools(load, tick)
    elif side == "products":
        summary = multiply(load, tick)
    else:
        summary = train_ours(load, tick, side)
    print(json.dumps(summary), file=reports, flush=True)


if __name__ == "__main__":
    if not sys.argv[3]:
        keep_to_one_core()
    serve(sys.argv[1], WORKLOADS[sys.argv[2]])
