"""Expected SARSA. Replay, resume, compiling and several devices come with the base class."""

from typing import Any

import numpy as np
from torch import Tensor

import lightning_rl as rl
from lightning_rl.functional.exploration import epsilon_greedy
from lightning_rl.functional.q_learning import best_action, td_loss, value_of
from lightning_rl.networks.q_network import QNetwork
from lightning_rl.networks.target import Target
from lightning_rl.schedules import ScheduleLike


class ExpectedSARSA(rl.Algorithm):
    def __init__(self, lr: ScheduleLike = 1e-3, explore: float = 0.1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.explore, self.optimizer = explore, rl.OptimizerSpec("adam", lr)

    def build(self, spaces: rl.Spaces) -> None:
        self.actions = int(spaces.action.n)
        self.online = QNetwork(self.make_encoder(), [64, 64], self.actions, dueling=False)
        self.target = Target(self.online)

    def greedy(self, obs: Any, action_mask: Tensor | None) -> Tensor:
        return best_action(self.online(obs), action_mask)

    def value(self, obs: Any, action_mask: Tensor | None) -> Tensor:
        return self.expectation(self.online(obs), action_mask)

    def act(self, obs: Any, action_mask: np.ndarray | None, episode_start: Any) -> rl.Actions:
        def greedy() -> np.ndarray:
            return self.greedy_actions(obs, action_mask)

        shape = (len(episode_start), self.actions)
        actions = epsilon_greedy(self.rng, self.explore, greedy, shape=shape, mask=action_mask)
        return rl.Actions(actions)

    def losses(self) -> dict[str, rl.LossSpec]:
        return {"q": rl.LossSpec(self.q_loss, self.online.parameters(), self.optimizer)}

    def q_loss(self, batch: rl.Batch) -> rl.Loss:
        q = value_of(self.online(batch.obs), batch.action)
        next_value = self.expectation(self.target(batch.next_obs), batch.next_action_mask)
        target = batch.reward + batch.discount * next_value
        loss, errors = td_loss(q, target, weight=batch.weight, kind="mse")
        return rl.Loss(loss, errors=errors)

    def after_update(self) -> None:
        self.target.follow(self.online, tau=0.1)

    def expectation(self, q: Tensor, mask: Tensor | None) -> Tensor:
        """Return the value [B] of the epsilon-greedy policy, from `q` [B, actions]."""
        mean = q.mean(1) if mask is None else (q * mask).sum(1) / mask.sum(1)
        return self.explore * mean + (1 - self.explore) * value_of(q, best_action(q, mask))
