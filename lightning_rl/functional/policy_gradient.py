"""The maths of PPO (Schulman et al., 2017). A `weight` [B] of 0 marks a row of padding."""

import numpy as np
import torch
from torch import Tensor


def generalized_advantages(
    *,
    reward: np.ndarray,
    value: np.ndarray,
    next_value: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    gamma: float,
    gae_lambda: float,
) -> np.ndarray:
    """Return the advantages [T, N] of T steps in N environments (Schulman et al., 2016).

    Any end of an episode cuts the sum, but only a termination cuts the bootstrap. So `next_value`
    must be that of an episode's true last observation.
    """
    advantages: np.ndarray = reward + gamma * np.where(terminated, 0, next_value) - value
    decay = np.where(terminated | truncated, 0, gamma * gae_lambda)
    for t in reversed(range(len(advantages) - 1)):
        advantages[t] += decay[t] * advantages[t + 1]
    return advantages


def explained_variance(value: np.ndarray, target: np.ndarray) -> float:
    """1 if `value` predicts `target`, and 0 if it does no better than a constant."""
    variance = float(target.var())
    return 1 - float((target - value).var()) / variance if variance > 0 else 0.0


def weighted_mean(x: Tensor, weight: Tensor) -> Tensor:
    """Return the mean [...] of `x` [..., B]."""
    return (x * weight).sum(dim=-1) / weight.sum()


def standardized(x: Tensor, weight: Tensor) -> Tensor:
    """Return `x` [B] with mean 0 and deviation 1. One row alone has neither, and stays."""
    count = weight.sum()
    centred = x - (x * weight).sum() / count
    deviation = ((centred.square() * weight).sum() / (count - 1).clamp(min=1)).sqrt()
    return torch.where(count > 1, centred / (deviation + 1e-8), x)


def clipped_surrogate(ratio: Tensor, advantage: Tensor, clip_range: Tensor) -> Tensor:
    """Return the policy's loss [B], from the ratios [B] of its new chances to the old."""
    clipped = ratio.clamp(1 - clip_range, 1 + clip_range)
    return -torch.minimum(ratio * advantage, clipped * advantage)


def value_error(value: Tensor, *, target: Tensor, old: Tensor, clip_range: float | None) -> Tensor:
    """Return the squared error [B]. With `clip_range`, moving further from `old` gains nothing."""
    error = (value - target).square()
    if clip_range is None:
        return error
    clipped = old + (value - old).clamp(-clip_range, clip_range)
    return torch.maximum(error, (clipped - target).square())
