"""A unit and an origin for each objective, so that trade-offs do not depend on theirs."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_rl.core.records import Steps
from lightning_rl.networks.scaling.reward_scales import Peers, RewardScale, read_totals
from lightning_rl.system.transfers import send

# An episode counts as over once later rewards have less weight than this.
_LEAST_DISCOUNT = 0.01
# An objective that the extremes agree on still varies between poorer episodes.
_LEAST_SHARE_OF_RANGE = 0.2


class ObjectiveScale(RewardScale):
    """Goes by the discounted returns so far: for each objective, the episode that was best in it.

    Those extremes span the front. Values are learned from their middle, in units of their `spans`.
    The `totals` [K + 2, K] are those returns, each objective's worst, and how many there have been.
    """

    spans: np.ndarray

    def __init__(self, gamma: float, objectives: int) -> None:
        torch.nn.Module.__init__(self)
        self._gamma, self.size = gamma, 1.0
        self.register_buffer("totals", torch.zeros(objectives + 2, objectives, dtype=torch.float64))
        self.take(self.totals.clone())
        self.register_load_state_dict_post_hook(read_totals)

    def apply_to(self, reward: Tensor, discount: Tensor) -> Tensor:
        baseline, spans = send(torch.tensor(np.array([self.baseline, self.spans])), reward.device)
        centered: Tensor = (reward - (1 - discount[..., None]) * baseline) / spans
        return centered.float()

    def observe(self, steps: Steps, num_envs: int, peers: Peers) -> None:
        if np.ndim(self.returns) == 0:
            self.returns = self._nothing_yet(num_envs)
        rows = slice(None) if steps.valid is None else steps.valid
        ended, streams = steps.terminated | steps.truncated, steps.streams(num_envs)
        self._follow(self.returns, steps.reward[rows], ended[rows], streams[rows], peers)

    def count(self, reward: np.ndarray, terminated: np.ndarray, peers: Peers) -> None:
        self._follow(self._nothing_yet(1), reward, terminated, np.zeros(len(reward), int), peers)

    def take(self, totals: Tensor) -> None:
        self._on_host = totals
        extremes, worst = totals[:-2].numpy(), totals[-2].numpy()
        best, least = extremes.max(axis=0), extremes.min(axis=0)
        spans = np.maximum(best - least, _LEAST_SHARE_OF_RANGE * (best - worst))
        self.spans = np.where(spans > 0, spans, np.where(best != 0, np.abs(best), 1))
        self.baseline = (best + least) / 2

    def _nothing_yet(self, streams: int) -> np.ndarray:
        """Return each stream's sums, and then the weight of its next reward."""
        return np.tile([0.0] * len(self.spans) + [1.0], (streams, 1))

    def _follow(self, sums: np.ndarray, reward: Any, ended: Any, stream: Any, peers: Peers) -> None:
        finished = []
        for earned, has_ended, own in zip(reward, ended, stream, strict=True):
            sums[own, :-1] += sums[own, -1] * earned
            sums[own, -1] *= self._gamma
            if has_ended or sums[own, -1] < _LEAST_DISCOUNT:
                finished.append(sums[own, :-1].copy())
                sums[own] = self._nothing_yet(1)
        if finished := [x for of_rank in peers.gather(finished) for x in of_rank]:
            self._take_in(np.array(finished))

    def _take_in(self, returns: np.ndarray) -> None:
        totals = self._on_host.numpy()
        known = np.vstack([totals[:-1], returns]) if totals[-1, 0] else returns
        merit = (known / self.spans).sum(axis=1)  # Of equals, the one that is best in the others.
        extremes = known[[np.lexsort((merit, column))[-1] for column in known.T]]
        self.take(torch.tensor(np.vstack([extremes, known.min(axis=0), totals[-1] + len(returns)])))
        self.totals.copy_(send(self._on_host, self.totals.device))
