"""Running statistics of observations and rewards, kept inside the model so they are never lost."""

import copy
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lightning_rl.core import nested
from lightning_rl.networks.loops import KNEE, ROUNDING, Moments, standardized
from lightning_rl.system import torch_private
from lightning_rl.system.transfers import is_on_host, send

# Sizes that count as badly scaled, and the steps that it takes to tell a small one.
LARGE, _OFF_CENTRE, _TINY, FIRST_LOOK = 30.0, 3.0, 0.02, 256
# The brightest pixels, where 1 is the space's bound, that need no other scale.
_DIM, _BRIGHT = 0.25, 4.0
_PIXEL_VARIANCE_FLOOR = 0.5  # As a share of the mean over the image.


class Normalizer(nn.Module):
    """Standardises some leaves of an observation tree, and passes the others on.

    Args:
        moments: For each leaf, its statistics, or None to leave it alone.
        staged: Updates wait for `commit`, so that a policy stays the same while it is learned from.
    """

    def __init__(self, moments: Sequence[nn.Module | None], *, staged: bool = False) -> None:
        super().__init__()
        self.moments = nn.ModuleList(nn.Identity() if x is None else x for x in moments)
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
            if isinstance(moments, RunningMoments | Brightness):
                moments.update(leaf, sum_over_ranks)

    def commit(self) -> None:
        if self.staged is not None:
            for used, staged in zip(self.moments.buffers(), self.staged.buffers(), strict=True):
                used.copy_(staged)


class RunningMoments(nn.Module):
    """The mean and variance of everything seen, merged batch by batch (Chan et al., 1979).

    An entry that has never varied counts as 0, since nothing was learned about it.

    Args:
        clip: If set, standardised numbers are cut to this size.
    """

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, shape: tuple[int, ...], clip: float | None = None) -> None:
        super().__init__()
        self._clip, self._address = clip, 0
        self._arrays: dict[str, np.ndarray] = {}
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(shape, dtype=torch.float64))

    def forward(self, x: Tensor) -> Tensor:
        # One loop replaces a dozen calls.
        can_loop = is_on_host(x) and not x.requires_grad and x.dtype != torch.bfloat16
        if can_loop and (standard := self.forward_arrays(x.numpy())) is not None:
            return torch.from_numpy(standard).view(x.shape)
        gain = torch.where(self._has_varied(), self.variance.rsqrt(), 0)
        return self._limited(((x.to(self.mean) - self.mean) * gain).float())

    def _has_varied(self) -> Tensor:
        return self.variance > (ROUNDING * self.mean).square()

    def _limited(self, x: Tensor) -> Tensor:
        if self._clip is not None:
            return x.clamp(-self._clip, self._clip)
        return x.clamp(-KNEE, KNEE) * (1 + (x.abs() / KNEE).clamp(min=1).log())

    def forward_arrays(self, x: np.ndarray) -> np.ndarray | None:
        """`forward` without torch, which is quicker for a few rows. None on another device."""
        if (moments := self.for_loops()) is None:
            return None
        rows = x if x.dtype == np.float32 else x.astype(np.float64)
        standard: np.ndarray = standardized(rows.reshape(len(x), len(moments[0])), *moments)
        return standard

    def for_loops(self) -> Moments | None:
        """Return what `standardized` takes, if that does what `forward` does."""
        if (arrays := self._as_arrays()) is None:
            return None
        return arrays["mean"], arrays["variance"], float(self._clip or 0)

    def _as_arrays(self) -> dict[str, np.ndarray] | None:
        """Return flat views of the buffers. They hold until a copy or a move replaces those."""
        buffers = torch_private.live_buffers(self)
        if not buffers["mean"].is_cpu:
            return None
        if (address := buffers["mean"].data_ptr()) != self._address:
            self._address = address
            self._arrays = {name: x.numpy().ravel() for name, x in buffers.items()}
        return self._arrays

    def __getstate__(self) -> dict[str, Any]:
        return dict(super().__getstate__(), _address=0, _arrays={})

    def update(self, values: Any, sum_over_ranks: Callable[[Tensor], Tensor]) -> None:
        def total(x: Any) -> Any:
            return sum_over_ranks(torch.from_numpy(np.array(x, np.float64))).numpy()

        # The batch's own moments are worked out on the CPU, so that nothing waits for a GPU.
        batch = np.asarray(values, np.float64)
        if not (count := total([len(batch)])):
            return
        batch = batch.reshape(len(batch), self.mean.numel())
        mean = total(batch.sum(axis=0)) / count
        variance = total(np.square(batch - mean).sum(axis=0)) / count
        own: Any = self._as_arrays()
        if own is None:
            own = {name: x.view(-1) for name, x in self.named_buffers()}
            sent = (send(torch.from_numpy(x), self.mean.device) for x in (count, mean, variance))
            count, mean, variance = sent
        share, shift = count / (own["count"] + count), mean - own["mean"]
        own["variance"] *= 1 - share
        own["variance"] += share * (variance + (1 - share) * shift * shift)
        own["mean"] += share * shift
        own["count"] += count


class MomentsIfNeeded(RunningMoments):
    """Unless it `is_on`, it passes values on as they are, until they show a need."""

    is_on: Tensor

    def __init__(self, shape: tuple[int, ...], clip: float | None = None, *, is_on: bool) -> None:
        super().__init__(shape, clip)
        self.register_buffer("is_on", torch.tensor(is_on))

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cpu and not torch.compiler.is_compiling():
            return super().forward(x) if self.is_on else self._unscaled(x)
        return torch.where(self.is_on, super().forward(x), self._unscaled(x))

    def _unscaled(self, x: Tensor) -> Tensor:
        """Without a `clip`, an entry that has never varied keeps its one known value."""
        if self._clip is not None:
            return x.float()
        return torch.where(self._has_varied(), x, self.mean).float()

    def forward_arrays(self, x: np.ndarray) -> np.ndarray | None:
        if (standard := super().forward_arrays(x)) is not None or not self.is_on.is_cpu:
            return standard
        rows = torch.tensor(x).reshape(len(x), *self.mean.shape)
        return self._unscaled(rows).numpy().reshape(x.shape)

    def for_loops(self) -> Moments | None:
        moments = super().for_loops()
        return moments if moments and self._arrays["is_on"][0] else None

    def update(self, values: Any, sum_over_ranks: Callable[[Tensor], Tensor]) -> None:
        if self.is_on.is_cpu and self.is_on:
            super().update(values, sum_over_ranks)
            return
        was_early = self.count < FIRST_LOOK
        super().update(values, sum_over_ranks)
        square = self.mean.square()
        size = (square + self.variance).sqrt()
        # Later on, a flag that is rarely set would pass for a tiny number.
        is_first_look = was_early & (self.count >= FIRST_LOOK)
        is_tiny = self._has_varied() & (self.variance < _TINY**2)
        is_off_centre = (size > _OFF_CENTRE) & (square > 100 * self.variance)
        self.is_on |= ((size > LARGE) | (is_first_look & (is_tiny | is_off_centre))).any()


class PixelMoments(RunningMoments):
    """Works in float32, for speed. A pixel that hardly ever changes is not blown up without end."""

    def forward(self, x: Tensor) -> Tensor:
        floor = _PIXEL_VARIANCE_FLOOR * self.variance.mean() + 1e-12
        scale = (self.variance + floor).rsqrt().float()
        return self._limited(x.to(torch.float32, copy=True).sub_(self.mean.float()).mul_(scale))


class Brightness(nn.Module):
    """Scales an image by its brightest pixel so far, if that is far from what its space suggests.

    Args:
        scale: What the encoder multiplies pixels by.
    """

    peak: Tensor

    def __init__(self, scale: float) -> None:
        super().__init__()
        self._scale = scale
        self.register_buffer("peak", torch.zeros(()))

    def forward(self, x: Tensor) -> Tensor:
        peak = self.peak
        is_apt = (peak == 0) | ((peak >= _DIM) & (peak <= _BRIGHT))
        if x.is_cpu and not torch.compiler.is_compiling() and is_apt:
            return x  # Bytes have a quicker way to the layers.
        return x.float() / torch.where(is_apt, 1, peak)

    def update(self, values: Any, sum_over_ranks: Callable[[Tensor], Tensor]) -> None:
        own = max(float(values.max(initial=0)), -float(values.min(initial=0))) * self._scale
        # Ranks can only add, and this norm is near enough to the largest of their peaks.
        peak = sum_over_ranks(torch.tensor(own, dtype=torch.float64) ** 8) ** (1 / 8)
        self.peak.copy_(self.peak.maximum(send(peak.float(), self.peak.device)))
