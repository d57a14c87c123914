"""Running statistics of observations and rewards, kept inside the model so they are never lost."""

import copy
from collections.abc import Callable, Collection, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lightning_rl import nested
from lightning_rl.moved import forwarding
from lightning_rl.transfers import send

_CLIP = 10.0
# Root mean squares that count as badly scaled, and the steps that it takes to tell a small one.
LARGE, _OFF_CENTRE, _TINY, FIRST_LOOK = 30.0, 3.0, 0.003, 256
_PIXEL_VARIANCE_FLOOR = 0.5  # As a share of the mean over the image.


class Normalizer(nn.Module):
    """Standardises some leaves of an observation tree, and passes the others on.

    Args:
        shapes: One entry a leaf: its shape, or None to leave it alone.
        is_image: One flag a leaf.
        staged: Updates wait for `commit`, so that a policy stays the same while it is learned from.
        if_needed: A vector is standardised only if it turns out to be badly scaled.
    """

    def __init__(
        self,
        shapes: Sequence[tuple[int, ...] | None],
        is_image: Sequence[bool] = (),
        *,
        staged: bool = False,
        if_needed: bool = False,
    ) -> None:
        super().__init__()
        for_vectors = MomentsIfNeeded if if_needed else RunningMoments
        self.moments = nn.ModuleList(
            nn.Identity() if shape is None else (PixelMoments if image else for_vectors)(shape)
            for shape, image in zip_longest(shapes, is_image)
        )
        self.staged = copy.deepcopy(self.moments) if staged else None
        # Keys of a Dict that its encoder drops before this stage.
        self.unseen: Collection[str] = ()

    def forward(self, obs: nested.Tree) -> nested.Tree:
        pairs = zip(self.moments, nested.leaves(obs), strict=True)
        return nested.with_leaves(obs, [moments(leaf) for moments, leaf in pairs])

    def update(self, obs: nested.Tree, sum_over_ranks: Callable[[Tensor], Tensor]) -> None:
        """Take in arrays of [M, ...]. Every rank calls this together, and ends with the same."""
        obs = {key: x for key, x in obs.items() if key not in self.unseen} if self.unseen else obs
        for moments, leaf in zip(self.staged or self.moments, nested.leaves(obs), strict=True):
            if isinstance(moments, RunningMoments):
                moments.update(leaf, sum_over_ranks)

    def commit(self) -> None:
        if self.staged is not None:
            for used, staged in zip(self.moments.buffers(), self.staged.buffers(), strict=True):
                used.copy_(staged)


class RunningMoments(nn.Module):
    """The mean and variance of everything seen, merged batch by batch (Chan et al., 1979)."""

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(shape, dtype=torch.float64))

    def forward(self, x: Tensor) -> Tensor:
        return (
            ((x.to(self.mean) - self.mean) * (self.variance + 1e-12).rsqrt())
            .clamp(-_CLIP, _CLIP)
            .float()
        )

    def forward_arrays(self, x: np.ndarray) -> np.ndarray | None:
        """`forward` without torch, which is quicker for a few rows. None on another device."""
        mean, variance = self.mean, self.variance
        if not mean.is_cpu:
            return None
        standard = (x - mean.numpy()) / np.sqrt(variance.numpy() + 1e-12)
        clipped: np.ndarray = np.minimum(np.maximum(standard, -_CLIP), _CLIP)
        return clipped.astype(np.float32)

    def update(self, values: Any, sum_over_ranks: Callable[[Tensor], Tensor]) -> None:
        # The batch's own moments are worked out on the CPU, so that nothing waits for a GPU.
        batch = torch.as_tensor(values).double()
        count = sum_over_ranks(batch.new_tensor(len(batch)))
        if not count:
            return
        mean = sum_over_ranks(batch.sum(dim=0)) / count
        variance = sum_over_ranks((batch - mean).square().sum(dim=0)) / count
        count, mean, variance = (send(x, self.mean.device) for x in (count, mean, variance))
        share, shift = count / (self.count + count), mean - self.mean
        self.variance.lerp_(variance, share).add_(share * (1 - share) * shift.square())
        self.mean.lerp_(mean, share)
        self.count.add_(count)


class MomentsIfNeeded(RunningMoments):
    """Passes values on as they are, until they show that they need standardising.

    Where they do not, it can do harm: on Acrobot, DQN then mostly never finds the goal.
    """

    is_on: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__(shape)
        self.register_buffer("is_on", torch.tensor(False))

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cpu and not torch.compiler.is_compiling():
            return super().forward(x) if self.is_on else x.float()
        return torch.where(self.is_on, super().forward(x), x.float())

    def forward_arrays(self, x: np.ndarray) -> np.ndarray | None:
        if not (is_on := self.is_on).is_cpu:
            return None
        return super().forward_arrays(x) if is_on else x.astype(np.float32, copy=False)

    def update(self, values: Any, sum_over_ranks: Callable[[Tensor], Tensor]) -> None:
        was_early = self.count < FIRST_LOOK
        super().update(values, sum_over_ranks)
        square = self.mean.square()
        size = (square + self.variance).sqrt()
        # Later on, a flag that is rarely set would pass for a tiny number.
        is_first_look = was_early & (self.count >= FIRST_LOOK)
        is_tiny = (size > 0) & (size < _TINY)
        is_off_centre = (size > _OFF_CENTRE) & (square > 100 * self.variance)
        self.is_on |= ((size > LARGE) | (is_first_look & (is_tiny | is_off_centre))).any()


class PixelMoments(RunningMoments):
    """Works in float32, for speed. A pixel that hardly ever changes is not blown up without end."""

    def forward(self, x: Tensor) -> Tensor:
        floor = _PIXEL_VARIANCE_FLOOR * self.variance.mean() + 1e-12
        scale = (self.variance + floor).rsqrt().float()
        return (
            x.to(torch.float32, copy=True).sub_(self.mean.float()).mul_(scale).clamp_(-_CLIP, _CLIP)
        )


__getattr__ = forwarding(__name__)
