"""Fitted Q evaluation (Le et al., 2019), with kernel regression for its fits.

Each fit is then one product with a fixed matrix, so a horizon of a thousand steps costs next to
nothing. And what resampling the episodes would do to the result has a closed form, the
infinitesimal jackknife (Jaeckel, 1972), so an interval needs no further fits.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

# Off the data, repeated fits can feed on their own errors. The least that stops this is used.
_RIDGES = (1e-3, 1e-2, 1e-1, 1.0, 10.0, 100.0)
# How far past the possible returns a value may lie, as a share of their range.
_SLACK = 0.1
_MOST_LEVERAGE = 0.9


@dataclass(frozen=True)
class Problem:
    """N steps of E episodes. A point is a state with an action, as F numbers of like sizes.

    Attributes:
        logged: [N, F] each step's point.
        following: one [N, F] for each draw of the policy: the next state, with its action there.
        first: likewise [E, F], where the episodes start.
        payoffs: [N, K] the rewards or costs whose sums are wanted.
        gammas: [K] their discounts.
        continues: [N] false where an episode terminates.
        episode: [N] each step's episode.
        horizons: [E] the most steps that count, from each start.
    """

    logged: np.ndarray
    following: Sequence[np.ndarray]
    first: Sequence[np.ndarray]
    payoffs: np.ndarray
    gammas: np.ndarray
    continues: np.ndarray
    episode: np.ndarray
    horizons: np.ndarray

    def scaled(self, factors: np.ndarray) -> "Problem":
        """Return the same with each point multiplied by `factors` [F]."""
        following, first = ([factors * x for x in draws] for draws in (self.following, self.first))
        return replace(self, logged=factors * self.logged, following=following, first=first)

    def possible_sums(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the lowest and the highest [K] that such payoffs can add up to."""
        longest = (self.gammas ** np.arange(self.horizons.max())[:, None]).sum(axis=0)
        low, high = self.payoffs.min(axis=0), self.payoffs.max(axis=0)
        return np.minimum(low, low * longest), np.maximum(high, high * longest)


def evaluate(
    problem: Problem, *, centres: int, width: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the policy's mean sums [K], and each episode's part [E, K] in their error.

    Args:
        centres: The most points that the fits are built on.
        width: The distance over which the kernel falls off.
    """
    anchors = _spread_out(torch.from_numpy(problem.logged), centres, rng)

    def features(draws: Sequence[np.ndarray]) -> Tensor:
        total = sum(_kernel(torch.from_numpy(x), anchors, width) for x in draws)
        return torch.nn.functional.pad(torch.as_tensor(total) / len(draws), (0, 1), value=1.0)

    now, first = features([problem.logged]), features(problem.first)
    later = features(problem.following).mul_(torch.from_numpy(problem.continues)[:, None])
    payoffs, gammas = (torch.from_numpy(x).double() for x in (problem.payoffs, problem.gammas))
    horizons = torch.from_numpy(problem.horizons)
    # The constant feature has no penalty, so values far from the data are the logs' usual ones.
    roughness = torch.block_diag(_kernel(anchors, anchors, width), torch.zeros(1, 1).double())
    gram, moves, earned = now.T @ now, now.T @ later, now.T @ payoffs
    low, high = map(torch.from_numpy, problem.possible_sums())
    for ridge in _RIDGES:
        inverse = torch.linalg.inv(gram + ridge * roughness)
        backup = inverse @ moves
        weights = _backed_up(inverse @ earned, backup, gammas, int(horizons.max()))
        if ((later @ weights[-1] - (low + high) / 2).abs() <= (0.5 + _SLACK) * (high - low)).all():
            break
    starts = torch.einsum("ed,edk->ek", first, weights[horizons])

    # How much each fit's targets count in the result, and so each step's errors in them.
    pulls = inverse @ _sensitivities(first, horizons, backup, gammas)
    parts = (now @ pulls.sum(dim=0)) * payoffs
    for k, gamma in enumerate(gammas):
        pull, weight = pulls[..., k].T, weights[..., k]
        gained, fitted = later @ (pull @ weight[:-1]).T, now @ (pull @ weight[1:]).T
        parts[:, k] += (now * (gamma * gained - fitted)).sum(dim=1)
    # A step has drawn the fit towards itself, which hides that share of its error.
    leverage = ((now @ inverse) * now).sum(dim=1, keepdim=True).clamp(0, _MOST_LEVERAGE)
    influence = (starts - starts.mean(dim=0)) / len(starts)
    influence.index_add_(0, torch.from_numpy(problem.episode), parts / (1 - leverage))
    return starts.mean(dim=0).numpy(), influence.numpy()


def _backed_up(earned: Tensor, backup: Tensor, gammas: Tensor, horizon: int) -> Tensor:
    """Return the weights [horizon + 1, D, K] of Q with 0, 1, ... steps to go."""
    weights = [torch.zeros_like(earned)]
    for _ in range(horizon):
        weights.append(earned + gammas * (backup @ weights[-1]))
    return torch.stack(weights)


def _sensitivities(first: Tensor, horizons: Tensor, backup: Tensor, gammas: Tensor) -> Tensor:
    """Return the result's derivatives [horizon, D, K] by the weights with 1, 2, ... steps to go."""
    starting = first.new_zeros(int(horizons.max()), first.shape[1])
    starting.index_add_(0, horizons - 1, first / len(first))
    rows = [first.new_zeros(first.shape[1], len(gammas))]
    for direct in starting.flip(0):
        rows.append(direct[:, None] + gammas * (backup.T @ rows[-1]))
    return torch.stack(rows[:0:-1])


def _kernel(points: Tensor, anchors: Tensor, width: float) -> Tensor:
    """Matérn's of order 3/2, which unlike a Gaussian can follow a sharp ridge."""
    distance = torch.cdist(points, anchors).div_(width)
    return (-distance).exp_().mul_(distance.add_(1))


def _spread_out(points: Tensor, count: int, rng: np.random.Generator) -> Tensor:
    """Draw distinct points, each likelier the further it is from those before."""
    chosen: list[int] = []
    gaps = np.ones(len(points))
    nearest, columns = np.full(len(points), np.inf), points.numpy().T.copy()
    while len(chosen) < count and (sums := gaps.cumsum())[-1] > 0:
        chosen.append(row := int(sums.searchsorted(rng.random() * sums[-1], "right")))
        nearest = np.minimum(nearest, np.square(columns - columns[:, row, None]).sum(axis=0))
        gaps = np.sqrt(nearest) * (nearest > 1e-6)
    return points[chosen]
