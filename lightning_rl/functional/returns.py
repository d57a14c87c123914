"""Discounted returns along one environment's steps."""

import numpy as np


def observed_returns(
    *, reward: np.ndarray, predicted: np.ndarray, ended: np.ndarray, gamma: float
) -> np.ndarray:
    """Return what followed each of T steps: the sum over k >= 1 of gamma**k * reward[t + k].

    A step's own reward is left out, as it is from `predicted` [T], which is gamma * V(s'), or 0
    after a termination. It stands in for what lies past the end of an episode, or of the data.
    """
    returns = np.array(predicted, np.float64)
    for t in reversed(range(len(returns) - 1)):
        if not ended[t]:
            returns[t] = gamma * (reward[t + 1] + returns[t + 1])
    return returns


def interquartile_mean(values: np.ndarray) -> np.ndarray:
    """Return the mean of the middle half of the last axis. A value on its edge counts in part."""
    count = values.shape[-1]
    weights = np.diff(np.linspace(0, 1, count + 1).clip(0.25, 0.75)) * 2
    mean: np.ndarray = np.sort(values, axis=-1) @ weights
    return mean
