"""Deep sea and cartpole swing-up over bsuite's settings, scored by bsuite's rules.

    python benchmarks/bsuite.py deep_sea [--configs pin_deep_sea] [--settings 0 2 5] [--seeds 5]
    python benchmarks/bsuite.py cartpole_swingup [--settings 0 10]

Deep sea's setting K has the size 10 + 2K, and its runs stop once it is solved. bsuite's own sweep
ends at 20. Any other flag goes to `fit`. The same command again finishes what is missing, and
reports all that --run_dir holds.
"""

import argparse
import contextlib
import json
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from matplotlib.figure import Figure

import lightning_rl as rl
from lightning_rl.cli.configs import find_config
from lightning_rl.cli.main import main as lightning_rl
from lightning_rl.experiments.runs import Run
from lightning_rl.system.text import aligned

BAD_SHARE, FORGIVEN_EPISODES = 0.9, 100
GOOD_RETURN, PERFECT_RETURN = 100, 700
TASKS = {
    "deep_sea": (21, 10_000, ["hyper_deep_sea", "pin_deep_sea", "bootstrapped_deep_sea"]),
    "cartpole_swingup": (20, 1000, ["pin_swingup"]),
}
VARIANTS = {"pin_no_redraw": ("pin_deep_sea", "--model.redraw_prior_episodes=null")}
RESULT = "result.json"


class StopWhenSolved(rl.Listener):
    def __init__(self) -> None:
        self.counts = {"bad": 0.0, "all": 0}

    def on_episodes(self, trainer: Any, episodes: Sequence[Any]) -> None:
        for _, episode in episodes:
            self.counts["bad"] += episode.details["bsuite_total_bad_episodes"]
            self.counts["all"] += 1
            trainer.should_stop |= self.counts["bad"] / self.counts["all"] < BAD_SHARE

    def state_dict(self) -> dict[str, Any]:
        return self.counts.copy()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.counts = dict(state_dict)


def train(task: str, config: str, setting: int, seed: int, folder: Path, flags: list[str]) -> None:
    shipped, *changes = VARIANTS.get(config, (config,))
    settings = yaml.safe_load(find_config(shipped).read_text())
    env = {"id": f"{task}/{setting}", "wrappers": settings["data"]["env"].get("wrappers", [])}
    if task == "deep_sea" and setting >= TASKS[task][0]:  # Beyond bsuite's sweep.
        env |= {"id": "bsuite/deep_sea-v0", "kwargs": {"size": 10 + 2 * setting}}
    settings["data"] |= {"env": env, "total_episodes": TASKS[task][1]}
    folder.mkdir(parents=True, exist_ok=True)
    (given := folder / "given.yaml").write_text(yaml.dump(settings))
    line = ["fit", f"--config={given}", "--ckpt_path=last"]
    line += [f"--seed_everything={seed}", f"--run_dir={folder}", "--evaluation.every_steps=0"]
    if task == "deep_sea":
        line.append("--trainer.callbacks=[{class_path: __main__.StopWhenSolved}]")
    started = time.process_time()
    with contextlib.redirect_stdout(sys.stderr):
        if status := lightning_rl([*line, *changes, *flags]):
            raise SystemExit(status)
    columns = Run(folder).columns
    result = {"config": config, "setting": setting, "cpu": time.process_time() - started}
    result |= (judge_deep_sea if task == "deep_sea" else judge_swingup)(columns)
    (folder / RESULT).write_text(json.dumps(result))


def judge_deep_sea(columns: dict[str, np.ndarray]) -> dict[str, Any]:
    bad, size = columns["bsuite_total_bad_episodes"], int(columns["length"][0])
    solved = np.flatnonzero(np.cumsum(bad) / np.arange(1, len(bad) + 1) < BAD_SHARE) + 1
    episodes = int(solved[0]) if len(solved) else np.inf
    score = float(episodes < 2**size + FORGIVEN_EPISODES)
    return {"episodes": episodes, "played": len(bad), "score": score}


def judge_swingup(columns: dict[str, np.ndarray]) -> dict[str, Any]:
    returns = columns["return"]
    share = np.clip(returns.mean() / PERFECT_RETURN, 0, 1)
    return {"best": returns.max(), "score": 0.5 * (returns.max() > GOOD_RETURN) + 0.5 * share}


def report(task: str, results: list[dict[str, Any]]) -> None:
    figure = "episodes" if task == "deep_sea" else "best"
    rows: list[Any] = [("config", "setting", "score", f"{figure} by seed", "median", "CPU s")]
    for config in sorted({x["config"] for x in results}):
        scores = []
        for setting in sorted({x["setting"] for x in results if x["config"] == config}):
            runs = [x for x in results if (x["config"], x["setting"]) == (config, setting)]
            scores.append(np.mean([x["score"] for x in runs]))
            each = " ".join(f"{x[figure]:.5g}" for x in runs)
            medians = [np.median([x[name] for x in runs]).round() for name in (figure, "cpu")]
            name = f"N = {10 + 2 * setting}" if task == "deep_sea" else setting
            rows.append((config, name, scores[-1], each, *medians))
        rows.append((config, f"{len(scores)} settings", np.mean(scores), "", "", ""))
    print(aligned(rows))


def plot_scaling(results: list[dict[str, Any]], path: Path) -> None:
    figure, limit = Figure((6.5, 4), dpi=100, layout="constrained"), TASKS["deep_sea"][1]
    axes = figure.subplots()
    for position, config in enumerate(sorted({x["config"] for x in results})):
        runs = [x for x in results if x["config"] == config]
        sizes = [10 + 2 * x["setting"] for x in runs]
        unsolved = [x["played"] if x["episodes"] == np.inf else np.nan for x in runs]
        axes.plot(sizes, [x["episodes"] for x in runs], "o", c=f"C{position}", ms=4, label=config)
        axes.plot(sizes, unsolved, "x", c=f"C{position}", ms=9)
    line = np.linspace(8, np.log2(2 * limit))
    axes.plot(line, 2**line, "k--", label="2^N")
    axes.set(xlabel="size N", ylabel="episodes to solve (x: not solved)", yscale="log")
    axes.legend()
    figure.savefig(path)
    print(f"The plot is {path}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--configs", nargs="+")
    parser.add_argument("--settings", nargs="*", type=int, help="default: all")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--first_seed", type=int, default=1)
    parser.add_argument("--run_dir", type=Path, default=Path("checkpoints/bsuite"))
    args, flags = parser.parse_known_args()
    (count, _, configs), root = TASKS[args.task], args.run_dir / args.task
    for setting in range(count) if args.settings is None else args.settings:
        for config in args.configs or configs:
            for seed in range(args.first_seed, args.first_seed + args.seeds):
                folder = root / config / f"setting={setting}" / f"seed={seed}"
                if not (folder / RESULT).exists():
                    train(args.task, config, setting, seed, folder, flags)
    results = [json.loads(path.read_text()) for path in sorted(root.rglob(RESULT))]
    report(args.task, results)
    if args.task == "deep_sea" and results:
        plot_scaling(results, root / "scaling.png")


if __name__ == "__main__":
    sys.path.remove(str(Path(__file__).resolve().parent))  # Or this file would hide the package.
    main()
