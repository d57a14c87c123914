"""The table and the pictures of `learning.py`, from its files in `results/`."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from learning_rows import ROWS
from matplotlib.figure import Figure

from lightning_rl.experiments.statistics import estimate

RESULTS = Path(__file__).with_name("results")
PICTURES = Path(__file__).parents[1] / "docs" / "pictures"
# Each picture's title, and its rows by label.
COMPARISONS = {
    "halfcheetah.png": (
        "HalfCheetah-v4",
        {"FlashSAC": "flash_cheetah", "SAC": "sac_cheetah"}
        | {"TD3": "td3_cheetah", "TQC": "tqc_cheetah"},
    ),
}


def seeds_of(name: str) -> list[dict[str, Any]]:
    parts = json.loads((RESULTS / f"{name}.json").read_text())
    return [part for key, part in parts.items() if key.startswith("seed ")]


def table(names: list[str]) -> str:
    lines = [["Row", "Steps", "Each seed", "Mean (95% interval)", "Time", "Published"], ["---"] * 6]
    for name in names:
        seeds = seeds_of(name)
        mean, low, high = map(_short, estimate(scores := [seed["score"] for seed in seeds]))
        lines.append(
            [
                f"`{name}`",
                f"{seeds[0]['steps'][-1]:,.0f}",
                "; ".join(map(_short, scores)),
                mean + f" ({low} to {high})" * (low != high),
                f"{np.median([seed['seconds'][-1] for seed in seeds]):,.0f} s",
                ROWS[name].published,
            ]
        )
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def draw_pictures() -> None:
    """A line is the mean of the seeds, and its band their range."""
    for file, (title, rows) in COMPARISONS.items():
        figure = Figure((9, 3.6), dpi=100, layout="constrained")
        by_steps, by_time = figure.subplots(1, 2, sharey=True)
        for label, name in rows.items():
            steps, seconds, returns = (
                np.array([seed[key] for seed in seeds_of(name)])
                for key in ("steps", "seconds", "returns")
            )
            for axes, x in ((by_steps, steps[0]), (by_time, np.median(seconds, axis=0) / 60)):
                axes.plot(x, returns.mean(axis=0), label=label)
                axes.fill_between(x, returns.min(axis=0), returns.max(axis=0), alpha=0.15)
        by_steps.set(xlabel="environment steps", ylabel=f"greedy return on {title}")
        by_time.set(xlabel="minutes on one core")
        by_steps.legend()
        figure.savefig(PICTURES / file)


def _short(x: float) -> str:
    return f"{x:,.0f}" if abs(x) >= 100 else f"{x:.3g}"
