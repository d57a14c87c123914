"""Returns as N evenly spaced quantiles (Dabney et al., 2018)."""

import torch
from torch import Tensor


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
