"""Figures of groups of runs."""

import fnmatch
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter

from lightning_rl.errors import UsageError, suggest
from lightning_rl.experiments.runs import Curve, Run
from lightning_rl.experiments.statistics import across, estimate, smoothed
from lightning_rl.files import write_atomically

Groups = Mapping[str, Sequence[Run]]
_X_LABELS = {"steps": "environment steps", "episodes": "episodes", "time": "seconds of training"}
_PANELS_PER_ROW, _POINTS_PER_WINDOW = 3, 40


@dataclass(frozen=True)
class Reading:
    """How runs are read. `smooth` is a count of points; by default a fortieth of a run's."""

    x_axis: str = "steps"
    statistic: str = "mean"
    band: str = "bootstrap"
    smooth: int | None = None

    def curves(self, runs: Sequence[Run], quantity: str) -> list[Curve]:
        found = [curve for run in runs if (curve := run.curve(quantity, self.x_axis)) is not None]
        return [smoothed(x, self.smooth or max(1, len(x.y) // _POINTS_PER_WINDOW)) for x in found]


def quantities_of(groups: Groups, patterns: Sequence[str]) -> list[str]:
    """Return what `patterns` such as "episode/q_*" name, or by default the returns."""
    known = list(
        dict.fromkeys(x for runs in groups.values() for run in runs for x in run.quantities)
    )
    if not patterns:
        return [x for x in ("episode/return", "eval/return") if x in known] or ["return"]
    found = []
    for pattern in patterns:
        matches = [x for x in known if x == pattern or fnmatch.fnmatchcase(x, pattern)]
        if not matches:
            raise UsageError(f"No run has logged {pattern!r}. {suggest(pattern, known)}")
        found += matches
    return list(dict.fromkeys(found))


def score_table(groups: Groups, quantities: Sequence[str], reading: Reading) -> list[list[Any]]:
    """Return a header, and for each quantity and group the summary of its runs' last values."""
    rows: list[list[Any]] = []
    for quantity in quantities:
        for label, runs in groups.items():
            if curves := reading.curves(runs, quantity):
                reached = [round(min(x.x[-1] for x in curves)), round(max(x.x[-1] for x in curves))]
                score = estimate([x.y[-1] for x in curves], reading.statistic, reading.band)
                rows.append([label, quantity, len(curves), *score, *reached])
    if not rows:
        raise UsageError(f"The runs have no point of {', '.join(quantities)} yet.")
    summary = [
        reading.statistic,
        "low",
        "high",
        f"least_{reading.x_axis}",
        f"most_{reading.x_axis}",
    ]
    return [["setting", "quantity", "runs", *summary], *rows]


def draw_curves(groups: Groups, quantities: Sequence[str], reading: Reading) -> Figure:
    figure, panels = new_figure(len(quantities))
    for axes, quantity in zip(panels, quantities, strict=True):
        for position, runs in enumerate(groups.values()):
            if curves := reading.curves(runs, quantity):
                x, (value, low, high) = across(curves, reading.statistic, reading.band)
                axes.plot(x, value, color=colour(position), marker="o" if len(x) < 3 else "")
                axes.fill_between(x, low, high, color=colour(position), alpha=0.2, linewidth=0)
        axes.set_title(quantity, parse_math=False)
        axes.set_xlabel(_X_LABELS[reading.x_axis])
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
    labels = [f"{label} ({len(runs)} run{'s' * (len(runs) > 1)})" for label, runs in groups.items()]
    band = "± one deviation" if reading.band == "std" else "95% bootstrap interval"
    add_legend(figure, labels, f"{reading.statistic} over runs, {band}")
    return figure


def new_figure(panels: int) -> tuple[Figure, list[Any]]:
    columns = min(panels, _PANELS_PER_ROW)
    rows = math.ceil(panels / columns)
    figure = Figure((1.5 + 4.2 * columns, 1.2 + 3.2 * rows), dpi=100, layout="constrained")
    return figure, [figure.add_subplot(rows, columns, i + 1) for i in range(panels)]


def colour(position: int) -> Any:
    """The ten strong colours come first, and then their pale twins."""
    return colormaps["tab20"]((2 * position + position // 10) % 20)


def add_legend(figure: Figure, labels: Sequence[str], title: str) -> None:
    swatches = [Patch(color=colour(position)) for position in range(len(labels))]
    columns = max(1, int(figure.get_figwidth() * 11 / (max(map(len, labels)) + 6)))
    legend = figure.legend(
        swatches, labels, title=title, loc="outside lower center", ncols=columns, frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    figure.set_figheight(figure.get_figheight() + 0.22 * (math.ceil(len(labels) / columns) - 1))


def save_figure(figure: Figure, path: Path) -> None:
    write_atomically(path, lambda file: figure.savefig(file, format=path.suffix[1:].lower()))
