"""Whether the general configs care about units, and what their scaling costs on classic tasks.

    python benchmarks/scales.py [--only units classics] [--configs dqn ppo] [--jobs 2]

A score is greedy play of `last.ckpt` on episodes that evaluation never played, as the median of
three seeds and in the task's own units. The same line again finishes what is missing.
"""

import argparse
import io
import json
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from pathlib import Path
from statistics import median
from typing import Any

import tasks

import lightning_rl as rl
from lightning_rl.cli.main import main as lightning_rl
from lightning_rl.system.text import aligned

EPISODES = 50
STEPS = {"dqn": 12_000, "rainbow": 12_000, "branching_dqn": 12_000, "ppo": 30_000, "sac": 3_000}
LONGER = {("rainbow", "Storage"): 36_000}
UNITS: dict[str, dict[str, float]] = {
    "as it is": {},
    "observations x 1e4 + 5e4": {"scale": 1e4, "shift": 5e4},
    "rewards x 1e5": {"pay": 1e5},
    "rewards x 1e-3": {"pay": 1e-3},
}
CHOICES = ("CartPole-v1", "Acrobot-v1", "LunarLander-v3")
CLASSICS = {"sac": ("Pendulum-v1",), "ppo": (*CHOICES, "Pendulum-v1")}
CLASSIC_STEPS = dict.fromkeys(STEPS, 50_000) | {"ppo": 100_000, "sac": 8_000}
UNSCALED = ["--model.normalize_observations=false"]


def score(folder: Path, flags: list[str], seed: int) -> float:
    line = ["fit", *flags, f"--seed_everything={seed}", "--evaluation.every_steps=0"]
    line += ["--trainer.threads=1", f"--run_dir={folder}/{seed}", "--ckpt_path=last"]
    last = folder / str(seed) / "last.ckpt"
    with redirect_stdout(io.StringIO()):
        if lightning_rl(line):
            return float("nan")
    return rl.load_policy(last).score(range(EPISODES)).mean_return


def unit_rows(config: str) -> dict[str, dict[str, tuple[list[str], float]]]:
    def flags(task: str, units: dict[str, float]) -> list[str]:
        kwargs = json.dumps(units | {"continuous": config == "sac"})
        env = [f"--data.env.id=tasks.{task}", f"--data.env.kwargs={kwargs}"]
        return [*env, f"--data.total_steps={LONGER.get((config, task), STEPS[config])}"]

    return {
        task: {name: (flags(task, units), units.get("pay", 1)) for name, units in UNITS.items()}
        for task in ("Cruise", "Storage", "Bakery")
    }


def classic_rows(config: str) -> dict[str, dict[str, tuple[list[str], float]]]:
    off = UNSCALED + ["--model.normalize_rewards=false"] * (config != "ppo")
    lines = {
        x: [f"--data.env.id={x}", f"--data.total_steps={CLASSIC_STEPS[config]}"]
        for x in CLASSICS.get(config, CHOICES)
    }
    return {env: {"unscaled": (x + off, 1), "scaled": (x, 1)} for env, x in lines.items()}


def main() -> None:
    parts = {"units": unit_rows, "classics": classic_rows}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--configs", nargs="+", choices=STEPS, default=STEPS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--run_dir", type=Path, default=Path("checkpoints/scales"))
    args = parser.parse_args()
    for task in (tasks.Cruise, tasks.Storage, tasks.Bakery):
        print(f"{task.__name__}'s rule: {tasks.score_of_rule(task(True), EPISODES):.3g}")
    with ProcessPoolExecutor(args.jobs) as pool:
        for part, config in ((part, config) for part in args.only for config in args.configs):
            rows, folder = parts[part](config), args.run_dir / config
            runs: dict[Any, Any] = {
                (task, name): [
                    pool.submit(score, folder / task / name, [f"--config={config}", *flags], seed)
                    for seed in args.seeds
                ]
                for task, cells in rows.items()
                for name, (flags, _) in cells.items()
            }
            table = [(config, *next(iter(rows.values())))]
            for task, cells in rows.items():
                scores = [
                    [x.result() / unit for x in runs[task, k]] for k, (_, unit) in cells.items()
                ]
                each = [" ".join(f"{x:.3g}" for x in cell) for cell in scores]
                table.append(
                    (task, *(f"{median(x):.3g} ({y})" for x, y in zip(scores, each, strict=True)))
                )
            print(aligned(table), flush=True)


if __name__ == "__main__":
    main()
