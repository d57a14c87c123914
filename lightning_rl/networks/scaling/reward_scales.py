"""What rewards are divided by under `normalize_rewards`. It is kept inside the model."""

from dataclasses import replace
from typing import Any, ClassVar, Protocol

import numba
import numpy as np
import torch
from torch import Tensor, nn

from lightning_rl.core.records import Steps
from lightning_rl.networks.scaling.normalizer import FIRST_LOOK, LARGE, RunningMoments
from lightning_rl.system.transfers import send

_SMALL = 0.2
_ROUNDING = 1e-13
_LONGEST_HORIZON = 1000


class Peers(Protocol):
    """The processes of a run, which all make the same calls."""

    def sum(self, tensor: Tensor) -> Tensor: ...
    def gather(self, value: Any) -> list[Any]: ...


class RewardScale(nn.Module):
    """For replay: the root mean square of all rewards so far that are not 0.

    So rewards of ±1 stay as they are, however rare, and it drifts less than any measure of returns,
    which grow as the policy learns. With `if_needed` it is 1, until they are far from that size.
    """

    # The sum of squares, the rewards that are not 0, all rewards, and 1 once it is on.
    totals: Tensor
    # What a learned value of 0 stands for: a number, or one for each objective.
    baseline: Any = 0.0
    # For a scale that goes by them, each stream's running sum [N]. It differs between ranks.
    returns: Any = 0.0
    # Whether it observes only whole rollouts that are learned from.
    by_rollout: ClassVar[bool] = False

    def __init__(self, *, if_needed: bool = False) -> None:
        super().__init__()
        self.register_buffer("totals", torch.tensor([0, 0, 0, not if_needed], dtype=torch.float64))
        self.take(self.totals.clone())
        self.register_load_state_dict_post_hook(read_totals)

    def apply_to(self, reward: Tensor, discount: Tensor) -> Tensor:
        """Return the rewards that the networks learn from."""
        return reward / self.size

    def discount_by(self, gamma: float) -> None:
        """Follow a schedule of the discount."""

    def observe(self, steps: Steps, num_envs: int, peers: Peers) -> None:
        rows = slice(None) if steps.valid is None else steps.valid
        self.count(steps.reward[rows], steps.terminated[rows], peers)

    def count(self, reward: np.ndarray, terminated: np.ndarray, peers: Peers) -> None:
        """Take in the rewards [M] or [M, objectives] of steps whose streams are not known."""
        squares = np.square(reward, dtype=np.float64).sum()
        self._add(np.array([squares, np.count_nonzero(reward), reward.size, 0]), peers)

    def _add(self, new: np.ndarray, peers: Peers) -> None:
        self.take(self._on_host + peers.sum(torch.from_numpy(new)))
        self.totals.copy_(send(self._on_host, self.totals.device))

    def take(self, totals: Tensor) -> None:
        squares, paying, seen, is_on = totals.tolist()
        size = (squares / paying) ** 0.5 if squares else 1.0
        if not is_on and (size > LARGE or (size < _SMALL and seen >= FIRST_LOOK)):
            totals[3] = is_on = 1
        self._on_host, self.size = totals, size if is_on else 1.0


class CenteredScale(RewardScale):
    """Values are learned as distances from a `baseline`, so neither units nor an offset matter.

    The baseline is the best value that is the same for all states: b = E[r + discount * b]. The
    networks learn from r + discount * b - b, which ranks all policies as r does, also where
    episodes end (Ng et al., 1999). The `size` is the deviation of that.

    Args:
        objectives: Each has a baseline of its own. They share the size, so they stay comparable.
        of_returns: The size is that of a return's sum of such rewards, and not of one.
        optimistic: A negative mean reward is left in, up to one deviation. Untried actions then
            start out looking best, which is how epsilon-greedy finds a goal that only ends a cost.
            So it is for any learner while all steps have paid the same, with nothing else to go by.
    """

    def __init__(
        self,
        gamma: float,
        objectives: int = 1,
        *,
        of_returns: bool = False,
        optimistic: bool = False,
    ) -> None:
        nn.Module.__init__(self)
        self._gamma, self._of_returns, self._optimistic = gamma, of_returns, optimistic
        # For each objective, the sums of 1, the termination t, r, r * r and r * t.
        self.register_buffer("totals", torch.zeros((5, objectives), dtype=torch.float64))
        self.take(self.totals.clone())
        self.register_load_state_dict_post_hook(read_totals)

    def apply_to(self, reward: Tensor, discount: Tensor) -> Tensor:
        if np.ndim(baseline := self.baseline):
            baseline, discount = (
                send(torch.tensor(baseline).float(), reward.device),
                discount[..., None],
            )
        elif reward.ndim > discount.ndim:
            discount = discount[..., None]
        centered: Tensor = reward - (1 - discount) * baseline
        return (centered / self.size).float()

    def discount_by(self, gamma: float) -> None:
        self._gamma = gamma
        self.take(self._on_host)

    def count(self, reward: np.ndarray, terminated: np.ndarray, peers: Peers) -> None:
        reward = reward.reshape(-1, self.totals.shape[1]).astype(np.float64)
        sums = np.empty(self.totals.shape)
        sums[0], sums[1] = len(reward), np.count_nonzero(terminated)
        sums[2], sums[3], sums[4] = reward.sum(0), np.square(reward).sum(0), terminated @ reward
        self._add(sums, peers)

    def take(self, totals: Tensor) -> None:
        self._on_host, gamma, sums = totals, self._gamma, totals.numpy()
        _, ends, mean, square, at_ends = sums / max(sums[0, 0], 1)
        stop = 1 - gamma * (1 - ends[0])
        baseline = mean / stop if stop else 0 * mean
        lost = gamma * baseline  # By a termination.
        variance = square - mean**2 - 2 * lost * (at_ends - mean * ends)
        variance = (variance + lost**2 * ends * (1 - ends)).mean()
        if is_flat := variance <= _ROUNDING * square.mean():  # Every step has been the same.
            variance = square.mean() or 1.0
        horizon = 1 / max(1 - gamma**2 * (1 - ends[0]), 1 / _LONGEST_HORIZON)
        self.size = float(variance * (horizon if self._of_returns else 1)) ** 0.5
        if (self._optimistic or is_flat) and stop:
            baseline = np.clip(0, baseline, baseline + variance**0.5 / stop)
        self.baseline = baseline if len(baseline) > 1 else baseline.item()


class BoundingScale(RewardScale):
    """The deviation of the discounted sums of rewards so far, or more to keep them within `bound`.

    Its `totals` are their squares, their sum, their count and the largest in size.
    """

    def __init__(self, gamma: float, bound: float) -> None:
        self._gamma, self._bound = gamma, bound
        super().__init__(if_needed=True)

    def observe(self, steps: Steps, num_envs: int, peers: Peers) -> None:
        steps = replace(steps, reward=steps.reward.astype(float))
        sums, self.returns = _sums_of(steps, num_envs, self._gamma, self.returns)
        self._add_sums(sums, peers)

    def count(self, reward: np.ndarray, terminated: np.ndarray, peers: Peers) -> None:
        """They count as one long episode."""
        never = np.zeros(reward.size, bool)
        steps = Steps(None, None, reward.ravel().astype(float), None, never, never)
        self._add_sums(_sums_of(steps, 1, self._gamma, 0.0)[0], peers)

    def _add_sums(self, sums: np.ndarray, peers: Peers) -> None:
        own = [np.square(sums).sum(), sums.sum(), sums.size, np.abs(sums).max(initial=0)]
        rows = np.array([self._on_host.numpy(), *peers.gather(own)])
        self.take(torch.from_numpy(np.append(rows[:, :3].sum(axis=0), rows[:, 3].max())))
        self.totals.copy_(send(self._on_host, self.totals.device))

    def take(self, totals: Tensor) -> None:
        squares, total, count, largest = totals.tolist()
        variance = max(squares / count - (total / count) ** 2, 0) if count else 0
        self._on_host, self.size = totals, max(variance**0.5, largest / self._bound) or 1.0


class ReturnScale(RewardScale):
    """For rollouts: the root mean square of the discounted sums of rewards so far.

    Their deviation, the usual choice, would be 0 where every episode pays the same.
    """

    by_rollout = True

    def __init__(self, gamma: float) -> None:
        nn.Module.__init__(self)
        self._gamma, self.moments, self.size = gamma, RunningMoments(()), 1.0
        self.register_load_state_dict_post_hook(ReturnScale._read_moments)

    def discount_by(self, gamma: float) -> None:
        self._gamma = gamma

    def observe(self, steps: Steps, num_envs: int, peers: Peers) -> None:
        sums, self.returns = _sums_of(steps, num_envs, self._gamma, self.returns)
        self.moments.update(sums, peers.sum)
        self._read_moments()

    def count(self, reward: np.ndarray, terminated: np.ndarray, peers: Peers) -> None:
        """A rollout buffer starts empty."""

    def _read_moments(self, *_: Any) -> None:
        square = self.moments.variance + self.moments.mean.square()
        self.size = square.sqrt().float().item() or 1.0


def _sums_of(steps: Steps, num_envs: int, gamma: float, before: Any) -> tuple[np.ndarray, Any]:
    """Return the true steps' discounted sums of rewards so far, and each stream's to go on with."""
    reward, ended = steps.reward, steps.terminated | steps.truncated
    carried = np.full(num_envs, before, reward.dtype)
    sums = _running_sums(reward, ended, steps.streams(num_envs), reward.dtype.type(gamma), carried)
    return sums if steps.valid is None else sums[steps.valid], carried


@numba.njit(cache=True)
def _running_sums(
    reward: np.ndarray, ended: np.ndarray, stream: np.ndarray, gamma: float, carried: np.ndarray
) -> np.ndarray:
    sums = np.empty_like(reward)
    for m in range(len(reward)):
        sums[m] = gamma * carried[stream[m]] + reward[m]
        carried[stream[m]] = 0 if ended[m] else sums[m]
    return sums


def read_totals(scale: RewardScale, _: Any) -> None:
    scale.take(scale.totals.to("cpu", copy=True))
