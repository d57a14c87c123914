"""Summaries over seeds."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from lightning_rl.experiments.runs import Curve
from lightning_rl.functional.returns import interquartile_mean

_RESAMPLES, _POINTS = 2000, 200


STATISTICS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "mean": lambda values: values.mean(axis=-1),
    "iqm": interquartile_mean,
}


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def estimate(
    values: Sequence[float] | np.ndarray, statistic: str = "mean", band: str = "bootstrap"
) -> Estimate:
    """Return the statistic with its 95% bootstrap interval, or ± one deviation ("std")."""
    values, summarise = np.sort(values), STATISTICS[statistic]
    value = float(summarise(values))
    if band == "std":
        return Estimate(value, value - float(values.std()), value + float(values.std()))
    resampled = np.random.default_rng(0).choice(values, (_RESAMPLES, len(values)))
    return Estimate(value, *np.percentile(summarise(resampled), [2.5, 97.5]).tolist())


def smoothed(curve: Curve, points: int) -> Curve:
    """Return the mean of the last `points`; at the start, of as many as there are."""
    sums, ends = np.concatenate(([0], np.cumsum(curve.y))), np.arange(1, len(curve.y) + 1)
    starts = np.maximum(ends - min(points, len(ends)), 0)
    return Curve(curve.x, (sums[ends] - sums[starts]) / (ends - starts))


def deviation_within(curve: Curve, points: int) -> Curve:
    """Return the standard deviation of the points that `smoothed` averages."""
    centred = curve.y - curve.y.mean()
    mean, square = (smoothed(Curve(curve.x, y), points).y for y in (centred, centred**2))
    return Curve(curve.x, np.sqrt(np.maximum(square - mean**2, 0)))


def across(curves: Sequence[Curve], statistic: str, band: str) -> tuple[np.ndarray, np.ndarray]:
    """Return points [P] and their estimates [3, P], each over the runs that have got that far.

    A run counts until one of its own gaps past its last point, as runs end at different episodes.
    """
    xs = np.unique(np.concatenate([curve.x for curve in curves]))
    xs = xs if len(xs) <= _POINTS else np.linspace(xs[0], xs[-1], _POINTS)
    values = np.array([np.interp(xs, *curve) for curve in curves])
    ends = np.array([x[-1] + np.diff(x, prepend=x[0]).max() for x, _ in curves])
    estimates = [estimate(values[x <= ends, i], statistic, band) for i, x in enumerate(xs)]
    return xs, np.transpose(estimates)
