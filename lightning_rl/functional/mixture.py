"""A policy that has several ways to act in one state, as logs often do."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_rl.core.actions import continuous_count, discrete_counts
from lightning_rl.functional.branches import best_by_branch, by_branch
from lightning_rl.functional.distributions import IMPOSSIBLE, LOG_ROOT_TWO_PI, gumbel_like
from lightning_rl.system.transfers import fetch

# Where the bounds are ±1. Without a floor, a part could shrink onto one action without end.
_LEAST_STD = 0.02
# Parts are compared at this blur, so that the narrowest does not win for that alone.
_BLUR = 0.1


class Mixture(nn.Module):
    """P parts, in each of which an action's K discrete and A continuous entries are independent.

    Outputs are [B, P * (1 + C + A)]: each part's weight, its C logits and its A means. Actions are
    [B, K + A].
    """

    first_outputs: Tensor

    def __init__(self, space: gym.Space[Any], parts: int, log_std: float) -> None:
        super().__init__()
        self._counts, self._parts = discrete_counts(space), parts
        continuous = continuous_count(space)
        self._sizes = [1, sum(self._counts), continuous]
        self.size = parts * sum(self._sizes)
        self.log_std = nn.Parameter(torch.full((parts, continuous), log_std))
        # Parts that started alike would stay alike.
        places = torch.linspace(-0.8, 0.8, parts)[torch.rand(parts, continuous).argsort(dim=0)]
        first = torch.cat(
            [torch.zeros(parts, 1), 2 * torch.randn(parts, self._sizes[1]), places], 1
        )
        self.register_buffer("first_outputs", first)

    def forward(self, outputs: Tensor, mask: Tensor | None, action: Tensor) -> tuple[Tensor, None]:
        """Return the log-density [B] of `action`."""
        parts = self._split(outputs, mask)
        return self._log_density(*parts, self._std(), action[:, None])[:, 0], None

    def mode(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        """Return the likeliest of the parts' own likeliest actions."""
        log_weights, log_p, means = self._split(outputs, mask)
        candidates = self._joined(log_p, means)
        std = (self._std().square() + _BLUR**2).sqrt()
        return _picked(candidates, self._log_density(log_weights, log_p, means, std, candidates))

    def draw(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        log_weights, log_p, means = self._split(outputs, mask)
        log_p = None if log_p is None else log_p + gumbel_like(log_p)
        drawn = self._joined(log_p, means + self._std() * torch.randn_like(means))
        return _picked(drawn, log_weights + gumbel_like(log_weights))

    def chances(self, outputs: Tensor, mask: Tensor | None) -> Tensor | None:
        log_weights, log_p, _ = self._split(outputs, mask)
        if log_p is None:
            return None
        chances = (log_weights[..., None, None] + log_p).exp().sum(dim=1)
        return torch.cat([chances[:, k, :count] for k, count in enumerate(self._counts)], dim=1)

    def on_host(self, outputs: Tensor) -> np.ndarray:
        """Return `outputs` for `sample`, with the deviations kept from the same copy."""
        self._copied_std, parts = fetch([self._std().detach(), self._by_part(outputs)])
        return parts

    def sample(self, rng: np.random.Generator, outputs: np.ndarray, mask: Any) -> np.ndarray:
        part = (outputs[..., 0] + rng.gumbel(size=outputs.shape[:2])).argmax(1)
        logits, means = np.hsplit(outputs[np.arange(len(part)), part, 1:], [self._sizes[1]])
        discrete = best_by_branch(logits + rng.gumbel(size=logits.shape), self._counts, mask)
        if not means.shape[1]:
            return discrete
        continuous = means + self._copied_std[part] * rng.standard_normal(means.shape)
        return np.hstack([discrete, continuous], dtype=np.float32)

    def _std(self) -> Tensor:
        return self.log_std.exp() + _LEAST_STD

    def _by_part(self, outputs: Tensor) -> Tensor:
        return outputs.reshape(-1, *self.first_outputs.shape) + self.first_outputs

    def _split(self, outputs: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor | None, Tensor]:
        """Return log-weights [B, P], any log-chances [B, P, K, widest], and means [B, P, A]."""
        weights, logits, means = self._by_part(outputs).split(self._sizes, dim=2)
        log_p = None
        if self._counts:
            logits = logits if mask is None else logits.masked_fill(~mask[:, None], IMPOSSIBLE)
            log_p = by_branch(logits.flatten(0, 1), self._counts, None, IMPOSSIBLE).log_softmax(2)
            log_p = log_p.reshape(-1, self._parts, *log_p.shape[1:])
        return weights[..., 0].log_softmax(dim=1), log_p, means

    def _joined(self, scores: Tensor | None, continuous: Tensor) -> Tensor:
        """Return an action [B, P, K + A] for each part."""
        if scores is None:
            return continuous
        discrete = scores.argmax(dim=3)
        return torch.cat([discrete.float(), continuous], dim=2) if self._sizes[2] else discrete

    def _log_density(
        self, log_weights: Tensor, log_p: Tensor | None, means: Tensor, std: Tensor, actions: Tensor
    ) -> Tensor:
        """Return that [B, M] of M `actions` [B, M, K + A] in each state."""
        joint, branches = log_weights[:, None], len(self._counts)
        if log_p is not None:
            taken = F.one_hot(actions[..., :branches].long(), max(self._counts))
            joint = joint + (taken[:, :, None] * log_p[:, None]).sum(dim=(3, 4))
        if self._sizes[2]:
            distance = (actions[:, :, None, branches:] - means[:, None]) / std
            joint = joint - (distance.square() / 2 + std.log() + LOG_ROOT_TWO_PI).sum(dim=3)
        return joint.logsumexp(dim=2)


def _picked(actions: Tensor, scores: Tensor) -> Tensor:
    """Return the one of `actions` [B, P, size] with the highest of `scores` [B, P]."""
    index = scores.argmax(dim=1)[:, None, None].expand(-1, 1, actions.shape[2])
    return actions.gather(1, index).squeeze(1)
