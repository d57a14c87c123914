"""Returns over several steps that do not charge an action for the exploring that followed it."""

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
        if (inner := batch.extras.get(INNER)) is None:
            return batch
        fields = (inner["obs"], inner["action_mask"], inner["action"])
        with torch.no_grad():
            gaps = self.gaps(*nested.map_leaves(lambda x: x.flatten(0, 1), fields))
        return corrected(batch, gaps.view(inner["discount"].shape))


def corrected(batch: Batch, gaps: Tensor) -> Batch:
    """Return transitions whose windows end before a poor action, with the other `gaps` refunded."""
    extras = dict(batch.extras)
    inner = extras.pop(INNER)
    refund, kept = refunds_and_ends(gaps, inner["discount"], _TOLERANCE)
    rows = torch.arange(len(kept), device=kept.device)

    def at_end(sooner: Tree, whole: Tree) -> Tree:
        return nested.join(
            [sooner, whole], lambda x: torch.cat([x[0], x[1][:, None]], dim=1)[rows, kept]
        )

    return replace(
        batch,
        reward=at_end(inner["reward"], batch.reward) + refund,
        discount=at_end(inner["discount"], batch.discount),
        next_obs=at_end(inner["obs"], batch.next_obs),
        next_action_mask=at_end(inner["action_mask"], batch.next_action_mask),
        extras=extras,
    )
