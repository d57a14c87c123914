"""Sets of returns in K objectives, all of which are maximised."""

import numba
import numpy as np
import torch
from torch import Tensor

from lightning_rl.system.transfers import is_on_host

# The weight of a return's sum beside its largest shortfall. It makes a dominated return lose.
_AUGMENTATION = 0.03
# The exact hypervolume takes time that is exponential in K.
_MOST_EXACT_OBJECTIVES, _RAYS = 6, 2**16


def non_dominated(returns: np.ndarray) -> np.ndarray:
    """Return the places of those `returns` [P, K] that no other beats. Of equals, the first."""
    is_as_good = (returns[:, None] >= returns).all(axis=2)
    beats = is_as_good & (~is_as_good.T | ~np.tri(len(returns), dtype=bool))
    return np.flatnonzero(~beats.any(axis=0))


def hypervolume(returns: np.ndarray, reference: np.ndarray) -> float:
    """Return the volume that `returns` [P, K] dominate above `reference` [K].

    Past six objectives it is integrated along fixed rays (Deng and Zhang, 2019).
    """
    gains = np.asarray(returns, float) - reference
    if not len(gains := gains[(gains > 0).all(axis=1)]):
        return 0.0
    if (objectives := gains.shape[1]) <= _MOST_EXACT_OBJECTIVES:
        return _volume(gains)
    # Each ray runs from the reference to a point of the bounding box, and is covered for a share.
    box = gains.max(axis=0)
    points = box * np.random.default_rng(0).random((_RAYS, objectives))
    rays = points / (points / box).max(axis=1, keepdims=True)
    shares = np.max([(gain / rays).min(axis=1) for gain in gains], axis=0)
    return float(box.prod() * np.mean(shares**objectives))


def _volume(gains: np.ndarray) -> float:
    """Add up what each point covers and those above it do not (While et al., 2012)."""
    if len(gains) == 1 or gains.shape[1] == 1:
        return float(gains.max(axis=0).prod())
    gains = gains[non_dominated(gains)]
    gains = gains[np.argsort(-gains[:, -1])]
    heights, bases = gains[:, -1], gains[:, :-1]
    hidden = [_volume(np.minimum(bases[:k], bases[k])) for k in range(1, len(gains))]
    return float(heights @ (bases.prod(axis=1) - [0, *hidden]))


def directions(count: int, objectives: int) -> np.ndarray:
    """Return unit vectors [count, K] with no negative entry, spread evenly. The axes are first."""
    points = np.abs(np.random.default_rng(0).standard_normal((16 * count, objectives)))
    points = np.vstack([np.eye(objectives), points / np.linalg.norm(points, axis=1)[:, None]])
    chosen, nearness = [], np.full(len(points), -np.inf)
    for place in range(count):
        chosen.append(place if place < objectives else int(nearness.argmin()))
        nearness = np.maximum(nearness, points @ points[chosen[-1]])
    return points[chosen]


def best_for_aims(returns: Tensor, aims: Tensor, is_legal: Tensor | None) -> Tensor:
    """Return for each aim the place [B, M] of the return whose largest shortfall from it is least.

    That is Wierzbicki's achievement function (1980). Unlike a weighted sum, it reaches the concave
    parts of a front. Shortfalls count from the best that each objective can get.

    Args:
        returns: [B, C, K].
        aims: [B or 1, M, K], none negative.
        is_legal: [B, C], or None.
    """
    if is_legal is not None:
        returns = returns.masked_fill(~is_legal[..., None], -1e30)
    returns = returns.mT.contiguous()
    gaps = returns.amax(dim=2, keepdim=True) - returns
    gaps = gaps + _AUGMENTATION * gaps.sum(dim=1, keepdim=True)
    if is_on_host(gaps):  # Several times as fast, as it stores no shortfalls.
        arrays = (x.float().contiguous().numpy(force=True) for x in (gaps, aims))
        return torch.from_numpy(_least_shortfalls(*arrays))
    return (gaps[:, None] + aims[..., None]).amax(dim=2).argmin(dim=2)


@numba.njit(cache=True, fastmath=True)
def _least_shortfalls(gaps: np.ndarray, aims: np.ndarray) -> np.ndarray:
    """Take [B, K, C] and [B or 1, M, K], with no negative number."""
    places, shortfalls = np.zeros((len(gaps), aims.shape[1]), np.int64), np.empty_like(gaps[0, 0])
    ordered = shortfalls.view(np.int32)  # As they are, but the least is found a vector at a time.
    for row in range(len(gaps)):
        for m in range(aims.shape[1]):
            shortfalls[:] = 0
            for k in range(gaps.shape[1]):
                own, aim = gaps[row, k], aims[row % len(aims), m, k]
                for c in range(len(own)):
                    shortfalls[c] = own[c] + aim if own[c] + aim > shortfalls[c] else shortfalls[c]
            least, first = ordered[0], np.int32(len(ordered))
            for c in range(len(ordered)):
                least = min(least, ordered[c])
            for c in range(len(ordered)):
                first = min(first, np.int32(c) if ordered[c] == least else np.int32(len(ordered)))
            places[row, m] = first
    return places
