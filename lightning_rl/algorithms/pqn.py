"""Parallelised Q-learning."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from lightning_rl.algorithms.on_policy import OnPolicyAlgorithm
from lightning_rl.algorithms.parts.epsilon_greedy import EpsilonGreedy
from lightning_rl.algorithms.remembering import Remembering
from lightning_rl.core.actions import discrete_counts
from lightning_rl.core.errors import UsageError
from lightning_rl.core.nested import Tree
from lightning_rl.core.records import Actions, Batch, Steps
from lightning_rl.core.spaces import Spaces
from lightning_rl.functional.exploration import epsilon_greedy
from lightning_rl.functional.policy_gradient import weighted_mean
from lightning_rl.functional.q_learning import best_action, value_of
from lightning_rl.networks.mlp import LayerNormMLP
from lightning_rl.schedules import Schedule, ScheduleLike
from lightning_rl.settings import checks
from lightning_rl.training.update.losses import Loss, LossSpec
from lightning_rl.training.update.optimizers import OptimizerSpec


class PQN(Remembering, EpsilonGreedy, OnPolicyAlgorithm):
    """Q(λ) on rollouts of many environments, with no replay and no target (Gallici et al., 2025).

    Layer normalisation is what keeps it stable.

    Paper: <https://arxiv.org/abs/2407.04811>

    Args:
        lr: The learning rate: a number or a schedule.
        epsilon: The chance of a random action: a number or a schedule.
        q_lambda: From 0, which trusts the values, to 1, which trusts only the rewards.
        correct_returns: Leave out what exploring cost after an action. Otherwise values are partly
            those of the policy that explored.
        hidden_sizes: Fully connected layers after the encoder.
        spike_inputs: Further inputs tell them the size of a rare, large observation, which
            normalising would hide.
        max_grad_norm: Gradients are scaled down to this norm; None leaves them alone.
        optimizer: "adam", "adamw", "radam", "rmsprop" or "sgd".
        optimizer_kwargs: Its further arguments, such as `eps`.
        epochs: Passes over each rollout.

    Examples:
        >>> model = rl.PQN(q_lambda=0.65, epsilon=rl.Schedule(1.0, 0.05, steps=100_000))
    """

    layer_norm = True
    default_pace: ClassVar = {"warmup_steps": 0, "steps_per_round": 512, "batch_size": 128}
    default_num_envs, default_total_steps = 16, 200_000
    adjustable = (
        *OnPolicyAlgorithm.adjustable,
        *("lr", "epsilon", "q_lambda", "max_grad_norm", "optimizer_kwargs", "correct_returns"),
    )

    def __init__(
        self,
        *,
        lr: ScheduleLike = Schedule(1e-3, 5e-5, steps=200_000),
        epsilon: ScheduleLike = Schedule(1.0, 0.05, steps=40_000),
        q_lambda: float = 0.9,
        correct_returns: bool = True,
        hidden_sizes: Sequence[int] = (128, 128),
        spike_inputs: bool = True,
        max_grad_norm: float | None = None,
        optimizer: str = "radam",
        optimizer_kwargs: dict[str, Any] | None = None,
        epochs: int = 4,
        **kwargs: Any,
    ) -> None:
        super().__init__(epsilon=epsilon, epochs=epochs, **kwargs)
        if self.target_kl is not None:
            raise UsageError("PQN has no action chances for model.target_kl to limit. Remove it.")
        self.q_lambda = checks.number("model.q_lambda", q_lambda, low=0, high=1)
        self.correct_returns = checks.flag("model.correct_returns", correct_returns)
        self.hidden_sizes = checks.counts("model.hidden_sizes", hidden_sizes)
        self.spike_inputs = checks.flag("model.spike_inputs", spike_inputs)
        self.optimizer_spec = OptimizerSpec(optimizer, lr, max_grad_norm, optimizer_kwargs)

    def build(self, spaces: Spaces) -> None:
        (self.actions,) = discrete_counts(spaces.action)
        self.encoder = self.make_encoder()
        self.head = LayerNormMLP(
            self.encoder.features, self.hidden_sizes, self.actions, spike_inputs=self.spike_inputs
        )

    def greedy(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        return best_action(self._q(obs), action_mask)

    def value(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        q = self._q(obs)
        return value_of(q, best_action(q, action_mask))

    def action_scores(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        return self._q(obs)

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

    @property
    def acts_in_tensors(self) -> bool:
        return self.memory is None and type(self).act is PQN.act

    def acting_noise(self, rows: int) -> np.ndarray:
        """Return each row's random action, or -1 where it is greedy."""
        given = self.rng, self.epsilon.at(self.clock), lambda: np.full(rows, -1)
        return epsilon_greedy(*given, shape=(rows, self.actions), mask=None)

    def act_in_tensors(self, obs: Tree, noise: Tensor) -> Tensor:
        return noise.where(noise >= 0, self.greedy(obs, None))

    def assess(self, rollout: Steps, num_envs: int) -> dict[str, np.ndarray]:
        """G = r + gamma (λ G' + (1 - λ) max Q')."""
        inputs = (rollout.obs, rollout.action_mask, rollout.action)
        value, taken = self.in_pieces(self._best_and_taken, *inputs)
        gaps = value - taken if self.correct_returns else None
        target = value + self.advantages(rollout, value, self.value, self.q_lambda, gaps)
        return {"target": target.astype(np.float32)}

    def losses(self) -> dict[str, LossSpec]:
        return {"q": LossSpec(self.q_loss, self.parameters(), self.optimizer_spec)}

    def q_loss(self, batch: Batch) -> Loss:
        q = value_of(self._q(batch.obs), batch.action)
        errors = batch.extras["target"] - q
        rows = {"q": q.detach(), "td_error": errors.detach().abs()}
        metrics = {name: weighted_mean(x, batch.weight) for name, x in rows.items()}
        return Loss(weighted_mean(errors.square(), batch.weight) / 2, metrics=metrics)

    def _q(self, obs: Tree) -> Tensor:
        return self.head.forward(self.encoder.forward(obs))

    def _best_and_taken(self, obs: Tree, mask: Tensor | None, action: Tensor) -> tuple[Tensor, ...]:
        q = self._q(obs)
        return value_of(q, best_action(q, mask)), value_of(q, action)
