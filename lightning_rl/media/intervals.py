"""Estimates with their intervals, as a picture."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lightning_rl.media.figures import _figure, _picture


class Panel(NamedTuple):
    """`interval` is the policy's low, middle and high, or None where there is no figure."""

    title: str
    interval: Sequence[float] | None
    logged: float
    limit: float | None = None


def intervals(panels: Sequence[Panel]) -> np.ndarray:
    figure = _figure(8, 1.8 * len(panels))
    for axes, panel in zip(figure.subplots(len(panels), squeeze=False)[:, 0], panels, strict=True):
        marks = [(panel.logged, 0)]
        axes.plot(panel.logged, 0, "s", color="dimgray")
        if panel.interval is None:
            axes.text(0.5, 1, "no figure", ha="center", transform=axes.get_yaxis_transform())
        else:
            low, middle, high = panel.interval
            axes.errorbar(middle, 1, xerr=[[middle - low], [high - middle]], fmt="o", capsize=5)
            marks.append((middle, 1))
        for place in marks:
            shift = {"xytext": (0, 7), "textcoords": "offset points"}
            axes.annotate(f"{place[0]:.4g}", place, ha="center", fontsize=9, **shift)
        if panel.limit is not None:
            axes.axvline(panel.limit, color="firebrick", linestyle="--")
        axes.set(ylim=(-0.5, 1.8), yticks=[0, 1], yticklabels=["logs", "policy (95%)"])
        axes.margins(x=0.08)
        axes.set_title(panel.title, fontsize=10, parse_math=False)
    return _picture(figure)
