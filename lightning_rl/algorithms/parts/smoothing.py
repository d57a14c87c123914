"""Critics that cannot tell one noisy outcome from the next by its action."""

from typing import Any, cast

import torch
from torch import Tensor

from lightning_rl.algorithms.actor_critic import ActorCritic
from lightning_rl.core import nested
from lightning_rl.core.nested import Tree
from lightning_rl.core.records import Batch
from lightning_rl.settings import checks

# Noise may move the values by this share of their errors, which adds its square to the loss.
_SHARE_OF_ERROR = 0.2
# So many rows of a minibatch show both well enough.
_PROBED_ROWS = 64
_NOISE = "smoothing_noise"


class Smoothing(ActorCritic):
    """No two continuous actions are the same, so a critic can learn each one's luck by heart.

    Its actor then steers to the luckiest. Noise on the replayed actions makes it average them.

    Args:
        critic_smoothing: The largest deviation of that noise, where an action's bounds are ±1.
            It is less where the critics' errors are small beside what an action changes.
    """

    adjustable = (*ActorCritic.adjustable, "critic_smoothing")

    def __init__(self, *, critic_smoothing: float = 0.4, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.critic_smoothing = checks.number("model.critic_smoothing", critic_smoothing, low=0)

    def prepare(self, batch: Batch, sampler: str) -> dict[str, Tensor]:
        extras = super().prepare(batch, sampler)
        if self.critic_smoothing and self.actions:
            shape = (len(batch.action), self.actions)
            extras[_NOISE] = self.critic_smoothing * self._noise(shape)
        return extras

    def target_value(self, obs: Tree, action: Tensor) -> Tensor:
        """Return the target critics' mean value of rewards alone [B]."""
        raise NotImplementedError

    @torch.no_grad()
    def smoothed_actions(self, batch: Batch, target: Tensor) -> Tensor:
        """Return the actions at which to fit the critics, whose values aim at `target` [B]."""
        if (widest := batch.extras.get(_NOISE)) is None:
            return cast(Tensor, batch.action)
        fields = batch.obs, batch.action, widest, target, batch.weight
        obs, action, noise, target, weight = nested.map_leaves(lambda x: x[:_PROBED_ROWS], fields)
        both = nested.join([(obs, action), (obs, _moved(action, noise))], torch.cat)
        here, there = self.target_value(*both).chunk(2)
        error, change = (weight * torch.stack([target - here, there - here]).square()).sum(dim=1)
        share = _SHARE_OF_ERROR * (error / (change + 1e-20)).sqrt()
        return _moved(batch.action, share.clamp(max=1) * widest)


def _moved(action: Tensor, noise: Tensor) -> Tensor:
    """Move the continuous parts, which come last, to no further out than ±1 or they were."""
    padded = torch.nn.functional.pad(noise, (action.shape[1] - noise.shape[1], 0))
    return (action + padded).clamp(action.clamp(max=-1), action.clamp(min=1))
