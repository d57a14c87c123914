"""From logged episodes and a policy to its return and its costs, each with an interval."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from lightning_rl.core import nested
from lightning_rl.functional import fitted_q
from lightning_rl.logged.estimating.coverage import coverage_of
from lightning_rl.logged.estimating.episodes import FEWEST_EPISODES, LONGEST_EPISODE, Episodes
from lightning_rl.logged.estimating.points import Act, Points
from lightning_rl.logged.estimating.report import LEAST_COVERAGE, Cost, Estimate

_MOST_INPUTS = 256


class Kernel(NamedTuple):
    """Its width as a share of the data's size, and how much an action counts beside a state.

    A low weight flattens a peak over the actions, and a good policy sits on one. A high weight
    blurs the states.
    """

    width: float
    action_weight: float


class Effort(NamedTuple):
    """How many logged steps are used, and the centres and kernel of each fit.

    The fits' disagreement widens the interval, as it shows what they cannot resolve.
    """

    steps: int
    centres: int
    kernels: tuple[Kernel, ...]


THOROUGH = Effort(30_000, 512, (Kernel(0.3, 0.3), Kernel(0.3, 1.0), Kernel(0.5, 3.0)))
# For use within a run.
QUICK = Effort(8_000, 256, (Kernel(0.3, 1.0),))


class Sums(NamedTuple):
    """The mean sums [K] of some payoffs over an episode: the policy's, and the logs' own.

    `errors` are the standard errors of `values`, and `gain_errors` those of `values - logged`.
    """

    values: np.ndarray
    errors: np.ndarray
    logged: np.ndarray
    gain_errors: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray


def obstacle_to_estimating(episodes: Episodes, *, has_memory: bool) -> str | None:
    """Say why no estimate can be made, if that is so."""
    if has_memory:
        return "An estimate needs observations that show the whole state, and so no model.memory."
    if (inputs := sum(x[0].size for x in nested.leaves(episodes.steps.obs))) > _MOST_INPUTS:
        return f"An estimate takes observations of up to {_MOST_INPUTS} numbers, not {inputs:,}."
    if len(episodes) < FEWEST_EPISODES or episodes.lengths.max() > LONGEST_EPISODE:
        return (
            f"An estimate needs at least {FEWEST_EPISODES} episodes, of up to {LONGEST_EPISODE:,} "
            "steps each. Cut a long record into shifts or days."
        )
    if np.mean((episodes.lengths == 1) & episodes.continues[episodes.firsts]) > 0.5:
        return "An estimate needs whole episodes, and these rows do not follow on from each other."
    return None


def estimate(
    episodes: Episodes,
    act: Act,
    *,
    gamma: float,
    limits: Mapping[str, float],
    deterministic: bool,
    effort: Effort = THOROUGH,
) -> Estimate:
    """Return what the policy `act` would earn and cost. Costs are not discounted."""
    payoffs = np.column_stack([episodes.steps.reward, episodes.costs])
    gammas = np.array([gamma, *[1.0] * len(limits)])
    logged = episodes.sums(payoffs, gammas).mean(axis=0).tolist()
    coverage = coverage_of(episodes, act, np.random.default_rng(0))
    figures: Any = [(None, None, None)] * len(gammas)
    gain = None
    if coverage >= LEAST_COVERAGE:
        sums = estimate_sums(
            episodes, act, payoffs, gammas, effort, draws=1 if deterministic else 4
        )
        spread = _student_975(len(episodes) - 1)
        rows = sums.values + spread * sums.errors * np.array([[0], [-1], [1]])
        figures = rows.clip(sums.lowest, sums.highest).T.tolist()
        middle, reach = sums.values[0] - logged[0], spread * sums.gain_errors[0]
        gain = float(middle - reach), float(middle + reach)
    costs = {
        name: Cost(value, low, high, own, limits[name])
        for name, (value, low, high), own in zip(limits, figures[1:], logged[1:], strict=True)
    }
    value, low, high = figures[0]
    return Estimate(value, low, high, logged[0], coverage, gain, costs, len(episodes), gamma)


def estimate_sums(
    episodes: Episodes,
    act: Act,
    payoffs: np.ndarray,
    gammas: np.ndarray,
    effort: Effort,
    *,
    draws: int = 1,
) -> Sums:
    """Evaluate `payoffs` [M, K] under their `gammas` [K], whether or not the logs cover `act`."""
    steps, points, rng = episodes.steps, Points(episodes), np.random.default_rng(0)

    def joined(obs: nested.Tree, action: np.ndarray) -> np.ndarray:
        return np.hstack([points.states(obs), points.actions(action)])

    def by_policy(obs: nested.Tree, mask: np.ndarray | None) -> list[np.ndarray]:
        return [joined(obs, act(obs, mask)) for _ in range(draws)]

    problem = fitted_q.Problem(
        logged=joined(steps.obs, steps.action),
        following=by_policy(steps.next_obs, steps.next_action_mask),
        first=by_policy(*nested.take_rows((steps.obs, steps.action_mask), episodes.firsts)),
        payoffs=payoffs.astype(float),
        gammas=gammas,
        continues=episodes.continues,
        episode=episodes.numbers,
        horizons=episodes.horizons,
    )
    state_size = points.states(nested.take_rows(steps.obs, slice(1))).size
    is_action = np.arange(problem.logged.shape[1]) >= state_size
    centres = int(np.clip(len(payoffs) // 6, 64, effort.centres))

    def fit(kernel: Kernel) -> tuple[np.ndarray, np.ndarray]:
        weighted = problem.scaled(np.where(is_action, kernel.action_weight, 1))
        size = math.sqrt(weighted.logged.var(axis=0).sum()) or 1.0
        return fitted_q.evaluate(weighted, centres=centres, width=kernel.width * size, rng=rng)

    fits = list(map(fit, effort.kernels))
    values, influence = (np.array(x) for x in zip(*fits, strict=True))
    own, count = episodes.sums(payoffs, gammas), len(episodes)
    lowest, highest = problem.possible_sums()
    # Without this, rounding could tell a policy from the logs where all episodes earn the same.
    least = (1e-6 * (highest - lowest)) ** 2 + 1e-30
    # A fit that has begun to feed on its own errors shows it by its variance, and so counts little.
    shares = 1 / (influence.var(axis=1) * count + least)
    shares /= shares.sum(axis=0)
    mean, parts = (shares * values).sum(axis=0), (shares[:, None] * influence).sum(axis=0)
    spread = (shares * (values - mean) ** 2).sum(axis=0)
    disagreement = spread * len(fits) / max(len(fits) - 1, 1) + least

    def errors_of(parts: np.ndarray) -> np.ndarray:
        return np.asarray(np.sqrt(parts.var(axis=0, ddof=1) * count + disagreement))

    mean = mean.clip(lowest, highest)
    return Sums(
        mean, errors_of(parts), own.mean(axis=0), errors_of(parts - own / count), lowest, highest
    )


def _student_975(freedom: int) -> float:
    """The 97.5% point of Student's t, within 0.3% from 4 degrees of freedom on."""
    return 1.96 + 2.372 / freedom + 2.823 / freedom**2 + 2.556 / freedom**3
