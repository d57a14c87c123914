"""Deep Q-learning."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, cast

import numpy as np
import torch
from gymnasium.spaces import Dict, Discrete
from torch import Tensor

from lightning_rl.algorithms.parts.q_heads import (
    CategoricalHead,
    Head,
    MeanHead,
    QuantileHead,
    WithMean,
)
from lightning_rl.algorithms.remembering import RememberingInReplay
from lightning_rl.algorithms.value_learning import ValueLearner
from lightning_rl.buffers.reading.hindsight import DESIRED
from lightning_rl.core.actions import discrete_counts
from lightning_rl.core.errors import UsageError
from lightning_rl.core.nested import Tree
from lightning_rl.core.records import Actions, Batch
from lightning_rl.core.spaces import Spaces
from lightning_rl.functional.distributional import distribution_of
from lightning_rl.functional.exploration import (
    HeldEpsilonGreedy,
    best_legal,
    epsilon_greedy,
    longest_hold_of,
    random_action,
)
from lightning_rl.functional.q_learning import best_action, soft_policy, value_of
from lightning_rl.networks.noisy import draw_noise
from lightning_rl.networks.q_network import QNetwork
from lightning_rl.networks.scaling.reward_scales import RewardScale
from lightning_rl.networks.target import Target, predict
from lightning_rl.settings import checks
from lightning_rl.training.update.losses import Loss, LossSpec

_WIDE_RANGE = (-100.0, 100.0)


class DQN(RememberingInReplay, ValueLearner):
    """DQN (Mnih et al., 2015) with prioritized replay (Schaul et al., 2016, Algorithm 1).

    By default it is double and dueling, with returns over three steps. With `noisy` and
    `distributional` too, it is Rainbow (Hessel et al., 2018).

    Papers: [prioritized replay](https://arxiv.org/abs/1511.05952),
    [Rainbow](https://arxiv.org/abs/1710.02298), [quantiles](https://arxiv.org/abs/1710.10044) and
    [Munchausen](https://arxiv.org/abs/2007.14430).

    Args:
        longest_hold: A random action is held for up to `epsilon` times this many steps, which
            reaches places that dithering does not. "auto" is 64, or 1 where observations name a
            goal: those are learned from the variety of what was reached, which holding narrows.
        separate_streams: With `dueling`, the value has hidden layers of its own.
        noisy: Explore by learned noise on the weights after the encoder. `epsilon` still applies.
        noisy_sigma: The noise's scale at the start. The papers' 0.5 inflates the values of
            normalised layers once the noise is off.
        distributional: Learn each action's distribution of returns (C51).
        atoms: Points of that distribution.
        value_range: Its lowest and highest point. With `normalize_rewards: true` they count
            typical rewards. None is ±100 of those.
        quantiles: If set, learn this many quantiles of each action's return (QR-DQN), which needs
            no range.
        act_on_mean: With either, also learn the expected return by `loss`, and act on that. If
            false, act on the distribution's mean as the papers do, which misses returns that are
            past the range or rarer than the quantiles' spacing.
        munchausen: Add this share of the log-chance of the action taken to its reward, under a
            softmax of the values; 0.9 is usual. That widens the gap between the best action's value
            and the others'. `double` is then unused.
        munchausen_temperature: That softmax's temperature, in the units of a reward.

    Examples:
        >>> rainbow = rl.DQN(noisy=True, distributional=True, epsilon=0)
    """

    action_spaces = (Discrete,)
    rank_attributes: ClassVar = {"held": "explorer.held"}

    online: QNetwork

    def __init__(
        self,
        *,
        longest_hold: int | str = checks.AUTO,
        separate_streams: bool = False,
        noisy: bool = False,
        noisy_sigma: float = 0.1,
        distributional: bool = False,
        atoms: int = 51,
        value_range: Sequence[float] | None = None,
        quantiles: int | None = None,
        act_on_mean: bool = True,
        munchausen: float = 0.0,
        munchausen_temperature: float = 0.03,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.longest_hold = checks.count_or_auto("model.longest_hold", longest_hold)
        self.separate_streams = checks.flag("model.separate_streams", separate_streams)
        self.noisy = checks.flag("model.noisy", noisy)
        self.noisy_sigma = checks.number("model.noisy_sigma", noisy_sigma, low=0)
        self.distributional = checks.flag("model.distributional", distributional)
        self.atoms = checks.count("model.atoms", atoms, low=2)
        self.has_setting_in_reward_units = distributional and value_range is not None
        self.value_range = checks.interval(
            "model.value_range", _WIDE_RANGE if value_range is None else value_range
        )
        self.quantiles = checks.optional_count("model.quantiles", quantiles)
        if distributional and quantiles:
            raise UsageError("model.quantiles replaces C51, so set model.distributional to false.")
        has_atoms = distributional or quantiles is not None
        self.has_own_mean = checks.flag("model.act_on_mean", act_on_mean) and has_atoms
        self.munchausen = checks.number("model.munchausen", munchausen, low=0, high=1)
        self.true_share_of_gap = 1 - self.munchausen
        self.munchausen_temperature = checks.number(
            "model.munchausen_temperature", munchausen_temperature, low=0, above=True
        )

    def make_reward_scale(self, spaces: Spaces) -> RewardScale:
        if self.distributional and not self.centers_rewards:
            return RewardScale()  # Its range suits only rewards of about 1.
        return super().make_reward_scale(spaces)

    def build_for(self, spaces: Spaces) -> None:
        if self.spaces is None:
            has_goal = isinstance(spaces.observation, Dict) and DESIRED in spaces.observation.spaces
            hold = longest_hold_of(self.longest_hold, suits=not has_goal)
            self.explorer = HeldEpsilonGreedy(hold) if hold > 1 else None
        super().build_for(spaces)

    def build(self, spaces: Spaces) -> None:
        (self.actions,) = discrete_counts(spaces.action)
        self.online = QNetwork(
            self.make_encoder(),
            self.hidden_sizes,
            self.actions,
            dueling=self.dueling,
            separate_streams=self.separate_streams,
            noisy_sigma=self.noisy_sigma if self.noisy else None,
            support=torch.linspace(*self.value_range, self.atoms) if self.distributional else None,
            quantiles=self.quantiles,
            own_mean=self.has_own_mean,
            layer_norm=self.normalize_layers,
        )
        self.target = Target(self.online)

    @property
    def q_head(self) -> Head:
        if not (self.distributional or self.quantiles):
            return MeanHead(self.loss)
        head = CategoricalHead(self.online) if self.distributional else QuantileHead()
        return WithMean(head, MeanHead(self.loss)) if self.has_own_mean else head

    def action_scores(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        q: Tensor = self.online(obs)
        return q

    def greedy_actions(self, obs: Tree, action_mask: np.ndarray | None) -> np.ndarray:
        if (scores := self.online.preferences(obs)) is None:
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

        given = self.rng, self.epsilon.at(self.clock), best
        shape = (len(episode_start), self.actions)
        if self.explorer is None:
            return Actions(epsilon_greedy(*given, shape=shape, mask=action_mask))
        return Actions(
            self.explorer(*given, shape=shape, mask=action_mask, episode_start=episode_start)
        )

    def acting_alone(self) -> Callable[[np.ndarray, bool], int] | None:
        acts_as_dqn = type(self).act is DQN.act and type(self).greedy_actions is DQN.greedy_actions
        if not acts_as_dqn or self.sequences is not None or not (best := self.online.chooser()):
            return None
        rng, epsilon, clock = self.rng, self.epsilon.at, self.clock
        explorer, actions = self.explorer, self.actions

        def act(obs: np.ndarray, episode_start: bool) -> int:
            if explorer is None:
                action = random_action(rng, epsilon(clock), actions)
            else:
                action = explorer.random_action(rng, epsilon(clock), actions, episode_start)
            return best(obs) if action is None else action

        return act

    def prepare(self, batch: Batch, sampler: str) -> dict[str, Tensor]:
        if self.noisy:  # Each update draws its own for each of its three passes.
            updates = self.updates_in(batch)
            return {name: self._noise(updates) for name in ("noise", "next_noise", "target_noise")}
        return super().prepare(batch, sampler)

    def losses(self) -> dict[str, LossSpec]:
        loss: Callable[[Batch], Loss] = self.q_loss
        return {"q": LossSpec(loss, self.online.parameters(), self.optimizer_spec)}

    def q_loss(self, batch: Batch) -> Loss:
        head = self.q_head
        outputs = head.outputs(self.online, batch.obs, batch.extras.get("noise"))
        later = self._next_target(batch)
        if self.munchausen:
            q = head.mean(head.as_target(outputs.detach()))
            batch, later = self._soft_backup(batch, q, later)
        else:
            picker = self._next_online(batch) if self.double_q else head.mean(later)
            later = _of_action(later, best_action(picker, batch.next_action_mask))
        return head.loss(_of_action(outputs, batch.action), later.detach(), batch)

    def _soft_backup(self, batch: Batch, q: Tensor, later: Tensor) -> tuple[Batch, Tensor]:
        """Return the batch with Munchausen's rewards, and `later` in the mean over next actions."""
        temperature = self.munchausen_temperature
        log_p = value_of(soft_policy(q, batch.action_mask, temperature), batch.action)
        next_log_p = soft_policy(self.q_head.mean(later), batch.next_action_mask, temperature)
        chances = next_log_p.exp()
        bonus = self.munchausen * (temperature * log_p).clamp(min=-1)
        entropy = -temperature * (chances * next_log_p).sum(dim=1)
        weights = chances if later.ndim == 2 else chances[..., None]
        reward = batch.reward + bonus + batch.discount * entropy
        return replace(batch, reward=reward), (weights * later).sum(dim=1)

    def _noise(self, rows: int) -> Tensor:
        noise: Tensor = self.tensors(draw_noise(self.rng, rows, self.online.noise_size))
        return noise

    def _next_online(self, batch: Batch) -> Any:
        return predict(self.online, batch.next_obs, batch.extras.get("next_noise"))

    def _run_target(self, batch: Batch) -> Any:
        head, inputs = self.q_head, (batch.next_obs, batch.extras.get("target_noise"))
        return head.as_target(head.outputs(cast(QNetwork, self.target.network), *inputs))


def _of_action(outputs: Tensor, action: Tensor) -> Tensor:
    return value_of(outputs, action) if outputs.ndim == 2 else distribution_of(outputs, action)
