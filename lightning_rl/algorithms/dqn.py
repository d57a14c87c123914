"""Deep Q-learning."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch
from gymnasium.spaces import Discrete
from torch import Tensor

from lightning_rl.actions import choice_counts
from lightning_rl.algorithms.value_learning import ValueLearner
from lightning_rl.buffers.batch import Batch
from lightning_rl.functional.categorical import (
    categorical_loss,
    categorical_target,
    distribution_of,
)
from lightning_rl.functional.exploration import best_legal, epsilon_greedy
from lightning_rl.functional.q_learning import best_action, td_loss, td_target, value_of
from lightning_rl.nested import Tree
from lightning_rl.networks.noisy import draw_noise
from lightning_rl.networks.q_network import QNetwork
from lightning_rl.networks.reward_scales import RewardScale
from lightning_rl.networks.target import Target, predict
from lightning_rl.settings import checks
from lightning_rl.spaces import Spaces
from lightning_rl.training.agent import Actions
from lightning_rl.training.update.losses import Loss, LossSpec

_WIDE_RANGE = (-100.0, 100.0)


class DQN(ValueLearner):
    """DQN (Mnih et al., 2015) with prioritized replay (Schaul et al., 2016, Algorithm 1).

    With `double`, `dueling`, `noisy`, `distributional` and `n_step`, it is Rainbow (Hessel et al.,
    2018).

    Papers: [prioritized replay](https://arxiv.org/abs/1511.05952) and
    [Rainbow](https://arxiv.org/abs/1710.02298).

    Args:
        separate_streams: With `dueling`, the value has hidden layers of its own.
        noisy: Explore by learned noise on the weights after the encoder. `epsilon` still applies.
        noisy_sigma: The noise's scale at the start.
        distributional: Learn each action's distribution of returns (C51). `loss` is then unused.
        atoms: Points of that distribution.
        value_range: Its lowest and highest point. Returns beyond them are cut. With
            `normalize_rewards: true` they count typical rewards. None is ±100 of those.

    Examples:
        >>> rainbow = rl.DQN(dueling=True, noisy=True, distributional=True, n_step=3, epsilon=0)
    """

    action_spaces = (Discrete,)

    online: QNetwork

    def __init__(
        self,
        *,
        separate_streams: bool = False,
        noisy: bool = False,
        noisy_sigma: float = 0.5,
        distributional: bool = False,
        atoms: int = 51,
        value_range: Sequence[float] | None = (-10.0, 10.0),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.separate_streams = checks.flag("model.separate_streams", separate_streams)
        self.noisy = checks.flag("model.noisy", noisy)
        self.noisy_sigma = checks.number("model.noisy_sigma", noisy_sigma, low=0)
        self.distributional = checks.flag("model.distributional", distributional)
        self.atoms = checks.count("model.atoms", atoms, low=2)
        self.has_setting_in_reward_units = distributional and value_range is not None
        self.value_range = checks.interval(
            "model.value_range", _WIDE_RANGE if value_range is None else value_range
        )

    def make_reward_scale(self) -> None:
        if self.distributional:  # Its range suits only rewards of about 1.
            self.reward_scale = RewardScale()
        else:
            super().make_reward_scale()

    def build(self, spaces: Spaces) -> None:
        (self.actions,) = choice_counts(spaces.action)
        self.online = QNetwork(
            self.make_encoder(),
            self.hidden_sizes,
            self.actions,
            dueling=self.dueling,
            separate_streams=self.separate_streams,
            noisy_sigma=self.noisy_sigma if self.noisy else None,
            support=torch.linspace(*self.value_range, self.atoms) if self.distributional else None,
        )
        self.target = Target(self.online)

    def greedy(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        return best_action(self.online(obs), action_mask)

    def value(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        q = self.online(obs)
        return value_of(q, best_action(q, action_mask))

    def action_scores(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        q: Tensor = self.online(obs)
        return q

    def greedy_actions(self, obs: Tree, action_mask: np.ndarray | None) -> np.ndarray:
        online = self.online
        scores = online.preferences(obs) if isinstance(online, QNetwork) else None
        if scores is None:
            return super().greedy_actions(obs, action_mask)
        return best_legal(scores, action_mask)

    def act(
        self, obs: Tree, action_mask: np.ndarray | None, episode_start: Sequence[bool]
    ) -> Actions:
        def best() -> np.ndarray:
            if not self.noisy:
                return self.greedy_actions(obs, action_mask)
            q = self.online(self.tensors(obs), self._noise(len(episode_start)))
            return best_legal(q.numpy(force=True), action_mask)

        actions = epsilon_greedy(
            self.rng,
            self.epsilon.at(self.clock),
            best,
            shape=(len(episode_start), self.actions),
            mask=action_mask,
        )
        return Actions(actions)

    def prepare(self, batch: Batch, sampler: str) -> dict[str, Tensor]:
        if self.noisy:  # Each update draws its own for each of its three passes.
            updates = self.updates_in(batch)
            return {name: self._noise(updates) for name in ("noise", "next_noise", "target_noise")}
        return super().prepare(batch, sampler)

    def losses(self) -> dict[str, LossSpec]:
        loss = self.distribution_loss if self.distributional else self.q_loss
        return {"q": LossSpec(loss, self.online.parameters(), self.optimizer_spec)}

    def q_loss(self, batch: Batch) -> Loss:
        q = value_of(self.online(batch.obs, *_noise_in(batch, "noise")), batch.action)
        next_target = self._next_target(batch)
        target = td_target(
            reward=batch.reward,
            discount=batch.discount,
            picker=self._next_online(batch) if self.double_q else next_target,
            scorer=next_target,
            mask=batch.next_action_mask,
        )
        loss, td_error = td_loss(q, target, weight=batch.weight, kind=self.loss)
        return Loss(loss, errors=td_error, metrics={"q": q})

    def distribution_loss(self, batch: Batch) -> Loss:
        online = self.online
        log_p = online.log_probabilities(batch.obs, *_noise_in(batch, "noise"))
        log_p = distribution_of(log_p, batch.action)
        next_target = self._next_target(batch)
        picker = self._next_online(batch) if self.double_q else online.mean_of(next_target)
        next_action = best_action(picker, batch.next_action_mask)
        assert online.support is not None
        target = categorical_target(
            reward=batch.reward,
            discount=batch.discount,
            next_probabilities=distribution_of(next_target, next_action),
            support=online.support,
        )
        loss, divergence = categorical_loss(log_p, target, weight=batch.weight)
        return Loss(loss, errors=divergence, metrics={"q": online.mean_of(log_p.exp())})

    def _noise(self, rows: int) -> Tensor:
        noise: Tensor = self.tensors(draw_noise(self.rng, rows, self.online.noise_size))
        return noise

    def _next_online(self, batch: Batch) -> Any:
        return predict(self.online, batch.next_obs, *_noise_in(batch, "next_noise"))

    def _run_target(self, batch: Batch) -> Any:
        """Return the target network's values [B, A], or its distributions [B, A, Z]."""
        inputs = (batch.next_obs, *_noise_in(batch, "target_noise"))
        if not self.distributional:
            return self.target(*inputs)
        return cast(QNetwork, self.target.network).log_probabilities(*inputs).exp()


def _noise_in(batch: Batch, name: str) -> tuple[Tensor, ...]:
    """Return the noise as an argument, or none: a subclass's network may take only observations."""
    return (batch.extras[name],) if name in batch.extras else ()
