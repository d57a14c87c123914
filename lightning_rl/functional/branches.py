"""K branches, whose discrete actions lie side by side in one axis of C = sum(counts).

A Discrete space is one branch. A mask [B, C] marks the legal actions, or is None.
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_rl.functional.exploration import best_legal
from lightning_rl.functional.q_learning import TD_LOSSES, require_shape, value_of


def by_branch(scores: Tensor, counts: Sequence[int], mask: Tensor | None, fill: float) -> Tensor:
    """Turn `scores` [B, C] into [B, K, widest], with `fill` for an illegal or absent action."""
    scores = scores if mask is None else scores.masked_fill(~mask, fill)
    widest = max(counts)
    if min(counts) == widest:
        return scores.reshape(-1, len(counts), widest)
    parts = scores.split(list(counts), dim=1)
    return torch.stack([F.pad(x, (0, widest - x.shape[1]), value=fill) for x in parts], dim=1)


def best_by_branch(
    scores: np.ndarray, counts: Sequence[int], mask: np.ndarray | None
) -> np.ndarray:
    """Return each branch's legal action [N, K] with the highest of `scores` [N, C]."""
    if len(counts) == 1:
        return best_legal(scores, mask)[:, None]
    actions, start = np.empty((len(scores), len(counts)), np.int64), 0
    for branch, count in enumerate(counts):
        part = slice(start, start + count)
        actions[:, branch] = best_legal(scores[:, part], None if mask is None else mask[:, part])
        start += count
    return actions


def explore_branches(
    rng: np.random.Generator,
    greedy: np.ndarray,
    *,
    epsilon: float,
    redraw_all: float,
    counts: Sequence[int],
    mask: np.ndarray | None,
) -> np.ndarray:
    """Return `greedy` [N, K], where with chance `epsilon` a row has actions redrawn uniformly.

    A share `redraw_all` of those rows redraws every branch, and the others one branch.
    """
    rows, branches = greedy.shape
    explores, wholly = rng.random((2, rows, 1)) < [[[epsilon]], [[redraw_all]]]
    is_picked = np.arange(branches) == rng.integers(branches, size=(rows, 1))
    random = best_by_branch(rng.random((rows, sum(counts))), counts, mask)
    return np.where(explores & (wholly | is_picked), random, greedy)


def branch_value(
    *, picker: Tensor, scorer: Tensor, counts: Sequence[int], mask: Tensor | None
) -> Tensor:
    """Return the branches' mean [B] of what `scorer` gives the action that `picker` likes best."""
    best = by_branch(picker, counts, mask, -torch.inf).argmax(dim=2)
    return value_of(by_branch(scorer, counts, None, 0.0), best).mean(dim=1)


def joint_value(q: Tensor, action: Tensor, counts: Sequence[int]) -> Tensor:
    """Return the mean [B] over the branches of the values in `q` of `action` [B, K]."""
    return value_of(by_branch(q, counts, None, 0.0), action.long()).mean(dim=1)


def branching_loss(
    q: Tensor,
    target: Tensor,
    *,
    action: Tensor,
    counts: Sequence[int],
    weight: Tensor,
    kind: str,
    masked: bool = True,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the loss [], each row's mean absolute error [B], and its chosen values [B, K].

    The loss is the sum over the chosen outputs, divided by the number B * C of all outputs.

    Args:
        q: [B, C].
        target: [B], for every branch.
        action: [B, K].
        masked: If false, the outputs that were not chosen count too, against a target of 0.
    """
    require_shape(q.shape[:1], target=target, weight=weight)
    q, target = by_branch(q.float(), counts, None, 0.0), target.detach()[:, None]
    chosen = value_of(q, action)
    losses = TD_LOSSES[kind](chosen, target.expand_as(chosen)).sum(dim=1)
    if not masked:
        others = q.scatter(2, action[:, :, None], 0.0)
        losses = losses + TD_LOSSES[kind](others, torch.zeros_like(others)).sum(dim=(1, 2))
    error = (target - chosen.detach()).abs().mean(dim=1)
    return (weight * losses).mean() / sum(counts), error, chosen
