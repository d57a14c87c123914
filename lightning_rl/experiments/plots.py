"""Figures of groups of runs."""

import fnmatch
import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter

from lightning_rl.core.errors import UsageError, suggest
from lightning_rl.experiments.runs import Curve, Run
from lightning_rl.experiments.statistics import (
    Estimate,
    across,
    deviation_within,
    estimate,
    smoothed,
)
from lightning_rl.system.files import write_output

Groups = Mapping[str, Sequence[Run]]
_X_LABELS = {"steps": "environment steps", "episodes": "episodes", "time": "seconds of training"}
_PANELS_PER_ROW, _POINTS_PER_WINDOW = 3, 40
_LETTERS_PER_INCH = 11


@dataclass(frozen=True)
class Reading:
    """How runs are read. `smooth` is a count of points; by default a fortieth of a run's."""

    x_axis: str = "steps"
    statistic: str = "mean"
    band: str = "bootstrap"
    smooth: int | None = None

    def curves(self, runs: Sequence[Run], quantity: str) -> list[Curve]:
        return [smoothed(x, self._window(x)) for x in self._raw(runs, quantity)]

    def deviation(self, runs: Sequence[Run], quantity: str) -> Curve | None:
        """Return the band of a single run, which has no others to deviate from."""
        found = self._raw(runs, quantity)
        is_due = self.band == "std" and len(found) == 1
        return deviation_within(found[0], self._window(found[0])) if is_due else None

    def _raw(self, runs: Sequence[Run], quantity: str) -> list[Curve]:
        return [curve for run in runs if (curve := run.curve(quantity, self.x_axis)) is not None]

    def _window(self, curve: Curve) -> int:
        return self.smooth or max(1, len(curve.y) // _POINTS_PER_WINDOW)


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
                if within := reading.deviation(runs, quantity):
                    score = Estimate(*(score.value + x * float(within.y[-1]) for x in (0, -1, 1)))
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
                if within := reading.deviation(runs, quantity):
                    low, high = (value + sign * np.interp(x, *within) for sign in (-1, 1))
                axes.plot(x, value, color=colour(position), marker="o" if len(x) < 3 else "")
                axes.fill_between(x, low, high, color=colour(position), alpha=0.2, linewidth=0)
        titles = [run.title(quantity) for runs in groups.values() for run in runs]
        axes.set_title(max(titles, key=len), parse_math=False)
        axes.set_xlabel(_X_LABELS[reading.x_axis])
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
    labels = [f"{label} ({len(runs)} run{'s' * (len(runs) > 1)})" for label, runs in groups.items()]
    band = "± one deviation" if reading.band == "std" else "95% bootstrap interval"
    caption = f"{reading.statistic} over runs, {band}"
    if max(map(len, groups.values())) == 1:
        caption = "moving mean" + f", {band} within its window" * (reading.band == "std")
    add_legend(figure, labels, caption)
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
    letters = int(figure.get_figwidth() * _LETTERS_PER_INCH)
    lines = [textwrap.wrap(label, letters - 6) for label in labels]
    labels = list(map("\n".join, lines))
    columns = max(1, letters // (max(len(line) for label in lines for line in label) + 6))
    legend = figure.legend(
        swatches, labels, title=title, loc="outside lower center", ncols=columns, frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    rows = math.ceil(sum(map(len, lines)) / columns)
    figure.set_figheight(figure.get_figheight() + 0.22 * (rows - 1))


def save_figure(figure: Figure, path: Path) -> None:
    write_output(path, lambda file: figure.savefig(file, format=path.suffix[1:].lower()))
