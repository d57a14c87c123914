"""The table, the summary and the picture of `untuned.py`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from benchmarks.untuned_tasks import HELD_OUT, ROWS
from lightning_rl.functional.returns import interquartile_mean

Results = dict[str, dict[str, Any]]

PICTURE = Path(__file__).parents[1] / "docs" / "pictures" / "untuned.png"
SIDES = {"ours": "Lightning RL", "sb3": "Stable-Baselines3's defaults"}
KEPT = 0.9


def column(results: Results, name: str, side: str, part: str = "last") -> np.ndarray:
    return np.array([x[part] for key, x in results.items() if key.split()[:2] == [name, side]])


def scaled(results: Results, name: str, returns: Any) -> np.ndarray:
    """0 is random play, and 1 the highest of the zoo's figure and every run's."""
    (random,), zoo = column(results, name, "random"), ROWS[name].zoo
    known = [*(x for side in SIDES for x in column(results, name, side)), zoo or random]
    return (returns - random) / (max(known) - random)


def summary(results: Results, names: Iterable[str], side: str) -> str:
    """The interval is from resampling each row's seeds (Agarwal et al., 2021)."""
    rows = [scaled(results, name, column(results, name, side)) for name in names]
    rng = np.random.default_rng(0)
    resampled = np.hstack([rng.choice(row, (2000, len(row))) for row in rows])
    low, high = np.percentile(interquartile_mean(resampled), [2.5, 97.5])
    return f"{interquartile_mean(np.hstack(rows)):.2f} ({low:.2f} to {high:.2f})"


def rows_with(results: Results, side: str) -> list[str]:
    return [name for name in ROWS if len(column(results, name, side))]


def text(results: Results) -> str:
    lines = [["Row", "Steps", "Each seed", "CPU", "Stable-Baselines3", "CPU", "Zoo"], ["---"] * 7]
    for name in (names := rows_with(results, "ours")):
        row = ROWS[name]
        cells = [f"`{name}`" + " (held out)" * (name in HELD_OUT), f"{row.steps:,}"]
        for side in SIDES:
            seconds = column(results, name, side, "seconds")
            cells.append("; ".join(map(_short, column(results, name, side))))
            cells.append(f"{np.median(seconds):.0f} s" if len(seconds) else "")
        lines.append([*cells, f"{row.zoo:,} at {row.zoo_steps:,}" if row.zoo else ""])
    paragraphs = ["\n".join(f"| {' | '.join(cells)} |" for cells in lines)]
    if names:
        gains = [
            np.hstack([scaled(results, x, column(results, x, "ours", part)) for x in names])
            for part in ("last", "best")
        ]
        paragraphs.append(
            f"Interquartile mean over {len(names)} rows: {summary(results, names, 'ours')}. In "
            f"{np.sum(gains[0] >= KEPT * gains[1])} of {len(gains[0])} runs the last policy has "
            f"{KEPT:.0%} of the best one's gain over random play."
        )
    if both := [name for name in rows_with(results, "sb3") if name in names and name in HELD_OUT]:
        means = (f"{label} {summary(results, both, side)}" for side, label in SIDES.items())
        paragraphs.append(f"Over {len(both)} held-out rows: {'; '.join(means)}.")
    return "\n\n".join(paragraphs)


def draw(results: Results) -> None:
    names = rows_with(results, "ours")
    figure = Figure((8, 1.3 + 0.25 * len(names)), dpi=100, layout="constrained")
    axes = figure.subplots()
    for (side, label), offset in zip(SIDES.items(), (-0.15, 0.15), strict=True):
        points = [
            (x, place + offset)
            for place, name in enumerate(names)
            for x in scaled(results, name, column(results, name, side))
        ]
        axes.plot(*np.transpose(points), "o", markersize=5, alpha=0.7, label=label)
    zoo = [(scaled(results, x, ROWS[x].zoo), y) for y, x in enumerate(names) if ROWS[x].zoo]
    axes.plot(*np.transpose(zoo), "k|", markersize=11, label="Zoo, tuned, at its own budget")
    axes.set_yticks(range(len(names)), [x + " (held out)" * (x in HELD_OUT) for x in names])
    axes.set(xlabel="last policy of each seed: 0 is random play, 1 the best return in the row")
    axes.invert_yaxis()
    axes.grid(alpha=0.25)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(PICTURE)


def _short(x: float) -> str:
    return f"{x:,.0f}" if abs(x) >= 20 else f"{x:.2f}"
