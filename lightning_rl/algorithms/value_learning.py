"""What the algorithms of the DQN family share."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from torch import Tensor, nn

from lightning_rl.algorithms.parts.epsilon_greedy import EpsilonGreedy
from lightning_rl.algorithms.parts.q_learner import QLearner
from lightning_rl.core.errors import UsageError
from lightning_rl.core.nested import Tree
from lightning_rl.core.records import Batch
from lightning_rl.functional.q_learning import TD_LOSSES
from lightning_rl.networks.target import Target
from lightning_rl.schedules import ScheduleLike
from lightning_rl.settings import checks
from lightning_rl.training.update.optimizers import OptimizerSpec

_FEW_WEIGHTS = 100_000


class ValueLearner(EpsilonGreedy, QLearner):
    """Explores by epsilon, and keeps a `target` that follows the `online` network.

    Args:
        n_step: Rewards summed before a target bootstraps.
        lr: The learning rate: a number or a schedule.
        hidden_sizes: Fully connected layers after the encoder.
        normalize_layers: Standardise each of those before its ReLU, which keeps values stable.
        double: The online network picks the next action, and the target network scores it.
        dueling: Split Q into a state's value and the actions' advantages.
        target_sync_steps: Environment steps between copies to the target network.
        target_sync_episodes: If set, episodes between those copies instead.
        target_tau: If set, the target instead moves this share of the way after each update.
        loss: "mse", "huber" or "absolute". Only the first learns the expected return: the others
            all but ignore a rare, large reward, as clipping the gradients does.
        max_grad_norm: Gradients are scaled down to this norm; None leaves them alone.
        max_grad_value: If set, each element of a gradient is first cut to this size.
        optimizer: "adam", "adamw", "radam", "rmsprop" or "sgd".
        optimizer_kwargs: Its further arguments, such as `eps`.
    """

    adjustable = (
        *QLearner.adjustable,
        *("lr", "epsilon", "double", "target_sync_steps", "target_tau", "loss"),
        *("max_grad_norm", "max_grad_value", "optimizer_kwargs", "target_sync_episodes"),
    )

    online: nn.Module
    target: Target

    def __init__(
        self,
        *,
        n_step: int = 3,
        lr: ScheduleLike = 1e-3,
        hidden_sizes: Sequence[int] = (128, 128),
        normalize_layers: bool = True,
        double: bool = True,
        dueling: bool = True,
        target_sync_steps: int = 250,
        target_sync_episodes: int | None = None,
        target_tau: float | None = None,
        loss: str = "mse",
        max_grad_norm: float | None = None,
        max_grad_value: float | None = None,
        optimizer: str = "adam",
        optimizer_kwargs: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(n_step=n_step, **kwargs)
        self.hidden_sizes = checks.counts("model.hidden_sizes", hidden_sizes)
        self.normalize_layers = checks.flag("model.normalize_layers", normalize_layers)
        self.double_q = checks.flag("model.double", double)
        self.dueling = checks.flag("model.dueling", dueling)
        self.target_sync_steps = checks.count("model.target_sync_steps", target_sync_steps)
        self.target_sync_episodes = checks.optional_count(
            "model.target_sync_episodes", target_sync_episodes
        )
        if target_sync_episodes and target_tau is not None:
            raise UsageError("Set model.target_sync_episodes or model.target_tau, but not both.")
        if target_tau is not None:
            checks.number("model.target_tau", target_tau, low=0, high=1, above=True)
        self.target_tau = target_tau
        self.loss = checks.choice("model.loss", loss, TD_LOSSES)
        self.optimizer_spec = OptimizerSpec(
            optimizer, lr, max_grad_norm, optimizer_kwargs, max_grad_value=max_grad_value
        )

    def prepare(self, batch: Batch, sampler: str) -> dict[str, Tensor]:
        # A hard target stands still for a whole item, so one call serves all its updates.
        is_shared = self.target_tau is None and not (self.compiled and self._is_small)
        return {"next_target": self._next_target(batch)} if is_shared else {}

    @cached_property
    def _is_small(self) -> bool:
        """Whether one eager call of the target costs more than a compiled one in each update."""
        return sum(x.numel() for x in self.online.parameters()) <= _FEW_WEIGHTS

    def target_scores(self, obs: Tree) -> Tensor:
        q: Tensor = self.target(obs)
        return q

    def _next_target(self, batch: Batch) -> Any:
        """Return the target network's outputs for the next observations."""
        prepared = batch.extras.get("next_target")
        return self._run_target(batch) if prepared is None else prepared

    def _run_target(self, batch: Batch) -> Any:
        return self.target(batch.next_obs)

    def after_collect(self) -> None:
        if self.target_sync_episodes:
            is_due = self.clock.crossed_episodes(self.target_sync_episodes)
        else:
            is_due = self.clock.crossed(self.target_sync_steps)
        if is_due and self.target_tau is None:
            self.target.follow(self.online)

    def after_update(self) -> None:
        if self.target_tau is not None:
            self.target.follow(self.online, self.target_tau)
