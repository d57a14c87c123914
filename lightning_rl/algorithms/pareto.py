"""Q-learning of a whole Pareto front."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from torch import Tensor, nn

from lightning_rl.algorithms.remembering import RememberingInReplay
from lightning_rl.algorithms.value_learning import ValueLearner
from lightning_rl.core.actions import discrete_counts
from lightning_rl.core.errors import UsageError
from lightning_rl.core.nested import Tree
from lightning_rl.core.records import Actions, Batch
from lightning_rl.core.spaces import Spaces, require_objectives
from lightning_rl.functional.exploration import LONGEST_HOLD, HeldEpsilonGreedy, best_legal
from lightning_rl.functional.fronts import best_for_aims, directions
from lightning_rl.functional.q_learning import TD_LOSSES, best_action
from lightning_rl.networks.encoders import OneHot
from lightning_rl.networks.q_network import QNetwork
from lightning_rl.networks.scaling.objective_scale import ObjectiveScale
from lightning_rl.networks.scaling.reward_scales import RewardScale
from lightning_rl.networks.table import Table, whole_ranges
from lightning_rl.networks.target import Target
from lightning_rl.schedules import Clock, Schedule, ScheduleLike, as_schedule
from lightning_rl.settings import checks
from lightning_rl.system.transfers import fetch
from lightning_rl.training.update.losses import Loss, LossSpec
from lightning_rl.training.update.optimizers import OptimizerSpec

_AIMS_PER_OBJECTIVE, _MOST_AIMS = 32, 128
# How far the aims reach, in spans of the front. Its true extremes may not have been seen yet.
_REACH = 1.3
# Promised returns that lie closer than this, in spans, count as one.
_ALIKE = 0.02
_MOST_MARKS = 512


@dataclass
class _NetworkHead:
    """Gives returns in spans from the baseline, and learns them from a target network's."""

    online: QNetwork
    target: Target
    kind: str
    double: bool
    optimizer: OptimizerSpec
    table = None

    def next_outputs(self, obs: Tree) -> tuple[Tensor, Tensor]:
        """Return the outputs that pick what follows, and those that score it."""
        network: Any = self.target.network
        own, later = self.online.by_atom(obs), network.by_atom(obs)
        return own if self.double else later, later

    def extras(self, batch: Batch, clock: Clock, spans: Tensor) -> dict[str, Tensor]:
        return {}

    def loss(self, taken: Tensor, batch: Batch) -> Loss:
        target = batch.extras["target"]
        losses = TD_LOSSES[self.kind](taken, target).mean(dim=(1, 2))
        return Loss((batch.weight * losses).mean(), (target - taken).abs().mean(dim=(1, 2)))


@dataclass
class _TableHead:
    """Gives returns in the game's units, or a change of scale would spoil its rare entries."""

    table: Table
    lr: Schedule
    optimizer = OptimizerSpec("sgd", 1.0)

    def follow(self, *_: Any) -> None:
        """A table is its own target."""

    def next_outputs(self, obs: Tree) -> tuple[Tensor, Tensor]:
        return (outputs := self.table.by_atom(obs)), outputs

    def extras(self, batch: Batch, clock: Clock, spans: Tensor) -> dict[str, Tensor]:
        wanted = batch.weight * torch.where(self.table.has_chance(batch), self.lr.at(clock), 1e6)
        return {"wanted": wanted, "spans": spans.expand_as(batch.reward)}

    def loss(self, taken: Tensor, batch: Batch) -> Loss:
        """Its gradient is each entry's step."""
        errors = batch.extras["target"] - taken
        shares = self.table.shares(batch, batch.extras["wanted"])
        loss = (shares * errors.square().sum(dim=(1, 2))).sum() / 2
        return Loss(loss, (errors.abs().mean(dim=1) / batch.extras["spans"]).mean(dim=1))


class Pareto(RememberingInReplay, ValueLearner):
    """Learns each action's expected return in all K objectives, for each of M aims.

    An aim is a trade-off between the objectives. It takes whichever action and aim promise the
    return that suits it best, and that aim acts next. So it needs no rewards to keep to a plan, and
    a lucky one changes nothing. One more aim, the first, maximises the objectives' weighted sum.

    It is Pareto Q-learning (Van Moffaert and Nowé, 2014), with a fixed number of returns in each
    set, so that a network can hold them and chance can be averaged out.

    Args:
        aims: M. The front has no more rows than that. "auto" is 32 for each objective, up to 128.
        reference_point: The returns above which the hypervolume counts. By default they lie a
            little below the worst of random play.
        most_table_rows: Where there are at most this many observations, a table takes the place of
            the network. A network blurs returns that differ by a few hundredths of their size.
        table_lr: The share of its error by which a table's entry moves, if its outcomes differ: a
            number or a schedule. Any other is set to its target.
        lr: A network's learning rate: a number or a schedule.
        epsilon: The share of steps with a random action: a number or a schedule.
        n_step: Only 1, since a later action may have served another aim.
        target_tau: The target moves this share of the way after each update.

    Examples:
        >>> model = rl.Pareto(reference_point=[0, -25])
    """

    action_spaces = (Discrete,)
    vector_reward = True
    value_metrics = ()
    default_num_envs, default_total_steps = 4, 50_000
    adjustable = (*ValueLearner.adjustable, "reference_point", "table_lr")
    rank_attributes: ClassVar = {
        "held": "explorer.held",
        "aims": "_next_aims",
        "outcomes": "_head.table.stored_outcomes",
    }
    online: QNetwork | Table
    target: Any
    _head: _NetworkHead | _TableHead
    wishes: Tensor

    def __init__(
        self,
        *,
        aims: int | str = checks.AUTO,
        reference_point: Sequence[float] | None = None,
        most_table_rows: int = 2048,
        table_lr: ScheduleLike = Schedule(0.1, 0.01, steps=30_000),
        lr: ScheduleLike = Schedule(1e-3, 1e-4, steps=50_000),
        epsilon: ScheduleLike = Schedule(1.0, 0.2, steps=20_000),
        n_step: int = 1,
        target_tau: float | None = 0.02,
        **kwargs: Any,
    ) -> None:
        super().__init__(n_step=n_step, lr=lr, epsilon=epsilon, target_tau=target_tau, **kwargs)
        if self.n_step != 1:
            raise UsageError(f"Pareto learns from single steps. Set model.n_step={n_step} to 1.")
        self._aims = checks.count_or_auto("model.aims", aims, low=2)
        self.most_table_rows = checks.count("model.most_table_rows", most_table_rows, low=0)
        self.table_lr = as_schedule("model.table_lr", table_lr, high=1)
        self._reference_point = reference_point
        for number in np.ravel([] if reference_point is None else reference_point).tolist():
            checks.number("model.reference_point", number)
        self.explorer, self._next_aims = HeldEpsilonGreedy(LONGEST_HOLD), np.zeros(0, np.int64)

    def make_reward_scale(self, spaces: Spaces) -> RewardScale:
        return ObjectiveScale(self.gamma, spaces.objectives)

    def own_encoder(self, space: gym.Space[Any]) -> nn.Module | None:
        """A few whole numbers name cells, whose neighbours may have quite other returns."""
        ranges = whole_ranges(space)
        if not isinstance(space, Box) or ranges is None or self._normalize is True:
            return None
        firsts, counts = ranges
        return OneHot(MultiDiscrete(counts, start=firsts)) if sum(counts) <= _MOST_MARKS else None

    def build(self, spaces: Spaces) -> None:
        (self.actions,), self.objectives = discrete_counts(spaces.action), spaces.objectives
        if spaces.agents is not None:
            raise UsageError("Pareto is for an environment of one agent. Use dqn or ppo.")
        if (point := self._reference_point) is not None and np.shape(point) != (self.objectives,):
            raise UsageError(
                f"model.reference_point={point} needs a return for each of the environment's "
                f"{self.objectives} objective(s)."
            )
        if (count := self._aims) == checks.AUTO:
            count = min(_AIMS_PER_OBJECTIVE * self.objectives, _MOST_AIMS)
        self.aims, self._is_finite = 1 + count, whole_ranges(spaces.observation) is not None
        self.register_buffer(
            "wishes", torch.tensor(_REACH * directions(count, self.objectives)).float()
        )
        size, ranges = self.aims * self.objectives, whole_ranges(spaces.observation)
        is_plain = self.memory is None and self._encoder is None
        if ranges is not None and is_plain and math.prod(ranges[1]) <= self.most_table_rows:
            self.online = Table(ranges, self.actions, size, self.objectives)
            self.target = self._head = _TableHead(self.online, self.table_lr)
        else:
            self.online = self._network(size)
            self.target = Target(self.online)
            learning = self.loss, self.double_q, self.optimizer_spec
            self._head = _NetworkHead(self.online, self.target, *learning)

    def _network(self, size: int) -> QNetwork:
        network = QNetwork(
            self.make_encoder(),
            self.hidden_sizes,
            self.actions,
            dueling=self.dueling,
            quantiles=size,
            layer_norm=self.normalize_layers,
        )
        # The best of so many outputs would otherwise be the one that began highest.
        for weights in network.head.layers[-1].parameters():
            nn.init.zeros_(weights)
        return network

    def action_scores(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        return self._summed(self._returns(obs))

    def scores_in_game_units(self, scores: np.ndarray, obs: Tree) -> np.ndarray:
        return np.asarray(scores + np.sum(self._weights * self.value_baseline), np.float32)

    def value(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        """Return what each objective gets [N, K] when their weighted sum is maximised."""
        returns = self._returns(obs)
        best = best_action(self._summed(returns), action_mask)
        return _at(returns, self.aims * best[:, None])[:, 0] * self._tensor(self._spans)

    def aimed(self, obs: Tree, action_mask: Tensor | None, aim: Tensor) -> tuple[Tensor, Tensor]:
        wish = self.wishes[(aim - 1).clamp(min=0), None]
        places = self._places(self._returns(obs), action_mask, wish)
        place = torch.where(aim == 0, places[:, 0], places[:, 1])
        return place // self.aims, place % self.aims

    def first_aims(self, obs: Tree, action_mask: Tensor | None) -> np.ndarray:
        returns = self._returns(obs)
        promised = _at(returns, self._places(returns, action_mask)).mean(dim=0).numpy(force=True)
        aims: list[int] = []
        for aim, own in enumerate(promised):
            if (np.abs(promised[aims] - own).max(axis=1) > _ALIKE).all():
                aims.append(aim)
        return np.array(aims)

    def act(
        self, obs: Tree, action_mask: np.ndarray | None, episode_start: Sequence[bool]
    ) -> Actions:
        aims = self.rng.integers(self.aims, size=len(episode_start))
        if len(self._next_aims) == len(aims):
            aims = np.where(episode_start, aims, self._next_aims)
        action, next_aims = fetch(list(self.aimed(*self.tensors((obs, action_mask, aims)))))
        shape, epsilon = (len(aims), self.actions), self.epsilon.at(self.clock)
        explores, scores = self.explorer.draw(self.rng, epsilon, shape, episode_start)
        self._next_aims = np.where(explores, aims, next_aims)
        return Actions(np.where(explores, best_legal(scores, action_mask), action))

    def as_learned(self, batch: Batch) -> Batch:
        return super().as_learned(batch) if self._head.table is None else batch

    def prepare(self, batch: Batch, sampler: str) -> dict[str, Tensor]:
        assert self.spaces is not None
        require_objectives(self.spaces, batch.reward.shape[1])
        obs, mask, rows = batch.next_obs, batch.next_action_mask, slice(None)
        if isinstance(obs, Tensor) and obs.is_cpu and mask is None and self._is_finite:
            obs, rows = obs.unique(dim=0, return_inverse=True)  # Choosing is most of an update.
        picker, later = map(self._by_aim, self._head.next_outputs(obs))
        later = _at(later, self._places(self._in_spans(picker), mask))[rows]
        extras = self._head.extras(batch, self.clock, self._tensor(self._spans))
        return extras | {"target": batch.reward[:, None] + batch.discount[:, None, None] * later}

    def losses(self) -> dict[str, LossSpec]:
        return {"q": LossSpec(self.q_loss, self.online.parameters(), self._head.optimizer)}

    def q_loss(self, batch: Batch) -> Loss:
        outputs = self._by_aim(self.online.by_atom(batch.obs))
        taken = outputs[torch.arange(len(outputs), device=outputs.device), batch.action]
        return self._head.loss(taken, batch)

    def _by_aim(self, outputs: Tensor) -> Tensor:
        """Return [B, actions, aims, K]."""
        return torch.unflatten(outputs, 2, (self.aims, self.objectives))

    def _returns(self, obs: Tree) -> Tensor:
        return self._in_spans(self._by_aim(self.online.by_atom(obs)))

    def _in_spans(self, outputs: Tensor) -> Tensor:
        """Return them counted from the baseline, as a network's are already."""
        if self._head.table is None:
            return outputs
        return (outputs - self._tensor(np.ravel(self.value_baseline))) / self._tensor(self._spans)

    def _summed(self, returns: Tensor) -> Tensor:
        return (returns[:, :, 0] * self._tensor(self._weights * self._spans)).sum(dim=2)

    def _places(self, returns: Tensor, mask: Tensor | None, wishes: Tensor | None = None) -> Tensor:
        """Return what the first aim and each of `wishes` take, as action * aims + the next aim."""
        is_legal = None if mask is None else mask[..., None].expand(-1, -1, self.aims).flatten(1)
        wishes = self.wishes[None] if wishes is None else wishes
        by_sum = self.aims * best_action(self._summed(returns), mask)[:, None]
        return torch.cat([by_sum, best_for_aims(returns.flatten(1, 2), wishes, is_legal)], dim=1)

    @property
    def _weights(self) -> np.ndarray:
        return np.array((self.env_settings or {}).get("reward_weights") or [1] * self.objectives)

    @property
    def _spans(self) -> np.ndarray:
        return getattr(self.reward_scale, "spans", np.ones(self.objectives))

    def _tensor(self, array: np.ndarray) -> Tensor:
        tensor: Tensor = self.tensors(array.astype(np.float32))
        return tensor


def _at(returns: Tensor, places: Tensor) -> Tensor:
    """Pick [B, P, K] from `returns` [B, actions, aims, K]."""
    return returns.flatten(1, 2).gather(1, places[..., None].expand(-1, -1, returns.shape[3]))
