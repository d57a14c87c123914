"""Deep Q-learning."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from torch import Tensor

from lightning_rl import checks
from lightning_rl.buffers.batch import Batch
from lightning_rl.functional.exploration import best_legal, epsilon_greedy
from lightning_rl.functional.q_learning import TD_LOSSES, best_action, td_loss, td_target, value_of
from lightning_rl.nested import Tree
from lightning_rl.networks.q_network import QNetwork
from lightning_rl.networks.target import Target, predict
from lightning_rl.schedules import Schedule, ScheduleLike, as_schedule
from lightning_rl.spaces import Spaces, choice_counts
from lightning_rl.training.algorithm import Actions, Algorithm
from lightning_rl.training.losses import Loss, LossSpec
from lightning_rl.training.optimizers import OptimizerSpec


class DQN(Algorithm):
    """DQN (Mnih et al., 2015) with prioritized replay (Schaul et al., 2016, Algorithm 1).

    Args:
        lr: The learning rate: a number or a schedule.
        epsilon: The chance of a random action: a number or a schedule.
        hidden_sizes: Fully connected layers after the encoder.
        double: The online network picks the next action, and the target network scores it.
        dueling: Split Q into a state's value and the actions' advantages.
        target_sync_steps: Environment steps between copies to the target network.
        target_tau: If set, the target instead moves this share of the way after each update.
        loss: "huber" or "mse".
        max_grad_norm: Gradients are scaled down to this norm; None leaves them alone.
        optimizer: "adam", "adamw", "rmsprop" or "sgd".
        optimizer_kwargs: Its further arguments, such as `eps`.
    """

    action_spaces = (Discrete,)
    adjustable = (
        *Algorithm.adjustable,
        *("lr", "epsilon", "double", "target_sync_steps", "target_tau", "loss"),
        *("max_grad_norm", "optimizer_kwargs"),
    )

    def __init__(
        self,
        *,
        lr: ScheduleLike = 1e-3,
        epsilon: ScheduleLike = Schedule(1.0, 0.05, steps=10_000),
        hidden_sizes: Sequence[int] = (128, 128),
        double: bool = True,
        dueling: bool = False,
        target_sync_steps: int = 250,
        target_tau: float | None = None,
        loss: str = "huber",
        max_grad_norm: float | None = 10.0,
        optimizer: str = "adam",
        optimizer_kwargs: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.epsilon = as_schedule("model.epsilon", epsilon, high=1)
        self.hidden_sizes = [checks.count("model.hidden_sizes", size) for size in hidden_sizes]
        self.double_q = checks.flag("model.double", double)
        self.dueling = checks.flag("model.dueling", dueling)
        self.target_sync_steps = checks.count("model.target_sync_steps", target_sync_steps)
        if target_tau is not None:
            checks.number("model.target_tau", target_tau, low=0, high=1, above=True)
        self.target_tau = target_tau
        self.loss = checks.choice("model.loss", loss, TD_LOSSES)
        self.optimizer_spec = OptimizerSpec(optimizer, lr, max_grad_norm, optimizer_kwargs)

    def build(self, spaces: Spaces) -> None:
        (self.actions,) = choice_counts(spaces.action)
        self.online = QNetwork(
            self.make_encoder(), self.hidden_sizes, self.actions, dueling=self.dueling
        )
        self.target = Target(self.online)

    def greedy(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        return best_action(self.online(obs), action_mask)

    def value(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        q = self.online(obs)
        return value_of(q, best_action(q, action_mask))

    def greedy_actions(self, obs: Tree, action_mask: np.ndarray | None) -> np.ndarray:
        online = self.online
        scores = online.preferences(obs) if isinstance(online, QNetwork) else None
        if scores is None:
            return super().greedy_actions(obs, action_mask)
        return best_legal(scores, action_mask)

    def act(
        self, obs: Tree, action_mask: np.ndarray | None, episode_start: Sequence[bool]
    ) -> Actions:
        actions = epsilon_greedy(
            self.rng,
            self.epsilon.at(self.clock),
            lambda: self.greedy_actions(obs, action_mask),
            shape=(len(episode_start), self.actions),
            mask=action_mask,
        )
        return Actions(actions)

    def after_collect(self) -> None:
        if self.target_tau is None and self.clock.crossed(self.target_sync_steps):
            self.target.follow(self.online)

    def prepare(self, batch: Batch, sampler: str) -> dict[str, Tensor]:
        # A hard target stands still for a whole item, so one call serves all its updates.
        return {"next_target": self.target(batch.next_obs)} if self.target_tau is None else {}

    def losses(self) -> dict[str, LossSpec]:
        return {"q": LossSpec(self.q_loss, self.online.parameters(), self.optimizer_spec)}

    def q_loss(self, batch: Batch) -> Loss:
        q = value_of(self.online(batch.obs), batch.action)
        next_target = batch.extras.get("next_target")
        if next_target is None:
            next_target = self.target(batch.next_obs)
        target = td_target(
            reward=batch.reward,
            discount=batch.discount,
            picker=predict(self.online, batch.next_obs) if self.double_q else next_target,
            scorer=next_target,
            mask=batch.next_action_mask,
        )
        loss, td_error = td_loss(q, target, weight=batch.weight, kind=self.loss)
        return Loss(loss, errors=td_error, metrics={"q": q})

    def after_update(self) -> None:
        if self.target_tau is not None:
            self.target.follow(self.online, self.target_tau)

    def metrics(self) -> dict[str, float]:
        return {"epsilon": self.epsilon.at(self.clock)}
