"""Choosing among A actions, in arrays. A mask [N, A] marks the legal ones, or is None."""

from collections.abc import Callable, Sequence

import numpy as np

LONGEST_HOLD = 64


def longest_hold_of(setting: int | str, *, suits: bool) -> int:
    """Under "auto", actions are held where that `suits` the task."""
    return (LONGEST_HOLD if suits else 1) if isinstance(setting, str) else setting


def best_legal(scores: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """Return the legal actions [N] with the highest `scores` [N, A]."""
    best: np.ndarray = (scores if mask is None else np.where(mask, scores, -np.inf)).argmax(1)
    return best


def any_best(rng: np.random.Generator, scores: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """`best_legal`, with ties broken at random."""
    scores = scores if mask is None else np.where(mask, scores, -np.inf)
    return draw_allowed(rng, scores == scores.max(axis=1, keepdims=True))


def draw_allowed(rng: np.random.Generator, allowed: np.ndarray) -> np.ndarray:
    """Return a uniform one [N] of each row's `allowed` [N, A], or of all where none is."""
    drawn: np.ndarray = (allowed + rng.random(allowed.shape)).argmax(1)
    return drawn


def kept_per_episode(
    kept: np.ndarray, episode_start: Sequence[bool], draw: Callable[[int], np.ndarray]
) -> np.ndarray:
    """Return `kept` [N, ...] with new rows from `draw(count)` where an episode starts."""
    if len(kept) != len(episode_start):
        return draw(len(episode_start))
    if count := int(np.count_nonzero(episode_start)):
        kept = kept.copy()
        kept[np.asarray(episode_start, bool)] = draw(count)
    return kept


def epsilon_greedy(
    rng: np.random.Generator,
    epsilon: float,
    greedy: Callable[[], np.ndarray],
    *,
    shape: tuple[int, int],
    mask: np.ndarray | None,
) -> np.ndarray:
    """Return actions [N]: with chance `epsilon` a uniform legal one, otherwise the greedy one.

    Args:
        greedy: Returns the greedy actions [N]. It is not called if every environment explores.
        shape: N and A.
    """
    explores = rng.random(shape[0]) < epsilon
    if not (count := np.count_nonzero(explores)):
        return greedy()
    random = best_legal(rng.random(shape), mask)
    return random if count == shape[0] else np.where(explores, random, greedy())


def random_action(rng: np.random.Generator, epsilon: float, actions: int) -> int | None:
    """Return what `epsilon_greedy` would draw for one environment, or None if it is greedy."""
    return int(rng.random(actions).argmax()) if rng.random() < epsilon else None


class HeldExploration:
    """Epsilon-greedy whose random actions last from 1 to `longest` steps (Dabney et al., 2021).

    `held` is each environment's steps left [N], and the random scores [N, A] that it acts by.
    """

    def __init__(self, longest: int) -> None:
        self._longest = longest
        self.held = (np.zeros(0, int), np.zeros((0, 0)))

    def draw(
        self, rng: np.random.Generator, epsilon: float, episode_start: Sequence[bool], actions: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return which environments explore [N], and scores [N, A] to take the best legal of."""
        envs, (left, scores) = len(episode_start), self.held
        if len(left) != envs:
            left, scores = np.zeros(envs, int), np.zeros((envs, actions))
        lengths = (rng.random(envs) < epsilon) * rng.integers(1, self._longest + 1, envs)
        is_free = (left <= 0) | np.array(episode_start)
        left = np.where(is_free, lengths, left)
        scores = np.where(is_free[:, None], rng.random((envs, actions)), scores)
        self.held = (left - 1, scores)
        return left > 0, scores


class HeldEpsilonGreedy:
    """`epsilon_greedy`, whose random actions are held for several steps (Dabney et al., 2021).

    A hold lasts k steps, up to epsilon * `longest`, with a chance in proportion to 1 / k. So the
    first ones reach far, and the later ones only nudge. Epsilon is the share of steps in a hold.

    `held` is each environment's steps left [N], and the random scores [N, A] that it acts by.
    """

    def __init__(self, longest: int) -> None:
        self._chances = np.cumsum(1 / np.arange(1, longest + 1))
        self.held = (np.zeros(0, int), np.zeros((0, 0)))

    def __call__(
        self,
        rng: np.random.Generator,
        epsilon: float,
        greedy: Callable[[], np.ndarray],
        *,
        shape: tuple[int, int],
        mask: np.ndarray | None,
        episode_start: Sequence[bool],
    ) -> np.ndarray:
        explores, scores = self.draw(rng, epsilon, shape, episode_start)
        if not (count := np.count_nonzero(explores)):
            return greedy()
        random = best_legal(scores, mask)
        return random if count == len(explores) else np.where(explores, random, greedy())

    def draw(
        self,
        rng: np.random.Generator,
        epsilon: float,
        shape: tuple[int, int],
        episode_start: Sequence[bool],
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return which environments explore [N], and their scores [N, A] from 0 to 1."""
        begins = rng.random(shape[0]) < self._chance_to_begin(epsilon)
        return self._hold(rng, epsilon, shape, episode_start, begins)

    def random_action(
        self, rng: np.random.Generator, epsilon: float, actions: int, episode_start: bool
    ) -> int | None:
        """Return what a call would draw for one environment, or None if it is greedy."""
        begins, (left, _) = rng.random() < self._chance_to_begin(epsilon), self.held
        if not begins and left.tolist() == [0]:
            return None
        explores, scores = self._hold(
            rng, epsilon, (1, actions), [episode_start], np.array([begins])
        )
        return int(scores.argmax()) if explores[0] else None

    def _longest(self, epsilon: float) -> int:
        return max(round(epsilon * len(self._chances)), 1)

    def _chance_to_begin(self, epsilon: float) -> float:
        longest = self._longest(epsilon)
        return epsilon / (epsilon + (1 - epsilon) * longest / self._chances.item(longest - 1))

    def _hold(
        self,
        rng: np.random.Generator,
        epsilon: float,
        shape: tuple[int, int],
        episode_start: Sequence[bool],
        begins: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        left, scores = self.held
        if len(left) != shape[0]:
            left, scores = self.held = np.zeros(shape[0], int), np.zeros(shape)
        if not (np.count_nonzero(begins) or np.count_nonzero(left)):
            return begins, scores
        left = np.where(episode_start, 0, left)
        if count := np.count_nonzero(begins := begins & (left == 0)):
            scores, total = scores.copy(), self._chances[self._longest(epsilon) - 1]
            left[begins] = 1 + self._chances.searchsorted(total * rng.random(count))
            scores[begins] = rng.random((count, shape[1]))
        explores = left > 0
        self.held = (left - explores, scores)
        return explores, scores


class HeldNoise:
    """Normal noise that stays for k steps, from 1 to `longest`, with a chance that falls as 1 / k².

    `held` is each environment's steps left [N], and its noise [N, A].
    """

    def __init__(self, longest: int) -> None:
        weights = np.arange(1.0, longest + 1) ** -2
        self._edges = (weights.cumsum() / weights.sum())[:-1]
        self.held = (np.zeros(0, int), np.zeros((0, 0), np.float32))

    def draw(self, rng: np.random.Generator, envs: int, size: int) -> np.ndarray:
        left, noise = self.held
        if len(left) != envs:
            left, noise = np.zeros(envs, int), np.zeros((envs, size), np.float32)
        noise = np.where(left[:, None] > 0, noise, rng.standard_normal(noise.shape, np.float32))
        left = np.where(left > 0, left - 1, self._edges.searchsorted(rng.random(envs)))
        self.held = (left, noise)
        return noise
