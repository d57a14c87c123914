"""What the algorithms that learn the best policy's values from replay share."""

from typing import cast

from torch import Tensor

from lightning_rl.algorithms.parts.corrected_returns import CorrectsReturns
from lightning_rl.core.actions import discrete_counts
from lightning_rl.core.nested import Tree
from lightning_rl.core.spaces import Spaces
from lightning_rl.functional.branches import branch_value, joint_value
from lightning_rl.functional.q_learning import best_action, value_of


class QLearner(CorrectsReturns):
    """Acts by its `action_scores`, and corrects its n-step returns by them."""

    # Less than 1 where the algorithm widens the gaps between its values on purpose.
    true_share_of_gap = 1.0

    def build_for(self, spaces: Spaces) -> None:
        super().build_for(spaces)
        self._branch_sizes = discrete_counts(spaces.action)

    def greedy(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        return best_action(cast(Tensor, self.action_scores(obs, action_mask)), action_mask)

    def value(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        q = cast(Tensor, self.action_scores(obs, action_mask))
        return value_of(q, best_action(q, action_mask))

    def target_scores(self, obs: Tree) -> Tensor:
        """Return the `action_scores` that targets are made from."""
        return cast(Tensor, self.action_scores(obs, None))

    def gaps(self, obs: Tree, action_mask: Tensor | None, action: Tensor) -> Tensor:
        """One network picks the best action and the other scores it, or noise would widen a gap."""
        counts = self._branch_sizes
        picker, q = cast(Tensor, self.action_scores(obs, action_mask)), self.target_scores(obs)
        best = branch_value(picker=picker, scorer=q, counts=counts, mask=action_mask)
        taken = joint_value(q, action.reshape(len(q), -1), counts)
        return self.true_share_of_gap * (best - taken)
