"""The n-step sum, for readers that cannot take the ring's own."""

import numpy as np


def n_step_sums(
    reward: np.ndarray, terminated: np.ndarray, valid: np.ndarray, gamma: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sum windows of n steps, each up to its first termination or its first step that is not valid.

    Args:
        reward: [..., n, objectives].
        terminated, valid: [..., n].

    Returns:
        The discounted sums [..., objectives], the discounts [...] and the steps taken [...].
    """
    is_after_end = np.cumsum(terminated, axis=-1) > terminated
    counts = np.logical_and.accumulate(valid, axis=-1) & ~is_after_end
    steps, weights = counts.sum(axis=-1), counts * gamma ** np.arange(counts.shape[-1])
    discount = np.where((terminated & counts).any(axis=-1), 0, gamma**steps)
    sums = (weights[..., None] * reward).sum(axis=-2)
    return sums.astype(np.float32), discount.astype(np.float32), steps
