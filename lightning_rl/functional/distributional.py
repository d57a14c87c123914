"""Returns as distributions: over a support of Z evenly spaced atoms (Bellemare et al., 2017), or as
N evenly spaced quantiles (Dabney et al., 2018).
"""

import torch
from torch import Tensor


def distribution_of(distributions: Tensor, action: Tensor) -> Tensor:
    """Return the row [B, Z] in `distributions` [B, A, Z] of `action` [B]."""
    index = action[:, None, None].expand(-1, 1, distributions.shape[-1])
    return distributions.gather(1, index).squeeze(1)


def categorical_target(
    *, reward: Tensor, discount: Tensor, next_probabilities: Tensor, support: Tensor
) -> Tensor:
    """Return the detached distribution [B, Z] of reward + discount * the next return.

    Each shifted atom shares its mass between its two neighbours, by nearness. One that lands on
    an atom, or beyond the ends, gives that atom all of it.

    Args:
        reward, discount: [B].
        next_probabilities: [B, Z] of the action picked in the next state.
        support: [Z] the atoms, rising.
    """
    shifted = (reward[:, None] + discount[:, None] * support).clamp(support[0], support[-1])
    position = (shifted - support[0]) / (support[-1] - support[0]) * (len(support) - 1)
    if position.is_cpu:
        below = position.floor().clamp(max=len(support) - 2)
        upper, atom = next_probabilities * (position - below), below.long()
        lower = torch.zeros_like(upper).scatter_add(1, atom, next_probabilities - upper)
        return lower.scatter_add(1, atom + 1, upper).detach()
    atoms = torch.arange(len(support), device=support.device)
    nearness = (1 - (position[:, :, None] - atoms).abs()).clamp(min=0)
    # Not a scatter, whose order of adding varies on a GPU, nor a product, which autocast rounds.
    return (next_probabilities[:, :, None] * nearness).sum(dim=1).detach()


def categorical_loss(
    log_probabilities: Tensor, target: Tensor, *, weight: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the mean weighted KL divergence [] from `target` [B, Z], and each row's own [B]."""
    divergence = (torch.xlogy(target, target) - target * log_probabilities).sum(dim=1)
    return (weight * divergence).mean(), divergence.detach()


def quantile_loss(quantiles: Tensor, samples: Tensor) -> Tensor:
    """Return the Huber loss [..., B] of `quantiles` [..., B, N] against `samples` [B, M].

    It is summed over the quantiles, at (i + 1/2) / N, and averaged over the samples.
    """
    count = quantiles.shape[-1]
    levels = (torch.arange(count, device=quantiles.device) + 0.5) / count
    with torch.no_grad():
        errors = samples[:, None, :] - quantiles[..., None]
        capped = errors.clamp(-1, 1)
        slopes = capped * torch.where(errors < 0, 1 - levels[:, None], levels[:, None])
        loss, slope = (slopes * (errors - capped / 2)).mean(dim=-1), slopes.mean(dim=-1)
    # The gradient is given outright, which spares a second pass over all N * M pairs.
    return (loss - slope * (quantiles - quantiles.detach())).sum(dim=-1)
