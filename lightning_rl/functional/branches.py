"""Actions of K branches, whose choices lie side by side in one axis of C = sum(counts).

A Discrete space is one branch. A mask [B, C] marks the legal choices, or is None.
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_rl.functional.exploration import best_legal


def by_branch(scores: Tensor, counts: Sequence[int], mask: Tensor | None, fill: float) -> Tensor:
    """Turn `scores` [B, C] into [B, K, widest], with `fill` where a choice is illegal or absent."""
    scores = scores if mask is None else scores.masked_fill(~mask, fill)
    widest = max(counts)
    if min(counts) == widest:
        return scores.reshape(len(scores), len(counts), widest)
    parts = scores.split(list(counts), dim=1)
    return torch.stack([F.pad(x, (0, widest - x.shape[1]), value=fill) for x in parts], dim=1)


def best_choices(scores: np.ndarray, counts: Sequence[int], mask: np.ndarray | None) -> np.ndarray:
    """Return each branch's legal choice [N, K] with the highest of `scores` [N, C]."""
    choices, start = np.empty((len(scores), len(counts)), np.int64), 0
    for branch, count in enumerate(counts):
        part = slice(start, start + count)
        choices[:, branch] = best_legal(scores[:, part], None if mask is None else mask[:, part])
        start += count
    return choices
