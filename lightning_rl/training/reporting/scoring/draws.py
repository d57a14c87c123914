"""Whether a policy's draws clearly beat its greedy play.

Where states look alike, or an opponent adapts, the best policy may be random, and its likeliest
action alone may never finish an episode. Both ways play the same seeds, in a paired t-test whose
sample doubles until it decides.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from lightning_rl.envs.playing import Score

# Student's one-sided 0.05% point for the fewest episodes, and stricter for more. That leaves room
# for looking at every doubling and at every evaluation.
_FEWEST_EPISODES, _CRITICAL_T = 10, 4.8
# Short episodes are cheap, and it takes many of them to show a rare, large loss.
_FEWEST_STEPS = 2000
_MOST_EPISODES = 320
# Noise often gains a half-trained policy a steady little: on Pendulum a tenth of its return, and up
# to two deviations of the draws' returns. That is no reason to serve noise. So a gain must pass the
# first number of deviations, or the second if it is also that share of the return.
_LARGE_EFFECT, _MODERATE_EFFECT, _LARGE_SHARE = 3, 1.5, 1 / 3

# Plays one episode a seed: greedily, or by draws.
Play = Callable[[Sequence[int], bool], Score]


def draws_if_better(score: Play, seeds: range, greedy: Score, *, drew_before: bool) -> Score:
    """Return the draws' score on `seeds` if they are clearly better, and else `greedy`."""
    if not (drew_before or _is_promising(score, seeds, greedy)):
        return greedy
    drawn = score(seeds, False)
    ours, theirs = list(drawn.episodes), list(greedy.episodes)
    while (verdict := _verdict(Score(ours), Score(theirs))) is None:
        further = range(seeds.start + len(ours), seeds.start + 2 * len(ours))
        ours += score(further, False).episodes
        theirs += score(further, True).episodes
    return drawn if verdict else greedy


def _is_promising(score: Play, seeds: range, greedy: Score) -> bool:
    """Whether draws lift the worst greedy episode halfway to the mean.

    On an ordinary task they seldom do, and this one episode is then all that the test costs.
    """
    worst = int(np.argmin(greedy.returns))
    halfway = (greedy.returns[worst] + greedy.mean_return) / 2
    return score([seeds[worst]], False).mean_return > halfway


def _is_worth_drawing(drawn: Score, greedy: Score) -> bool:
    gain = drawn.mean_return - greedy.mean_return
    is_large_share = gain > _LARGE_SHARE * max(abs(drawn.mean_return), abs(greedy.mean_return))
    return gain > (_MODERATE_EFFECT if is_large_share else _LARGE_EFFECT) * drawn.std_return


def _verdict(drawn: Score, greedy: Score) -> bool | None:
    """Return whether the draws are clearly better, or None if it takes more episodes to tell."""
    gains = np.subtract(drawn.returns, greedy.returns)
    if not _is_worth_drawing(drawn, greedy):
        return False
    if len(gains) < _FEWEST_EPISODES or sum(drawn.lengths + greedy.lengths) < _FEWEST_STEPS:
        return None
    if gains.mean() > _CRITICAL_T * gains.std(ddof=1) / math.sqrt(len(gains)):
        return True
    return None if len(gains) < _MOST_EPISODES else False
