"""Bootstrapped DQN with randomized priors."""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Discrete
from torch import Tensor

from lightning_rl.algorithms.remembering import RememberingInReplay
from lightning_rl.algorithms.value_learning import ValueLearner
from lightning_rl.core.actions import discrete_counts
from lightning_rl.core.nested import Tree
from lightning_rl.core.records import Actions, Batch
from lightning_rl.core.spaces import Spaces
from lightning_rl.functional.exploration import any_best, epsilon_greedy, kept_per_episode
from lightning_rl.functional.q_learning import td_loss, td_target, value_of
from lightning_rl.networks.ensemble import Ensemble
from lightning_rl.networks.target import Target, predict
from lightning_rl.schedules import ScheduleLike
from lightning_rl.settings import checks
from lightning_rl.training.update.losses import Loss, LossSpec


class BootstrappedDQN(RememberingInReplay, ValueLearner):
    """One member of an ensemble acts for a whole episode (Osband et al., 2018).

    Evaluation is greedy on the members' mean.

    Paper: <https://arxiv.org/abs/1806.03335>

    Args:
        members: The size of the ensemble.
        prior_scale: The weight of each member's frozen random prior.
        mask_chance: The chance that a transition is given to a member.
        epsilon: The chance of a random action: a number or a schedule.

    Examples:
        >>> model = rl.BootstrappedDQN(members=10, prior_scale=3)
    """

    action_spaces = (Discrete,)
    rank_attributes: ClassVar = {"acting": "acting"}
    keeps_good_units = True
    adjustable = (*ValueLearner.adjustable, "mask_chance")

    online: Ensemble

    def __init__(
        self,
        *,
        members: int = 20,
        prior_scale: float = 3.0,
        mask_chance: float = 0.5,
        epsilon: ScheduleLike = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(epsilon=epsilon, **kwargs)
        self.members = checks.count("model.members", members)
        self.prior_scale = checks.number("model.prior_scale", prior_scale, low=0)
        self.mask_chance = checks.number(
            "model.mask_chance", mask_chance, low=0, high=1, above=True
        )
        self.acting = np.zeros(0, int)  # Each environment's member.

    def build(self, spaces: Spaces) -> None:
        (self.actions,) = discrete_counts(spaces.action)
        shape = (self.members, self.make_encoder, self.hidden_sizes, self.actions)
        # A memory for each member would be unrolled one after another.
        make = partial(Ensemble, layer_norm=self.normalize_layers, one_encoder=bool(self.memory))
        self.online, prior = (make(*shape, dueling=self.dueling) for _ in "ab")
        self.prior, self.target = Target(prior), Target(self.online)

    def member_values(self, obs: Tree) -> Tensor:
        """Return [N, members, actions]."""
        return self.online.forward(obs) + self._scaled_prior(obs)

    def mean_and_uncertainty(self, obs: Tree) -> tuple[Tensor, Tensor]:
        """Return the members' mean [N, actions], and their deviation."""
        q = self.member_values(obs)
        return q.mean(dim=1), q.std(dim=1, correction=0)

    def action_scores(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        return self.member_values(obs).mean(dim=1)

    def target_scores(self, obs: Tree) -> Tensor:
        return (super().target_scores(obs) + self._scaled_prior(obs)).mean(dim=1)

    def act(
        self, obs: Tree, action_mask: np.ndarray | None, episode_start: Sequence[bool]
    ) -> Actions:
        def best() -> np.ndarray:
            q = self.member_values(self.tensors(obs)).numpy(force=True)
            return any_best(rng, q[np.arange(envs), self.acting], action_mask)

        rng, envs = self.rng, len(episode_start)
        self.acting = kept_per_episode(
            self.acting, episode_start, lambda count: rng.integers(self.members, size=count)
        )
        epsilon, shape = self.epsilon.at(self.clock), (envs, self.actions)
        actions = epsilon_greedy(rng, epsilon, best, shape=shape, mask=action_mask)
        return Actions(actions, self.logged_extras(envs))

    def logged_extras(self, rows: int) -> dict[str, np.ndarray]:
        return {"members": self.rng.random((rows, self.members)) < self.mask_chance}

    def prepare(self, batch: Batch, sampler: str) -> dict[str, Tensor]:
        return {
            "prior": self._scaled_prior(batch.obs),
            "next_prior": self._scaled_prior(batch.next_obs),
        }

    def losses(self) -> dict[str, LossSpec]:
        return {"q": LossSpec(self.q_loss, self.online.parameters(), self.optimizer_spec)}

    def q_loss(self, batch: Batch) -> Loss:
        def for_members(field: Tensor) -> Tensor:
            return field[:, None].expand(-1, self.members)

        next_prior, mask = batch.extras["next_prior"], batch.next_action_mask
        q = value_of(self.online(batch.obs) + batch.extras["prior"], for_members(batch.action))
        scorer = self.target(batch.next_obs) + next_prior
        target = td_target(
            reward=for_members(batch.reward),
            discount=for_members(batch.discount),
            picker=predict(self.online, batch.next_obs) + next_prior if self.double_q else scorer,
            scorer=scorer,
            mask=None if mask is None else mask[:, None],
        )
        weight = batch.weight[:, None] * batch.extras["members"]
        loss, error = td_loss(q, target, weight=weight, kind=self.loss)
        return Loss(loss, errors=error.abs().mean(dim=1), metrics={"q": q})

    def _scaled_prior(self, obs: Tree) -> Tensor:
        prior: Tensor = self.prior(obs)
        return self.prior_scale * prior
