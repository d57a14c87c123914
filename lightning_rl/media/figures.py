"""Plots as pictures. Matplotlib is slow to import, so only a run that plots does."""

import io
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

_MOST_PANELS, _MOST_LABELS, _MOST_DOTS, _TILES_PER_ROW = 8, 10, 20_000, 6


def lines(panels: Mapping[str, Mapping[str, np.ndarray]]) -> np.ndarray:
    """Draw named series against their steps, with one panel for each title."""
    titles = list(panels)[:_MOST_PANELS]
    figure = _figure(8, 1 + 2 * len(titles))
    for axes, title in zip(figure.subplots(len(titles), squeeze=False)[:, 0], titles, strict=True):
        for name, values in panels[title].items():
            axes.plot(values, label=name, linewidth=1)
        axes.set_title(title, fontsize=10, parse_math=False)
        if len(panels[title]) <= _MOST_LABELS:
            for text in axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=8).texts:
                text.set_parse_math(False)
    figure.supxlabel("recent steps", fontsize=10)
    return _picture(figure)


def dots(title: str, values: np.ndarray) -> np.ndarray:
    figure = _figure(8, 3)
    axes, stride = figure.subplots(), math.ceil(len(values) / _MOST_DOTS) or 1
    axes.plot(np.arange(len(values))[::stride], values[::stride], ".", markersize=2)
    axes.set_title(title, fontsize=10)
    return _picture(figure)


def tiles(images: Mapping[str, np.ndarray], windows: Mapping[str, Sequence[float]]) -> np.ndarray:
    """Draw grey images [H, W]. A window is a scale, x and y, where the image spans -1 to 1."""
    columns = min(len(images), _TILES_PER_ROW)
    rows = math.ceil(len(images) / columns)
    figure = _figure(2 * columns, 2.4 * rows)
    for position, (title, image) in enumerate(images.items()):
        axes = figure.add_subplot(rows, columns, position + 1, xticks=[], yticks=[])
        axes.imshow(image, cmap="gray", vmin=min(0, image.min()), interpolation="nearest")
        axes.set_title(title, fontsize=9, parse_math=False)
        if title in windows:
            scale, x, y = windows[title]
            across, down = np.array([[-1, 1, 1, -1, -1], [-1, -1, 1, 1, -1]]) * scale
            height, width = image.shape
            axes.plot((x + across + 1) * (width - 1) / 2, (y + down + 1) * (height - 1) / 2, "r-o")
    return _picture(figure)


def learning_curve(curves: Mapping[str, Sequence[tuple[int, float]]]) -> bytes:
    """Draw named series of steps and returns, as a PNG."""
    figure, file = _figure(7, 2.8), io.BytesIO()
    axes = figure.add_subplot(xlabel="steps", ylabel="return")
    for name, points in curves.items():
        axes.plot(*np.reshape(points, (-1, 2)).T, label=name, marker="." * (len(points) < 50))
    axes.legend(frameon=False)
    figure.savefig(file, format="png")
    return file.getvalue()


def win_matrix(players: Sequence[str], rates: np.ndarray, ratings: Sequence[float]) -> np.ndarray:
    """Draw the `rates` [P, P] at which each row's player beats each column's, the best first."""
    order, count = np.argsort(np.negative(ratings), kind="stable"), len(players)
    rates = rates[np.ix_(order, order)]
    rows = [f"{place}. {players[k]} ({ratings[k]:.0f})" for place, k in enumerate(order, 1)]
    figure = _figure(1 + 0.085 * max(map(len, rows)) + 0.7 * count, 1.2 + 0.6 * count)
    axes = figure.subplots()
    axes.imshow(rates, cmap="RdBu", vmin=-0.3, vmax=1.3, aspect="auto")
    axes.set_yticks(range(count), rows, parse_math=False)
    axes.set_xticks(range(count), range(1, count + 1))
    axes.set_xlabel("against")
    figure.suptitle("Win rate of each player (rating)", fontsize=10)
    for row, column in np.argwhere(~np.isnan(rates)):
        axes.text(column, row, f"{rates[row, column]:.0%}", ha="center", va="center")
    return _picture(figure)


def front(returns: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Draw `returns` [P, K]: two objectives against each other, or more as a line for each row."""
    figure = _figure(6, 4)
    axes = figure.subplots()
    if len(names) == 2:
        axes.plot(*returns.T, "o")
        axes.set_xlabel(names[0], parse_math=False)
        axes.set_ylabel(names[1], parse_math=False)
    else:
        low, high = returns.min(axis=0), returns.max(axis=0)
        shares = np.divide(returns - low, high - low, out=np.ones_like(returns), where=high > low)
        axes.plot(shares.T, ".-", linewidth=0.7)
        labels = [f"{x}\n{a:.3g} to {b:.3g}" for x, a, b in zip(names, low, high, strict=True)]
        axes.set_xticks(range(len(names)), labels, parse_math=False, fontsize=8)
        axes.set_yticks([0, 1], ["lowest", "highest"])
    axes.set_title(f"The front: {len(returns)} mean return(s), as played", fontsize=10)
    return _picture(figure)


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


def _figure(width: float, height: float) -> Any:
    from matplotlib.figure import Figure

    return Figure((width, height), dpi=90, layout="constrained")


def _picture(figure: Any) -> np.ndarray:
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]
