"""Returns over several steps that do not charge an action for the exploring that followed it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from lightning_rl.algorithms.base import Algorithm
from lightning_rl.buffers.reading.folding import INNER
from lightning_rl.core import nested
from lightning_rl.core.nested import Tree
from lightning_rl.core.records import Batch
from lightning_rl.functional.q_learning import refunds_and_ends
from lightning_rl.settings import checks
from lightning_rl.training.needs import Needs

# The largest gap that is refunded, in typical rewards.
_TOLERANCE = 0.5
# A window's outcome, and what takes its place if the window ends at an inner step.
_OF_INNER_STEPS = {
    "reward": "reward",
    "discount": "discount",
    "next_obs": "obs",
    "next_action_mask": "action_mask",
}


class CorrectsReturns(Algorithm):
    """Corrects its n-step returns by its `gaps`.

    Args:
        correct_returns: With `n_step`, leave out what exploring cost after a window's first action.
            Otherwise values are partly those of the policy that explored.
    """

    adjustable = (*Algorithm.adjustable, "correct_returns")

    def __init__(self, *, correct_returns: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        corrects = checks.flag("model.correct_returns", correct_returns)
        self.reads_inner_steps = corrects and self.n_step > 1

    def gaps(self, obs: Tree, action_mask: Tensor | None, action: Tensor) -> Tensor:
        """Return how far each action's value lies below that of the best one [B]."""
        raise NotImplementedError

    def needs(self) -> Needs:
        return replace(super().needs(), inner_steps=self.reads_inner_steps)

    def as_learned(self, batch: Batch) -> Batch:
        batch = super().as_learned(batch)
        extras = dict(batch.extras)
        if (inner := extras.pop(INNER, None)) is None:
            return batch
        whole = {name: getattr(batch, name) for name in _OF_INNER_STEPS}
        with torch.no_grad():
            return replace(batch, extras=extras, **self.for_item(self._corrected, inner, whole))

    def _corrected(self, inner: dict[str, Tree], whole: dict[str, Tree]) -> dict[str, Tree]:
        fields = (inner["obs"], inner["action_mask"], inner["action"])
        gaps = self.gaps(*nested.map_leaves(lambda x: x.flatten(0, 1), fields))
        return corrected(inner, whole, gaps.view(inner["discount"].shape))


def corrected(inner: dict[str, Tree], whole: dict[str, Tree], gaps: Tensor) -> dict[str, Tree]:
    """Return the `whole` windows' outcomes, ended before a poor action, with `gaps` refunded."""
    refund, kept = refunds_and_ends(gaps, inner["discount"], _TOLERANCE)
    rows = torch.arange(len(kept), device=kept.device)

    def at_end(pair: Sequence[Tensor]) -> Tensor:
        return torch.cat([pair[0], pair[1][:, None]], dim=1)[rows, kept]

    ends = {k: nested.join([inner[x], whole[k]], at_end) for k, x in _OF_INNER_STEPS.items()}
    return ends | {"reward": ends["reward"] + refund}
