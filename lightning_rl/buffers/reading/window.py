"""The n-step sum, for readers that cannot take the ring's own, and the steps inside it."""

import numpy as np

from lightning_rl.core.nested import Tree

# The extra field that holds what `inner_steps` gives.
INNER = "window.inner"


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
    counts = _counted(terminated, valid)
    steps, weights = counts.sum(axis=-1), counts * gamma ** np.arange(counts.shape[-1])
    discount = np.where((terminated & counts).any(axis=-1), 0, gamma**steps)
    sums = (weights[..., None] * reward).sum(axis=-2)
    return sums.astype(np.float32), discount.astype(np.float32), steps


def inner_steps(
    later: tuple[Tree, Tree, np.ndarray],
    reward: np.ndarray,
    terminated: np.ndarray,
    valid: np.ndarray,
    gamma: float,
) -> dict[str, Tree]:
    """Return the n - 1 places at which each window of `n_step_sums` could end sooner.

    Args:
        later: The observations, masks and actions [..., n - 1, ...] of the steps after the first.

    Returns:
        Those, with the `reward` and `discount` [..., n - 1] of the window that ends there. The
        discount is 0 for a step that the window does not hold.
    """
    discounts = gamma ** np.arange(valid.shape[-1], dtype=np.float32)
    return dict(zip(("obs", "action_mask", "action"), later, strict=True)) | {
        "reward": (discounts * reward.sum(axis=-1)).cumsum(axis=-1, dtype=np.float32)[..., :-1],
        "discount": (discounts * _counted(terminated, valid))[..., 1:],
    }


def _counted(terminated: np.ndarray, valid: np.ndarray) -> np.ndarray:
    is_after_end = np.cumsum(terminated, axis=-1) > terminated
    return np.asarray(np.logical_and.accumulate(valid, axis=-1) & ~is_after_end)
