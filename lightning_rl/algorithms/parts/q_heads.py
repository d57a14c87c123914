"""What DQN's network gives for an action, and the loss that goes with that.

A head's outputs are [B, A] or [B, A, Z]. Its `loss` takes the outputs [B] or [B, Z] of the actions
that were taken, and the target network's for the actions that follow.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from lightning_rl.core.records import Batch
from lightning_rl.functional.distributional import (
    categorical_loss,
    categorical_target,
    quantile_loss,
)
from lightning_rl.functional.q_learning import require_shape, td_loss
from lightning_rl.networks.q_network import QNetwork
from lightning_rl.training.update.losses import Loss


@dataclass
class MeanHead:
    """The expected return. `kind` is one of `TD_LOSSES`."""

    kind: str

    def outputs(self, network: Any, *inputs: Any) -> Tensor:
        q: Tensor = network(*inputs)
        return q

    def as_target(self, outputs: Tensor) -> Tensor:
        """Return outputs in the form that targets are made from, and that can be averaged."""
        return outputs

    def mean(self, targets: Tensor) -> Tensor:
        """Return the expected returns of what `as_target` gave."""
        return targets

    def loss(self, taken: Tensor, later: Tensor, batch: Batch) -> Loss:
        require_shape(later.shape, reward=batch.reward, discount=batch.discount)
        target = batch.reward + batch.discount * later.float()
        return Loss(*td_loss(taken, target, weight=batch.weight, kind=self.kind), {"q": taken})


@dataclass
class QuantileHead:
    """Quantiles of the return: QR-DQN (Dabney et al., 2018)."""

    def outputs(self, network: QNetwork, *inputs: Any) -> Tensor:
        return network.by_atom(*inputs)

    def from_atoms(self, atoms: Tensor) -> Tensor:
        return atoms

    def as_target(self, outputs: Tensor) -> Tensor:
        return outputs

    def mean(self, targets: Tensor) -> Tensor:
        return targets.mean(dim=-1)

    def loss(self, taken: Tensor, later: Tensor, batch: Batch) -> Loss:
        target = batch.reward[:, None] + batch.discount[:, None] * later
        loss, q = (batch.weight * quantile_loss(taken, target)).mean(), self.mean(taken)
        return Loss(loss, self.mean(target) - q, {"q": q})


@dataclass
class CategoricalHead:
    """The chances of fixed returns, those of `online.support`: C51 (Bellemare et al., 2017)."""

    online: QNetwork

    def outputs(self, network: QNetwork, *inputs: Any) -> Tensor:
        return network.log_probabilities(*inputs)

    def from_atoms(self, atoms: Tensor) -> Tensor:
        return atoms.log_softmax(dim=2)

    def as_target(self, outputs: Tensor) -> Tensor:
        return outputs.exp()

    def mean(self, targets: Tensor) -> Tensor:
        return self.online.mean_of(targets)

    def loss(self, taken: Tensor, later: Tensor, batch: Batch) -> Loss:
        assert self.online.support is not None
        target = categorical_target(
            reward=batch.reward,
            discount=batch.discount,
            next_probabilities=later,
            support=self.online.support,
        )
        loss, divergence = categorical_loss(taken, target, weight=batch.weight)
        return Loss(loss, divergence, {"q": self.mean(taken.exp())})


@dataclass
class WithMean:
    """A distribution, and after it the expected return, which is learned on its own.

    Atoms cut off what lies past their range, and quantiles miss what is rarer than their spacing.
    """

    distribution: QuantileHead | CategoricalHead
    expectation: MeanHead

    def outputs(self, network: QNetwork, *inputs: Any) -> Tensor:
        raw = network.by_atom(*inputs)
        return torch.cat([self.distribution.from_atoms(raw[..., :-1]), raw[..., -1:]], dim=-1)

    def as_target(self, outputs: Tensor) -> Tensor:
        return torch.cat([self.distribution.as_target(outputs[..., :-1]), outputs[..., -1:]], -1)

    def mean(self, targets: Tensor) -> Tensor:
        return targets[..., -1]

    def loss(self, taken: Tensor, later: Tensor, batch: Batch) -> Loss:
        loss = self.expectation.loss(taken[:, -1], later[:, -1], batch)
        further = self.distribution.loss(taken[:, :-1], later[:, :-1], batch)
        return loss._replace(value=loss.value + further.value)


Head = MeanHead | QuantileHead | CategoricalHead | WithMean
