"""Returns over several steps that do not charge an action for the exploring that followed it.

An action's *gap* is how far its value lies below the best one's. A later action with a small gap
has it refunded (Harutyunyan et al., 2016), and one with a large gap ends the sum (Watkins, 1989).
Either alone gives true values, but refunds alone can diverge, and ends alone leave short sums.
"""

import torch
from torch import Tensor


def refunds_and_ends(gaps: Tensor, discount: Tensor, tolerance: float) -> tuple[Tensor, Tensor]:
    """Return what to add to each sum [B], and how many later steps it keeps [B], from 0 to M.

    Args:
        gaps: [B, M] of the actions after the first.
        discount: [B, M] of their steps, or 0 for one that is not part of the sum.
        tolerance: The largest gap that is refunded.
    """
    is_kept = ((gaps.abs() > tolerance) & (discount > 0)).cumsum(dim=1) == 0
    return torch.where(is_kept, discount * gaps, 0).sum(dim=1), is_kept.sum(dim=1)
