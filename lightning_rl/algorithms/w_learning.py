"""Deep W-Networks: several objectives, and no weights between them."""

import copy
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Discrete
from torch import Tensor

from lightning_rl.algorithms.remembering import RememberingInReplay
from lightning_rl.algorithms.value_learning import ValueLearner
from lightning_rl.core.actions import discrete_counts
from lightning_rl.core.nested import Tree
from lightning_rl.core.records import Actions, Batch
from lightning_rl.core.spaces import Spaces, require_objectives
from lightning_rl.functional.exploration import HeldExploration, best_legal
from lightning_rl.functional.q_learning import (
    TD_LOSSES,
    best_action,
    nominations,
    td_target,
    value_of,
)
from lightning_rl.networks.ensemble import Ensemble
from lightning_rl.networks.target import Target, predict
from lightning_rl.schedules import Schedule, ScheduleLike, as_schedule
from lightning_rl.settings import checks
from lightning_rl.system.transfers import fetch_any
from lightning_rl.training.saving.warm_start import load_members
from lightning_rl.training.update.losses import Loss, LossSpec


class WLearning(RememberingInReplay, ValueLearner):
    """Each objective's Q nominates an action, and the one with most to lose, the highest W, acts.

    It follows Hribar, Hackett and Dusparic (2023). In a batch, axis 1 is over the K objectives.

    Paper: <https://arxiv.org/abs/2211.04813>

    Args:
        n_step: Rewards summed before a target bootstraps. An objective's window ends where it
            was overruled.
        explore_steps: A random action is held for 1 to this many steps. The paper holds none.
        tie_share: Actions within this share of an objective's range of Q from its best are alike
            to it, and it nominates the one with the highest sum over all objectives. With 0, as in
            the paper, its network's errors choose between them, whatever that costs the others.
        w_epsilon: The chance that a random objective acts: a number or a schedule.
        w_target: What W_i(s) is trained towards, where y is Q_i's target: max_a Q_i(s, a) - y
            ("max_q"), or Q_i(s, a) - y for the action taken ("paper").
        w_start_steps: Environment steps before W learns, so that Q has a head start.
        w_lr: W's learning rate, if not `lr`.
        w_hidden_sizes: W's layers after the encoder, if not `hidden_sizes`.
        train_w: If false, W keeps its initial weights: the control for what W-learning adds.
        pretrained: For each objective, null or the checkpoint that its Q starts from: a DQN of the
            same shape, or a WLearning.

    Examples:
        >>> model = rl.WLearning(w_start_steps=10_000, w_epsilon=0.1)
    """

    action_spaces = (Discrete,)
    vector_reward = True
    default_num_envs = 4
    objective_metrics = ("won", "q", "w", "loss_q", "loss_w")
    adjustable = (
        *ValueLearner.adjustable,
        *("tie_share", "w_epsilon", "w_target", "w_start_steps", "w_lr"),
    )
    rank_attributes: ClassVar = {"held": "explorer.held", "losses": "_latest_losses"}

    online: Ensemble

    def __init__(
        self,
        *,
        n_step: int = 1,
        explore_steps: int = 1,
        tie_share: float = 0.1,
        w_epsilon: ScheduleLike = Schedule(1.0, 0.1, steps=20_000),
        w_target: str = "max_q",
        w_start_steps: int = 2000,
        w_lr: ScheduleLike | None = None,
        w_hidden_sizes: Sequence[int] | None = None,
        train_w: bool = True,
        pretrained: Sequence[str | None] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(n_step=n_step, **kwargs)
        self.reads_inner_steps = False
        self.explorer = HeldExploration(checks.count("model.explore_steps", explore_steps))
        self.tie_share = checks.number("model.tie_share", tie_share, low=0, high=1)
        self.w_epsilon = as_schedule("model.w_epsilon", w_epsilon, high=1)
        self.w_target = checks.choice("model.w_target", w_target, ("max_q", "paper"))
        self.w_start_steps = checks.count("model.w_start_steps", w_start_steps, low=0)
        self.w_optimizer_spec = copy.copy(self.optimizer_spec)
        if w_lr is not None:
            self.w_optimizer_spec.lr = as_schedule("model.w_lr", w_lr)
        w_hidden_sizes = self.hidden_sizes if w_hidden_sizes is None else w_hidden_sizes
        self.w_hidden_sizes = checks.counts("model.w_hidden_sizes", w_hidden_sizes)
        self.train_w = checks.flag("model.train_w", train_w)
        self.pretrained = pretrained
        # Their values are taken in the game's units, which a running scale would then move.
        self.has_setting_in_reward_units = any(pretrained or ()) and self.centers_rewards
        self._latest_losses: dict[str, float] = {}

    def build(self, spaces: Spaces) -> None:
        (self.actions,) = discrete_counts(spaces.action)
        self.objectives = count = spaces.objectives
        self.online = Ensemble(
            count,
            self.make_encoder,
            self.hidden_sizes,
            self.actions,
            dueling=self.dueling,
            layer_norm=self.normalize_layers,
        )
        self.target = Target(self.online)
        self.w = Ensemble(count, self.make_encoder, self.w_hidden_sizes, 1)

    def start_from_weights(self) -> None:
        super().start_from_weights()
        if self.pretrained is not None and self.trainer.ckpt_path is None:
            load_members(self, "online", "model.pretrained", self.pretrained)
            self.target.follow(self.online)

    def bids(self, obs: Tree) -> Tensor:
        """Return each objective's W, as [N, K]."""
        return self.w.forward(obs).squeeze(2)

    def greedy(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        nominated = nominations(self.online.forward(obs), action_mask, self.tie_share)
        return value_of(nominated, self.bids(obs).argmax(dim=1))

    def action_scores(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        """Return the winning objective's Q, as [N, actions]."""
        winner = self.bids(obs).argmax(dim=1)[:, None, None]
        return self.online.forward(obs).gather(1, winner.expand(-1, 1, self.actions)).squeeze(1)

    def scores_in_game_units(self, scores: np.ndarray, obs: Tree) -> np.ndarray:
        winner = self.bids(obs).argmax(dim=1).numpy(force=True)
        baseline = np.broadcast_to(self.value_baseline, self.objectives)[winner, None]
        return np.asarray(scores * self.reward_unit + baseline, np.float32)

    def value(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        """Return what each objective would get if it always won, as [N, K]."""
        q = self.online.forward(obs)
        return value_of(q, best_action(q, None if action_mask is None else action_mask[:, None]))

    def act(
        self, obs: Tree, action_mask: np.ndarray | None, episode_start: Sequence[bool]
    ) -> Actions:
        (inputs, mask), envs = self.tensors((obs, action_mask)), len(episode_start)
        values = self.online.forward(inputs)
        q, w, nominated = fetch_any(
            [values, self.bids(inputs), nominations(values, mask, self.tie_share)]
        )
        if action_mask is not None:
            q = np.where(action_mask[:, None], q, -np.inf)
        any_winner = self.rng.random(envs) < self.w_epsilon.at(self.clock)
        winner = np.where(any_winner, self.rng.integers(self.objectives, size=envs), w.argmax(1))
        epsilon = self.epsilon.at(self.clock)
        any_action, noise = self.explorer.draw(self.rng, epsilon, episode_start, self.actions)
        wanted = nominated[np.arange(envs), winner]
        action = np.where(any_action, best_legal(noise, action_mask), wanted)
        won, explored = winner[:, None] == np.arange(self.objectives), any_winner | any_action
        extras = {f"lost.{k}": ~column for k, column in enumerate(won.T)}
        if self.n_step > 1:
            extras |= {f"obeyed.{k}": x == action for k, x in enumerate(nominated.T)}
        return Actions(
            action,
            extras=extras,
            reports={
                "q": self.in_game_units(q.max(2)),
                "w": w * self.reward_unit,
                "won": won & ~explored[:, None],
                "won_random": explored,
            },
        )

    def logged_extras(self, rows: int) -> dict[str, np.ndarray]:
        """No objective competed for a logged step, so it teaches Q alone, one step at a time."""
        flags = ["lost", "obeyed"] if self.n_step > 1 else ["lost"]
        return {f"{x}.{k}": np.zeros(rows, bool) for x in flags for k in range(self.objectives)}

    def losses(self) -> dict[str, LossSpec]:
        count = self.objectives
        q = LossSpec(self.q_loss, self.online.parameters(), self.optimizer_spec, "q", copies=count)
        w = LossSpec(self.w_loss, self.w.parameters(), self.w_optimizer_spec, "w", where="lost")
        w.copies, w.start_steps = count, self.w_start_steps
        if self.n_step > 1:  # Or an objective would be charged for the others' actions.
            q.follows = w.follows = "obeyed"
        return {"q": q, "w": w} if self.train_w and count > 1 else {"q": q}

    def prepare(self, batch: Batch, sampler: str) -> dict[str, Tensor]:
        assert self.spaces is not None
        require_objectives(self.spaces, batch.reward.shape[2])
        if sampler == "q":
            return super().prepare(batch, sampler)
        # Made here, without gradients, so that the W loss cannot reach Q.
        q = self.online(batch.obs, True)
        hoped = best_action(q, batch.action_mask) if self.w_target == "max_q" else batch.action
        return {"lost": value_of(q, hoped) - self._td_target(batch)}

    def q_loss(self, batch: Batch) -> Loss:
        q = value_of(self.online(batch.obs, True), batch.action)
        return self._regress("q", q, self._td_target(batch), batch.weight, self.loss)

    def w_loss(self, batch: Batch) -> Loss:
        """Squared, since W is a mean: a Huber loss would all but ignore rare, large losses."""
        w = self.w(batch.obs, True).squeeze(2)
        return self._regress("w", w, batch.extras["lost"], batch.weight, "mse")

    def _run_target(self, batch: Batch) -> Any:
        return self.target(batch.next_obs, True)

    def _td_target(self, batch: Batch) -> Tensor:
        next_target = self._next_target(batch)
        return td_target(
            reward=batch.reward.diagonal(dim1=1, dim2=2),
            discount=batch.discount,
            picker=predict(self.online, batch.next_obs, True) if self.double_q else next_target,
            scorer=next_target,
            mask=batch.next_action_mask,
        )

    @staticmethod
    def _regress(name: str, value: Tensor, target: Tensor, weight: Tensor, kind: str) -> Loss:
        """Take [B, K]. The objectives' losses add up, so each learns as it would alone."""
        losses = (weight * TD_LOSSES[kind](value, target)).mean(dim=0)
        metrics = {f"loss_{name}_{k}": loss for k, loss in enumerate(losses.detach().unbind())}
        return Loss(losses.sum(), errors=target - value.detach(), metrics=metrics)

    def metrics(self) -> dict[str, float]:
        return super().metrics() | {"w_epsilon": self.w_epsilon.at(self.clock)}

    def after_item(self, means: dict[str, float], updates: int) -> None:
        self._latest_losses = means

    def episode_metrics(self) -> dict[str, float]:
        names = [f"loss_{name}_{k}" for name in self.loss_specs for k in range(self.objectives)]
        losses = {name: self._latest_losses.get(f"train/{name}", math.nan) for name in names}
        return losses | self.metrics()
