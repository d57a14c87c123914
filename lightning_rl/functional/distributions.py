"""How a policy network's outputs [B, size] become a distribution over actions."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_rl.core.actions import action_shape, continuous_count, discrete_counts
from lightning_rl.functional.branches import best_by_branch, by_branch
from lightning_rl.system.transfers import fetch

# Not minus infinity, whose product with a chance of 0 is NaN.
IMPOSSIBLE = -1e9
_LOG_STD_RANGE = (-20.0, 2.0)
LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


def squashed_sample(outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Return actions [B, A] in [-1, 1], which are the tanh of normals, and their log-density [B].

    Args:
        outputs: [B, 2A] the normals' means, and then their log-deviations.
        noise: [B, A] standard normal numbers.
    """
    mean, log_std = outputs.split_with_sizes([noise.shape[1]] * 2, dim=1)
    log_std = log_std.clamp(*_LOG_STD_RANGE)
    unbounded = mean + log_std.exp() * noise
    # This is log(1 - tanh**2), in a form that stays finite where the tanh rounds to 1.
    log_slope = 2 * (math.log(2) - unbounded - F.softplus(-2 * unbounded))
    log_density = -0.5 * noise.square() - log_std - LOG_ROOT_TWO_PI - log_slope
    return unbounded.tanh(), log_density.sum(dim=1)


def squashed_action(outputs: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The actions of `squashed_sample`, for arrays."""
    mean, log_std = outputs[:, : noise.shape[1]], outputs[:, noise.shape[1] :]
    action: np.ndarray = np.tanh(mean + np.exp(log_std.clip(*_LOG_STD_RANGE)) * noise)
    return action


def gumbel_like(x: Tensor) -> Tensor:
    """Return the noise under which the largest of some logits is a draw from their softmax."""
    return -(-torch.rand_like(x).clamp(1e-10, 1 - 1e-7).log()).log()


class Categoricals(nn.Module):
    """One categorical for each branch. Actions are [B] for a Discrete space, and else [B, K]."""

    def __init__(self, space: gym.Space[Any]) -> None:
        super().__init__()
        self._counts = discrete_counts(space)
        self._shape = (-1, len(self._counts)) if action_shape(space) else (-1,)
        self.size = sum(self._counts)

    def on_host(self, outputs: Tensor) -> np.ndarray:
        return outputs.numpy(force=True)

    def sample(self, rng: np.random.Generator, outputs: np.ndarray, mask: Any) -> np.ndarray:
        noisy = outputs + rng.gumbel(size=outputs.shape)
        return best_by_branch(noisy, self._counts, mask).reshape(self._shape)

    def mode(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        return by_branch(outputs, self._counts, mask, IMPOSSIBLE).argmax(2).reshape(self._shape)

    def draw(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        return self.mode(outputs + gumbel_like(outputs), mask)

    def chances(self, outputs: Tensor, mask: Tensor | None) -> Tensor | None:
        chances = by_branch(outputs, self._counts, mask, IMPOSSIBLE).softmax(2)
        return torch.cat([chances[:, k, :count] for k, count in enumerate(self._counts)], dim=1)

    def forward(
        self, outputs: Tensor, mask: Tensor | None, action: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the log-probability [B] of `action`, and the entropy [B]."""
        log_p = by_branch(outputs, self._counts, mask, IMPOSSIBLE).log_softmax(2)
        taken = log_p.gather(2, action.reshape(-1, len(self._counts), 1))
        return taken.sum((1, 2)), -(log_p.exp() * log_p).sum((1, 2))


class Gaussians(nn.Module):
    """Independent normals, whose learned deviations do not depend on the state.

    A sample may pass a Box's bounds. It is learned from as drawn, and clipped for the environment.
    """

    def __init__(self, space: gym.Space[Any], log_std: float) -> None:
        super().__init__()
        self.size = continuous_count(space)
        self.log_std = nn.Parameter(torch.full((self.size,), log_std))

    def on_host(self, outputs: Tensor) -> np.ndarray:
        """Return `outputs` for `sample`. From a GPU the deviations come along, in one copy."""
        self._copied_log_std, means = fetch([self.log_std, outputs])
        return means

    def sample(self, rng: np.random.Generator, outputs: np.ndarray, mask: Any) -> np.ndarray:
        is_here = self.log_std.is_cpu
        deviation = np.exp(self.log_std.numpy(force=True) if is_here else self._copied_log_std)
        action: np.ndarray = outputs + deviation * rng.standard_normal(outputs.shape, np.float32)
        return action

    def mode(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        return outputs

    def draw(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        return outputs + self.log_std.exp() * torch.randn_like(outputs)

    def chances(self, outputs: Tensor, mask: Tensor | None) -> Tensor | None:
        return None

    def forward(
        self, outputs: Tensor, mask: Tensor | None, action: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the log-density [B] of `action`, and the entropy [B]."""
        distance = (action - outputs) * (-self.log_std).exp()
        log_density = -0.5 * distance.square() - self.log_std - LOG_ROOT_TWO_PI
        entropy = (self.log_std + 0.5 + LOG_ROOT_TWO_PI).sum()
        return log_density.sum(1), entropy.expand(len(outputs))


class Mixed(nn.Module):
    """Discrete and continuous parts, drawn apart. Outputs are [B, C + A], actions [B, K + A]."""

    def __init__(self, space: gym.Space[Any], log_std: float) -> None:
        super().__init__()
        self.discrete = Categoricals(space)
        self.amounts = Gaussians(space, log_std)  # The continuous part. Checkpoints hold this name.
        self._branches, self._logits = len(discrete_counts(space)), self.discrete.size
        self.size = self.discrete.size + self.amounts.size

    def on_host(self, outputs: Tensor) -> np.ndarray:
        return self.amounts.on_host(outputs)

    def sample(self, rng: np.random.Generator, outputs: np.ndarray, mask: Any) -> np.ndarray:
        logits, means = np.hsplit(outputs, [self._logits])
        parts = self.discrete.sample(rng, logits, mask), self.amounts.sample(rng, means, None)
        return np.hstack(parts, dtype=np.float32)

    def mode(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        discrete = self.discrete.mode(outputs[:, : self._logits], mask)
        return torch.cat([discrete.float(), outputs[:, self._logits :]], dim=1)

    def draw(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        discrete = self.discrete.draw(outputs[:, : self._logits], mask)
        return torch.cat([discrete.float(), self.amounts.draw(outputs[:, self._logits :], None)], 1)

    def chances(self, outputs: Tensor, mask: Tensor | None) -> Tensor | None:
        return self.discrete.chances(outputs[:, : self._logits], mask)

    def forward(
        self, outputs: Tensor, mask: Tensor | None, action: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the joint log-density [B] of `action`, and the entropy [B]."""
        logits, branches = self._logits, self._branches
        discrete = self.discrete.forward(outputs[:, :logits], mask, action[:, :branches].long())
        continuous = self.amounts.forward(outputs[:, logits:], None, action[:, branches:])
        return discrete[0] + continuous[0], discrete[1] + continuous[1]


def distribution_for(space: gym.Space[Any], log_std: float) -> Categoricals | Gaussians | Mixed:
    if not continuous_count(space):
        return Categoricals(space)
    return Mixed(space, log_std) if discrete_counts(space) else Gaussians(space, log_std)


def joint_log_chances(logits: Tensor, counts: list[int], mask: Tensor | None) -> Tensor:
    """Turn the branches' `logits` [B, C] into each combination's log-chance [B, prod(counts)]."""
    log_p = by_branch(logits, counts, mask, IMPOSSIBLE).log_softmax(2)
    joint = log_p[:, 0, : counts[0]]
    for k, count in enumerate(counts[1:], 1):
        joint = (joint[:, :, None] + log_p[:, k, None, :count]).flatten(1)
    return joint


def joint_index(discrete: Tensor, counts: list[int]) -> Tensor:
    """Return the place [B] of `discrete` [B, K] among those combinations."""
    index = discrete[:, 0]
    for k, count in enumerate(counts[1:], 1):
        index = index * count + discrete[:, k]
    return index.long()
