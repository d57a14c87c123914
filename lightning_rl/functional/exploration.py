"""Choosing among A actions, in arrays. A mask [N, A] marks the legal ones, or is None."""

from collections.abc import Callable

import numpy as np


def best_legal(scores: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """Return the legal actions [N] with the highest `scores` [N, A]."""
    best: np.ndarray = (scores if mask is None else np.where(mask, scores, -np.inf)).argmax(1)
    return best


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
    explores = [rng.random() < epsilon for _ in range(shape[0])]
    if not any(explores):
        return greedy()
    random = best_legal(rng.random(shape), mask)
    return random if all(explores) else np.where(explores, random, greedy())
