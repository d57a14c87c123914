"""Whether a curriculum opens a lock that the same budget cannot, through workers and a kill.

    python -m benchmarks.curriculum [--seeds 1 2 3] [--steps 30000]

Each run of `ppo` has 2 workers, gets SIGKILL halfway, and is resumed. Its last policy then plays
the whole lock, which has no chance in it: 1 is open. It needs Linux, for `fork`.
"""

import argparse
import multiprocessing
import os
import signal
from tempfile import TemporaryDirectory
from typing import Any

import lightning_rl as rl
from benchmarks.teaching_tasks import DIGITS, Lock


class Kill(rl.Listener):
    def __init__(self, step: int) -> None:
        self.step = step

    def on_tick(self, trainer: Any, render: Any) -> None:
        if trainer.lightning_module.clock.steps >= self.step:
            os.kill(os.getpid(), signal.SIGKILL)


def train(folder: str, steps: int, seed: int, schedules: dict[str, Any], *callbacks: Any) -> None:
    rl.train(
        "ppo",
        rl.EnvConfig(Lock, workers=2, schedules=schedules),
        steps,
        seed=seed,
        run_dir=folder,
        ckpt_path="last",
        callbacks=callbacks,
        evaluation={"every_steps": 0},
        checkpoint={"every_steps": steps // 5},
        trainer={"threads": 1, "enable_progress_bar": False},
    )


def score(steps: int, seed: int, schedules: dict[str, Any]) -> float:
    with TemporaryDirectory() as folder:
        for callbacks, status in (([Kill(steps // 2)], -signal.SIGKILL), ([], 0)):
            arguments = (folder, steps, seed, schedules, *callbacks)
            process = multiprocessing.get_context("fork").Process(target=train, args=arguments)
            process.start()
            process.join()
            if process.exitcode != status or not os.path.exists(f"{folder}/last.ckpt"):
                raise SystemExit(f"A run ended with {process.exitcode}, or left no checkpoint.")
        return rl.load_policy(f"{folder}/last.ckpt").score([0]).mean_return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--steps", type=int, default=30_000)
    args = parser.parse_args()
    curriculum = {"digits": {"start": 1, "end": DIGITS, "steps": args.steps * 4 // 5}}
    for seed in args.seeds:
        taught, alone = (score(args.steps, seed, schedules) for schedules in (curriculum, {}))
        print(f"seed {seed}: {taught:g} with the curriculum, {alone:g} without", flush=True)


if __name__ == "__main__":
    main()
