"""The trade-offs between several objectives that a policy has been seen to reach."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_rl.core.errors import UsageError

# The weight of the shortfalls' sum beside the largest, which only breaks ties.
_TIE_BREAK = 1e-4


@dataclass(frozen=True)
class Front:
    """Mean returns, not discounted, of which none dominates another.

    Attributes:
        returns: [P, K].
        aims: [P] the policy's aim that reaches each.
        reference: [K] the point above which its hypervolume counts.
        updates: how many the weights had had when it was measured.
    """

    returns: np.ndarray
    aims: np.ndarray
    reference: np.ndarray
    updates: int

    def aim_at(self, target: Any) -> int:
        """Return the aim whose largest shortfall from `target` [K] is least."""
        try:
            wanted = np.asarray(target, float).reshape(self.returns.shape[1])
        except (TypeError, ValueError):
            wanted = np.array(np.nan)
        if not np.isfinite(wanted).all():
            raise UsageError(
                f"The target {target!r} is not allowed. Give a finite return for each of the "
                f"{self.returns.shape[1]} objectives, such as {self.returns[0].round(2).tolist()}."
            )
        return int(self.aims_at(torch.tensor(wanted)[None]))

    def aims_at(self, targets: Tensor) -> Tensor:
        """`aim_at` for a tensor [N, K], which is not checked."""
        ranges = np.ptp(self.returns, axis=0)
        arrays = self.returns, np.where(ranges > 0, ranges, 1), self.aims
        returns, spans, aims = map(targets.new_tensor, arrays)
        shortfalls = (targets[:, None] - returns) / spans
        return aims.long()[(shortfalls.amax(2) + _TIE_BREAK * shortfalls.sum(2)).argmin(1)]

    def to_plain(self) -> dict[str, Any]:
        return {name: np.asarray(x).tolist() for name, x in vars(self).items()}

    @classmethod
    def from_plain(cls, plain: dict[str, Any] | None) -> "Front | None":
        if plain is None:
            return None
        returns, aims, reference = (np.array(plain[x]) for x in ("returns", "aims", "reference"))
        return cls(returns, aims, reference, plain["updates"])
