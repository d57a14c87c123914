"""What a step costs beside the simulator and the networks, and what workers gain.

    python benchmarks/stepping.py [--only overhead workers] [--repeats 3]

It needs the extra `atari`, and a quiet machine.
"""

import argparse
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from statistics import median
from time import perf_counter
from typing import Any
from unittest.mock import patch

import numpy as np
import pytorch_lightning as pl
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv

import lightning_rl as rl
from lightning_rl.envs.runner import open_runner
from lightning_rl.networks.mlp import MLP
from lightning_rl.system.text import aligned
from lightning_rl.training.update.updater import Updater

TICKS, WARMUP_ROUNDS, ROUNDS = 32, 2, 16
# The simulator, the networks' passes in acting and in judging a rollout, and the updates.
NOT_OURS = [
    (CartPoleVectorEnv, "step"),
    (MLP, "__call__"),
    (rl.PPO, "in_pieces"),
    (Updater, "_run"),
]


class Timer(pl.Callback):
    """Times the rounds after the warm-up, and within them the calls that `timed` wraps."""

    def __init__(self) -> None:
        self.rounds, self.excluded, self.depth = 0, 0.0, 0

    def timed(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            started, self.depth = perf_counter(), self.depth + 1
            result = function(*args, **kwargs)
            self.depth -= 1
            self.excluded += 0 if self.depth else perf_counter() - started
            return result

        return call

    def on_train_batch_end(self, trainer: Any, module: Any, *_: Any) -> None:
        self.rounds += 1
        if self.rounds == WARMUP_ROUNDS:
            self.started, self.first_step, self.excluded = perf_counter(), module.clock.steps, 0.0
        elif self.rounds == WARMUP_ROUNDS + ROUNDS:
            self.seconds, self.steps = perf_counter() - self.started, module.clock.steps
            self.steps -= self.first_step
            trainer.should_stop = True


def overhead(num_envs: int) -> tuple[float, float]:
    """Return the seconds per step of a PPO run: in all, and without what is not ours.

    It is the start of `ppo_cartpole_batched`, whose short episodes cost the most to record.
    """
    steps, timer = TICKS * num_envs, Timer()
    env = rl.EnvConfig("CartPole-v1", num_envs, vectorized=True)
    data = rl.RLDataModule(env, total_steps=10**9, steps_per_round=steps, batch_size=steps // 4)
    callbacks = [timer, rl.Evaluator(0), rl.Checkpointer(500_000), rl.TrainingLog(8192)]
    pl.seed_everything(0, verbose=False)
    with ExitStack() as stack:
        for owner, name in NOT_OURS:
            stack.enter_context(patch.object(owner, name, timer.timed(getattr(owner, name))))
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        settings = {"accelerator": "cpu", "threads": 1, "enable_progress_bar": False}
        trainer = rl.Trainer(run_dir=folder, callbacks=callbacks, **settings)
        trainer.fit(rl.PPO(lr=3e-3, epochs=4, normalize_rewards=True), datamodule=data)
    return timer.seconds / timer.steps, (timer.seconds - timer.excluded) / timer.steps


def compare_sizes(repeats: int) -> None:
    sizes = (256, 1024, 4096)
    runs = np.median([[overhead(size) for size in sizes] for _ in range(repeats)], axis=0)
    rows = [("environments", "µs per step", "of which ours", "ours per tick, µs")]
    for size, (whole, ours) in zip(sizes, 1e6 * runs, strict=True):
        rows.append((size, f"{whole:.2f}", f"{ours:.2f}", f"{size * ours:.0f}"))
    print(aligned(rows), flush=True)


def compare_workers(repeats: int, num_envs: int = 8, ticks: int = 100) -> None:
    """Pong with its preset and random actions. The two sides take turns."""
    rng, speeds = np.random.default_rng(0), {0: [], 2: []}
    with ExitStack() as stack:
        runners = {}
        for workers in speeds:
            kwargs = {"obs_type": "grayscale"}
            env = rl.EnvConfig("ALE/Pong-v5", num_envs, kwargs, [rl.Atari], workers)
            runners[workers] = stack.enter_context(closing(open_runner(env, range(num_envs))))
            runners[workers].start()
        for _ in range(5 * repeats):
            for workers, runner in runners.items():
                started = perf_counter()
                for action in rng.integers(6, size=(ticks, num_envs)):
                    runner.step(action)
                speeds[workers].append(ticks * num_envs / (perf_counter() - started))
    ratio = median(np.divide(speeds[2], speeds[0]))
    print(
        f"{num_envs} Pongs, steps a second: {median(speeds[0]):,.0f} without workers, and "
        f"{median(speeds[2]):,.0f} with two, which is {ratio:.2f} times as many"
    )


def main() -> None:
    parts = {"overhead": compare_sizes, "workers": compare_workers}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    for part in args.only:
        parts[part](args.repeats)


if __name__ == "__main__":
    main()
