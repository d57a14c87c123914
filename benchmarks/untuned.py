"""The general configs with only the environment and the budget given, beside Stable-Baselines3's.

    python -m benchmarks.untuned [--only dqn_taxi ppo_hopper] [--sides ours sb3] [--report]

Each run's result is kept in `results/untuned.json`, so the same line again finishes what is
missing. All rows take about five hours of one core.
"""

import argparse
import contextlib
import json
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch

import lightning_rl as rl
from benchmarks import untuned_report
from benchmarks.untuned_tasks import ROWS, Row
from lightning_rl.cli.main import main as lightning_rl
from lightning_rl.envs.building.make import make_env
from lightning_rl.experiments.runs import Run

RESULTS = Path(__file__).with_name("results") / "untuned.json"
SEEDS = (1, 2, 3)
EPISODES = range(1_000_000, 1_000_020)
EVALUATIONS = 10


def played(row: Row, act: Callable[[Any, Any], Any] | None = None) -> float:
    """Return the mean return of `act(obs, mask)`, or of random play."""
    total = 0.0
    with _env(row) as env:
        for seed in EPISODES:
            env.action_space.seed(seed)
            (obs, info), ended = env.reset(seed=seed), False
            while not ended:
                action = act(obs, info.get("action_mask")) if act else env.action_space.sample()
                obs, reward, *ends, info = env.step(action)
                total, ended = total + float(reward), any(ends)
    return total / len(EPISODES)


def ours(row: Row, seed: int, folder: Path) -> dict[str, Any]:
    """Evaluations, which never change training, are made as many in each row."""
    line = ["fit", f"--config={row.config}", f"--seed_everything={seed}", f"--run_dir={folder}"]
    line += [f"--data.env.id={row.env}", f"--data.total_steps={row.steps}", "--ckpt_path=last"]
    line += [f"--evaluation.every_steps={row.steps // EVALUATIONS}", "--evaluation.episodes=5"]
    start = time.process_time()
    with contextlib.redirect_stdout(sys.stderr):
        if lightning_rl([*line, "--trainer.enable_progress_bar=false"]):
            raise RuntimeError(f"The run in {folder} failed.")
    seconds = time.process_time() - start
    last, best = (
        rl.load_policy(folder / name, allow_import=["benchmarks"])
        for name in ("last.ckpt", "best.ckpt")
    )
    with _env(row) as env:
        obs, info = env.reset(seed=EPISODES[0])
        value = last.value(obs, info.get("action_mask"))
    return {
        "last": played(row, last.act),
        "best": played(row, best.act),
        "seconds": seconds,
        "value": value,
        "curve": Run(folder).curve("eval/return").y,
    }


def sb3(row: Row, seed: int, folder: Path) -> dict[str, Any]:
    import stable_baselines3

    start = time.process_time()
    algorithm = getattr(stable_baselines3, row.config.upper())
    model = algorithm("MlpPolicy", _env(row), seed=seed, device="cpu").learn(row.steps)
    seconds = time.process_time() - start
    return {
        "last": played(row, lambda obs, _: model.predict(obs, deterministic=True)[0][()]),
        "seconds": seconds,
    }


def _env(row: Row) -> gym.Env:
    return make_env(rl.EnvConfig(row.env))


def measured(run_dir: Path, key: str) -> dict[str, Any]:
    """`key` is "ROW SIDE SEED", or "ROW random"."""
    torch.set_num_threads(1)
    name, side, *seed = key.split()
    if side == "random":
        found = {"last": played(ROWS[name])}
    else:
        train = ours if side == "ours" else sb3
        found = train(ROWS[name], int(*seed), run_dir / f"{name}-{seed[0]}")
    return {part: np.round(np.float64(x), 3).tolist() for part, x in found.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--sides", nargs="+", choices=("ours", "sb3"), default=("ours", "sb3"))
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--run_dir", type=Path, default=Path("checkpoints/untuned"))
    parser.add_argument("--report", action="store_true", help="train nothing, and draw the picture")
    args = parser.parse_args()
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    parts = ["random", *(f"{side} {seed}" for side in args.sides for seed in SEEDS)]
    keys = [] if args.report else [f"{name} {part}" for name in args.only for part in parts]
    keys = [key for key in keys if key not in results]
    with ProcessPoolExecutor(args.jobs) as pool:
        for key, found in zip(keys, pool.map(partial(measured, args.run_dir), keys), strict=True):
            results[key] = found
            lines = [f"{json.dumps(x)}: {json.dumps(results[x])}" for x in sorted(results)]
            RESULTS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(untuned_report.text(results))
    if args.report:
        untuned_report.draw(results)


if __name__ == "__main__":
    main()
