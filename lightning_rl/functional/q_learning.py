"""The maths of Q-learning. A is the number of actions; a mask [B, A] marks the legal ones."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

TD_LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "huber": lambda value, target: F.huber_loss(value, target, reduction="none"),
    "mse": lambda value, target: F.mse_loss(value, target, reduction="none"),
    "absolute": lambda value, target: F.l1_loss(value, target, reduction="none"),
}


def best_action(q: Tensor, mask: Tensor | None) -> Tensor:
    """Return the legal action [B] with the highest of `q` [B, A]."""
    return (q if mask is None else q.masked_fill(~mask, -torch.inf)).argmax(-1)


def value_of(q: Tensor, action: Tensor) -> Tensor:
    """Return the value [B] in `q` [B, A] of `action` [B]."""
    return q.gather(-1, action.unsqueeze(-1)).squeeze(-1)


def nominations(q: Tensor, mask: Tensor | None, tie_share: float) -> Tensor:
    """Return the legal action [B, K] that each of K objectives wants, by `q` [B, K, A].

    Of those within `tie_share` of its range from its best, it takes the best for their sum.
    """
    legal = torch.ones_like(q, dtype=torch.bool) if mask is None else mask[:, None]
    best = q.where(legal, -torch.inf).amax(dim=2, keepdim=True)
    worst = q.where(legal, torch.inf).amin(dim=2, keepdim=True)
    is_tied = legal & (best - q <= tie_share * (best - worst))
    return best_action(q.sum(dim=1, keepdim=True).expand_as(q), is_tied)


def td_target(
    *, reward: Tensor, discount: Tensor, picker: Tensor, scorer: Tensor, mask: Tensor | None
) -> Tensor:
    """Return the detached target [B] of double Q-learning (van Hasselt et al., 2016).

    Args:
        reward: [B] discounted sum of the next k rewards.
        discount: [B] gamma**k; zero after termination, but not after a time limit.
        picker, scorer: [B, A] values k steps on. One picks the action, the other scores it.
            Passing the same values as both gives plain Q-learning.
        mask: [B, A] the actions that are legal k steps on, or None.
    """
    require_shape(scorer.shape[:-1], reward=reward, discount=discount)
    return (reward + discount * value_of(scorer, best_action(picker, mask)).float()).detach()


def soft_policy(q: Tensor, mask: Tensor | None, temperature: float) -> Tensor:
    """Return the log-chances [B, A] of a softmax over the legal `q` [B, A]. All are finite."""
    logits = q.float() / temperature
    return (logits if mask is None else logits.masked_fill(~mask, -1e30)).log_softmax(dim=1)


def td_loss(value: Tensor, target: Tensor, *, weight: Tensor, kind: str) -> tuple[Tensor, Tensor]:
    """Return the mean weighted loss [] and the detached TD error [B], from inputs of [B].

    Weights correct the gradient's sampling bias; they have no place in the error.
    """
    require_shape(value.shape, target=target, weight=weight)
    value = value.float()
    return (weight * TD_LOSSES[kind](value, target)).mean(), target - value.detach()


def require_shape(shape: torch.Size, **tensors: Tensor) -> None:
    """A [B, 1] against a [B] would broadcast to [B, B], and train without complaint."""
    for name, tensor in tensors.items():
        if tensor.shape != shape:
            raise ValueError(f"{name} has shape {list(tensor.shape)}, expected {list(shape)}.")


def refunds_and_ends(gaps: Tensor, discount: Tensor, tolerance: float) -> tuple[Tensor, Tensor]:
    """Return what to add to each sum [B], and how many later steps it keeps [B], from 0 to M.

    So a return over several steps does not charge an action for the exploring that followed it. An
    action's *gap* is how far its value lies below the best one's. A later action with a small gap
    has it refunded (Harutyunyan et al., 2016), and one with a large gap ends the sum (Watkins,
    1989). Either alone gives true values, but refunds can diverge, and ends leave short sums.

    Args:
        gaps: [B, M] of the actions after the first.
        discount: [B, M] of their steps, or 0 for one that is not part of the sum.
        tolerance: The largest gap that is refunded.
    """
    is_kept = ((gaps.abs() > tolerance) & (discount > 0)).cumsum(dim=1) == 0
    return torch.where(is_kept, discount * gaps, 0).sum(dim=1), is_kept.sum(dim=1)
