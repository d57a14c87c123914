"""What the algorithms that learn the best policy's values from replay share."""

from dataclasses import replace
from typing import Any, cast

import torch
from torch import Tensor

from lightning_rl.algorithms.base import Algorithm
from lightning_rl.buffers.reading.folding import INNER
from lightning_rl.core import nested
from lightning_rl.core.actions import discrete_counts
from lightning_rl.core.nested import Tree
from lightning_rl.core.records import Batch
from lightning_rl.functional.branches import branch_value, joint_value
from lightning_rl.functional.q_learning import refunds_and_ends
from lightning_rl.settings import checks
from lightning_rl.training.needs import Needs

# The largest gap that is refunded, in typical rewards.
_TOLERANCE = 0.5


class QLearner(Algorithm):
    """Corrects its n-step returns by its `action_scores`.

    Args:
        correct_returns: With `n_step`, leave out what exploring cost after a window's first action.
            Otherwise values are partly those of the policy that explored.
    """

    adjustable = (*Algorithm.adjustable, "correct_returns")
    # Less than 1 where the algorithm widens the gaps between its values on purpose.
    true_share_of_gap = 1.0

    def __init__(self, *, correct_returns: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        corrects = checks.flag("model.correct_returns", correct_returns)
        self.reads_inner_steps = corrects and self.n_step > 1

    def needs(self) -> Needs:
        return replace(super().needs(), inner_steps=self.reads_inner_steps)

    def as_learned(self, batch: Batch) -> Batch:
        batch = super().as_learned(batch)
        if INNER in batch.extras:
            return corrected(batch, self.inner_gaps(batch))
        return batch

    def target_scores(self, obs: Tree) -> Tensor:
        """Return the `action_scores` that targets are made from."""
        return cast(Tensor, self.action_scores(obs, None))

    @torch.no_grad()
    def inner_gaps(self, batch: Batch) -> Tensor:
        """Return the gaps [B, n - 1] of the actions that follow each transition's own.

        One network picks the best action and the other scores it, or noise would widen each gap.
        """
        assert self.spaces is not None
        inner, counts = batch.extras[INNER], discrete_counts(self.spaces.action)
        fields = (inner["obs"], inner["action_mask"], inner["action"])
        obs, mask, action = nested.map_leaves(lambda x: x.flatten(0, 1), fields)
        picker, q = cast(Tensor, self.action_scores(obs, mask)), self.target_scores(obs)
        best = branch_value(picker=picker, scorer=q, counts=counts, mask=mask)
        taken = joint_value(q, action.reshape(len(q), -1), counts)
        return self.true_share_of_gap * (best - taken).view(inner["discount"].shape)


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
