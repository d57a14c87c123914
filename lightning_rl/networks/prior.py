"""A network with a frozen random prior (Osband et al., 2018), and its target copy."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_rl.core.nested import Tree
from lightning_rl.networks.encoders import Encoder
from lightning_rl.networks.q_network import QNetwork
from lightning_rl.networks.target import Target


class WithPrior(nn.Module):
    """Maps observations to [B, *shape]: a trained network plus `scale` times its prior.

    With `positive`, each of the two passes through a softplus.
    """

    def __init__(
        self,
        make_encoder: Callable[[], Encoder],
        hidden_sizes: Sequence[int],
        shape: Sequence[int],
        scale: float,
        *,
        positive: bool = False,
    ) -> None:
        super().__init__()
        self.online, prior = (
            QNetwork(make_encoder(), hidden_sizes, math.prod(shape), dueling=False) for _ in "ab"
        )
        self.prior, self.target = Target(prior), Target(self.online)
        self._shape, self._scale, self._positive = (-1, *shape), scale, positive

    def forward(self, obs: Tree, scaled_prior: Tensor | None = None) -> Tensor:
        prior = self.scaled_prior(obs) if scaled_prior is None else scaled_prior
        return self._shaped(self.online.forward(obs)) + prior

    def scaled_prior(self, obs: Tree) -> Tensor:
        return self._scale * self._shaped(self.prior(obs))

    def as_target(self, obs: Tree, scaled_prior: Tensor | None = None) -> Tensor:
        prior = self.scaled_prior(obs) if scaled_prior is None else scaled_prior
        return self._shaped(self.target(obs)) + prior

    def for_arrays(self, obs: Tree, to_tensors: Callable[[Tree], Tree]) -> np.ndarray:
        """`forward` from arrays to an array, without torch where that is quicker."""
        own = self.online.preferences(obs)
        prior = None if own is None else cast(QNetwork, self.prior.network).preferences(obs)
        if own is None or prior is None:
            return self.forward(to_tensors(obs)).numpy(force=True)
        if self._positive:
            own, prior = np.logaddexp(own, 0), np.logaddexp(prior, 0)
        return np.reshape(own + self._scale * prior, self._shape)

    def sync_target(self) -> None:
        self.target.follow(self.online)

    def redraw_prior(self, seed: int) -> None:
        """Give the prior new initial weights, drawn on the CPU so that any device gets the same."""
        fresh = copy.deepcopy(self.prior.network).cpu()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            for layer in fresh.modules():
                getattr(layer, "reset_parameters", lambda: None)()
        self.prior.load_state_dict(fresh.state_dict(prefix="network."))

    def _shaped(self, outputs: Tensor) -> Tensor:
        return (F.softplus(outputs) if self._positive else outputs).reshape(self._shape)
