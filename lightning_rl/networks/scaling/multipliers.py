"""The prices that keep a policy within its limits. They are kept inside the model."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from lightning_rl.networks.scaling.reward_scales import CenteredScale, Peers

# The extra field [B, K] that holds each step's costs.
COSTS = "costs"
# A cost that hovered around its limit would end above it in every other run.
_MARGIN = 0.05
# The gains act on a cost's excess as a share of its limit, and give log(1 + multiplier).
_PROPORTIONAL, _INTEGRAL = 0.25, 0.05
# An estimate has no delay, and a run makes few of them.
_INTEGRAL_OF_ESTIMATES = 0.25
_HIGHEST, _HIGHEST_BY_ESTIMATES = 6.0, 3.0
# A cost's usual size follows it this many times more slowly than its recent mean does.
_SLOWER = 5


class Multipliers(nn.Module):
    """A Lagrange multiplier for each of K limits, set by a PI controller (Stooke et al., 2020).

    Costs are learned in units of their own deviation, as rewards are, and the controller sees
    ratios alone. So one set of gains serves every task.

    Args:
        limits: By name, the most that an episode's sum may be on average.
        of_returns: As for `CenteredScale`.
    """

    # [K] what a learned unit of cost is worth in learned units of reward.
    values: Tensor
    # [3, K] the recent mean of an episode's cost, its usual size, and the integral term.
    controller: Tensor
    # The episodes so far, and their recent mean length.
    episodes: Tensor

    def __init__(self, limits: Mapping[str, float], gamma: float, *, of_returns: bool) -> None:
        super().__init__()
        self._names, self._limits = list(limits), np.array(list(limits.values()))
        self._scales = [CenteredScale(gamma, of_returns=of_returns) for _ in limits]
        self.scales = nn.ModuleList(self._scales)
        self.register_buffer("values", torch.zeros(len(limits)))
        self.register_buffer("controller", torch.zeros((3, len(limits)), dtype=torch.float64))
        self.register_buffer("episodes", torch.zeros(2, dtype=torch.float64))

    def penalized(self, gain: Tensor, costs: Tensor) -> Tensor:
        """Return `gain` [...] less the priced `costs` [..., K], at about the size of either."""
        return (gain - (costs * self.values).sum(dim=-1)) / (1 + self.values.sum())

    def as_learned(self, costs: Tensor, discount: Tensor) -> Tensor:
        """Return the costs [B, K] that the critics learn from."""
        columns = zip(self._scales, costs.unbind(dim=1), strict=True)
        return torch.stack([scale.apply_to(cost, discount) for scale, cost in columns], dim=1)

    def count(self, costs: np.ndarray, terminated: np.ndarray, peers: Peers) -> None:
        """Take in the costs [M, K] of steps."""
        for scale, cost in zip(self._scales, costs.T, strict=True):
            scale.count(cost, terminated, peers)

    def follow_episodes(
        self, costs: np.ndarray, lengths: np.ndarray, *, response_steps: float, fewest: int
    ) -> None:
        """Take in the costs [n, K] of episodes that have just ended.

        Time is counted in the policy's responses: `response_steps`, or `fewest` episodes if those
        take longer.
        """
        recent, usual, integral = self.controller.numpy(force=True)
        (seen, length), count, cost = self.episodes.tolist(), len(costs), costs.mean(axis=0)
        elapsed = min(count / max(response_steps / (length or lengths.mean()), fewest), 1)
        share, slow_share = (max(x, count / (seen + count)) for x in (elapsed, elapsed / _SLOWER))
        new_usual = usual + slow_share * (np.abs(costs).mean(axis=0) - usual)
        # A size that these episodes had a part in would shrink the largest excesses.
        size = self._sizes(np.where(self._limits == 0, new_usual, usual))
        recent = recent + share * (cost - recent)
        step = (_INTEGRAL * elapsed * (cost - self._aims) / size).clip(-1, 1)
        integral = (integral + step).clip(0, _HIGHEST)
        push = _PROPORTIONAL * ((recent - self._aims) / size).clip(-1, 2)
        self._take(recent, new_usual, integral, (integral + push).clip(0))
        length += slow_share * (lengths.mean() - length)
        self.episodes.copy_(torch.tensor([seen + count, length], dtype=torch.float64))

    def follow_estimate(self, costs: np.ndarray, errors: np.ndarray) -> None:
        """Take in the policy's estimated costs [K] of an episode, and their standard errors."""
        excess = (costs + errors - self._aims) / self._sizes(np.abs(costs) + errors)
        integral = self.controller.numpy(force=True)[2] + _INTEGRAL_OF_ESTIMATES * excess
        integral = integral.clip(0, _HIGHEST_BY_ESTIMATES)
        self._take(costs, np.abs(costs), integral, integral)

    def metrics(self, reward_unit: float) -> dict[str, float]:
        """Return each recent cost, and its multiplier as the reward that a unit of it is worth."""
        rows = self._names, self._scales, self.values.tolist(), self.recent_costs
        metrics = {}
        for name, scale, value, cost in zip(*rows, strict=True):
            metrics[f"cost_{name}"] = cost
            metrics[f"multiplier_{name}"] = value * reward_unit / scale.size
        return metrics

    @property
    def recent_costs(self) -> list[float]:
        return self.controller[0].tolist()

    @property
    def _aims(self) -> np.ndarray:
        return np.asarray(self._limits - _MARGIN * np.abs(self._limits))

    def _sizes(self, usual: np.ndarray) -> np.ndarray:
        sizes = np.maximum(np.abs(self._limits), usual)
        return np.where(sizes > 0, sizes, 1)

    def _take(
        self, recent: np.ndarray, usual: np.ndarray, integral: np.ndarray, output: np.ndarray
    ) -> None:
        self.controller.copy_(torch.from_numpy(np.array([recent, usual, integral])))
        self.values.copy_(torch.from_numpy(np.expm1(output)))
