"""Ratings from the results of games, by the model of Bradley and Terry (1952)."""

import math

import numpy as np

# On Elo's scale, a lead of 400 means odds of ten to one.
_POINTS = 400 / math.log(10)
_MOST_ITERATIONS, _TOLERANCE = 100, 1e-9


def ratings(points: np.ndarray, anchor: int = 0) -> np.ndarray:
    """Return the likeliest ratings [P] on Elo's scale, where the player `anchor` has 0.

    Each pair that has met is given one more game, a draw. Or else a player that never lost would
    have no finite rating.

    Args:
        points: [P, P] what the row's player took from the column's: 1 a win, and 1/2 a draw.
    """
    has_met = (points + points.T > 0) & ~np.eye(len(points), dtype=bool)
    points = np.where(has_met, points + 0.5, 0)
    games, strength = points + points.T, np.zeros(len(points))
    for _ in range(_MOST_ITERATIONS):  # Newton's method.
        chance = 1 / (1 + np.exp(strength - strength[:, None]))
        variance = games * chance * (1 - chance)
        curvature = np.diag(variance.sum(axis=1)) - variance
        step = np.linalg.lstsq(curvature, (points - games * chance).sum(axis=1))[0]
        strength += step / max(1, np.abs(step).max())
        if np.abs(step).max() < _TOLERANCE:
            break
    return np.asarray(_POINTS * (strength - strength[anchor]))


def rating_error(games: int) -> float:
    """Return the standard error of a lead that is measured in `games` between equals."""
    return 2 * _POINTS / math.sqrt(games)
