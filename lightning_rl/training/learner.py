"""What an algorithm's author gives, and all that the loop asks of an algorithm."""

from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import reduce
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_rl.buffers.base import Buffer
from lightning_rl.buffers.reading.folding import INNER, VALID
from lightning_rl.buffers.reading.sequences import Sequences
from lightning_rl.buffers.replay import PrioritizedReplayBuffer
from lightning_rl.core.actions import action_shape, continuous_count, discrete_counts
from lightning_rl.core.front import Front
from lightning_rl.core.nested import Tree, map_leaves
from lightning_rl.core.ranges import SeenRanges
from lightning_rl.core.records import Actions, Batch
from lightning_rl.core.spaces import Spaces
from lightning_rl.envs.agents.config import AgentsConfig
from lightning_rl.functional.branches import best_by_branch, by_branch
from lightning_rl.functional.distributions import gumbel_like
from lightning_rl.logged.tables.schema import Schema
from lightning_rl.networks.recurrent import Memories
from lightning_rl.networks.scaling.multipliers import Multipliers
from lightning_rl.networks.scaling.reward_scales import RewardScale
from lightning_rl.schedules import Clock
from lightning_rl.system.transfers import send
from lightning_rl.training.data_defaults import DEFAULT_PACE, DEFAULT_TOTAL_STEPS
from lightning_rl.training.needs import Needs
from lightning_rl.training.plan import Plan
from lightning_rl.training.update.losses import LossSpec


class Learner(pl.LightningModule, ABC):
    """`training/module/` adds Lightning's hooks to this, and `Algorithm` the constructor."""

    # The kinds of action space that the algorithm can act in.
    action_spaces: ClassVar[tuple[type, ...]] = (gym.spaces.Discrete,)
    # Whether `Batch.reward` keeps its objectives apart, as [B, objectives].
    vector_reward: ClassVar[bool] = False
    # The arguments that may change when a run resumes. A change to any other is refused.
    adjustable: ClassVar[tuple[str, ...]] = ("gamma", "compile")
    # What `rank_state` holds, such as exploration's state: by key, the path of an attribute.
    # A subclass's are added to those of its bases.
    rank_attributes: ClassVar[dict[str, str]] = {"rng": "rng", "returns": "reward_scale.returns"}

    # Whether it only sets a score to beat, so that nothing recommends or exports it.
    is_baseline: ClassVar[bool] = False
    # Whether it learns only from its latest round; see `OnPolicyAlgorithm`.
    on_policy: ClassVar[bool] = False
    # The arguments of `RLDataModule` that it takes where the user gives none.
    default_pace: ClassVar[dict[str, int]] = DEFAULT_PACE
    default_num_envs: ClassVar[int] = 1
    default_total_steps: ClassVar[int] = DEFAULT_TOTAL_STEPS
    # If set, this is its budget instead, where it is given a dataset.
    default_total_updates: ClassVar[int | None] = None

    # Whether `action_scores` are values, and not chances.
    scores_are_values: ClassVar[bool] = True
    # Its losses' metrics that are values, and so are logged in the game's units.
    value_metrics: ClassVar[tuple[str, ...]] = ("q", "td_error")
    # Those that it logs as NAME_0, NAME_1 and so on: for each objective, and for each action.
    objective_metrics: ClassVar[tuple[str, ...]] = ()
    action_metrics: ClassVar[tuple[str, ...]] = ()

    settings: dict[str, Any]
    gamma: float
    n_step: int
    channel_order: str
    # Of the latest `fit`.
    loss_specs: dict[str, LossSpec]
    run_plan: Plan
    # Keys of the observation that it acts without.
    critic_keys: Sequence[str] = ()
    # With a memory: the runs of steps that it learns from, and the length of its state.
    sequences: Sequences | None = None
    state_size = 0
    # If set, the update unrolls them, and losses get plain transitions.
    memories: Memories | None = None
    has_action_masks: bool | None = False
    # Whether it is scored and served by its best actions, or by its draws. Evaluations decide.
    deterministic = True
    # By name, the most that an episode may cost on average. If any, it has `multipliers` too.
    limits: Mapping[str, float] = {}
    # With several objectives: how many trade-offs it can be aimed at, and what play found for them.
    aims = 0
    front: Front | None = None
    # What it has been trained on: the observations' ranges, and a table's columns.
    seen_ranges: SeenRanges | None = None
    table_schema: Schema | None = None

    def __init__(self) -> None:
        super().__init__()
        self.clock = Clock()
        self.rng = np.random.default_rng(0)  # Reseeded for each run and rank.
        self.spaces: Spaces | None = None
        self.agents = AgentsConfig()  # Of the run that trains it.
        self.peers: list[Learner] = []  # The other policies, where agents have separate ones.
        self.reward_scale: RewardScale | None = None
        self.multipliers: Multipliers | None = None

    # What a subclass gives. Observations are trees of [N, ...] in the environment's dtypes, and an
    # action mask is [N, actions] or None: arrays in `act`, and tensors everywhere else.

    @abstractmethod
    def build(self, spaces: Spaces) -> None:
        """Make the networks."""

    @abstractmethod
    def greedy(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        """Return the best actions [N, ...], without randomness."""

    @abstractmethod
    def value(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        """Return the states' values: [N], or [N, objectives]."""

    @abstractmethod
    def act(
        self, obs: Tree, action_mask: np.ndarray | None, episode_start: Sequence[bool]
    ) -> Actions:
        """Return actions to train with. Draw from `self.rng`, which a resume restores."""

    @abstractmethod
    def losses(self) -> dict[str, LossSpec]:
        """Return the losses by name, in the order in which an update steps them."""

    def prepare(self, batch: Batch, sampler: str) -> dict[str, Tensor]:
        """Return extra fields for all of an item's transitions, computed without gradients.

        Random draws and values that follow the clock belong here, not in a compiled loss. A field
        has a row for each transition, or for each update (see `updates_in`).
        """
        return {}

    def remember(self, obs: Tree, state: Tensor) -> tuple[Tree, Tensor]:
        """With `sequences`, return what is seen [N, ...] and the next state [N, state_size].

        What is seen takes the place of `obs` in `act`, `greedy` and `value`. An episode starts with
        a state of zeros.
        """
        raise NotImplementedError

    def acting_alone(self) -> Callable[[np.ndarray, bool], int] | None:
        """Return a quicker `act` for this round, from one unmasked Box of floats to its action."""
        return None

    @property
    def acts_in_tensors(self) -> bool:
        """Whether the next two methods together do what `act` does, where there are no masks."""
        return False

    def acting_noise(self, rows: int) -> np.ndarray:
        """Return all that one step draws from `self.rng`, as [rows, ...]."""
        raise NotImplementedError

    def act_in_tensors(self, obs: Tree, noise: Tensor) -> Tensor:
        raise NotImplementedError

    def aimed(self, obs: Tree, action_mask: Tensor | None, aim: Tensor) -> tuple[Tensor, Tensor]:
        """With `aims`, return the actions [N] for `aim` [N], and the aims to go on with [N]."""
        raise NotImplementedError

    def first_aims(self, obs: Tree, action_mask: Tensor | None) -> np.ndarray:
        """With `aims`, return those that promise different returns from the starts `obs`."""
        raise NotImplementedError

    def logged_extras(self, rows: int) -> dict[str, np.ndarray]:
        """Return the extra fields of `act` for `rows` logged steps, which another agent took."""
        return {}

    def after_update(self) -> None:
        """Called after each update, without gradients and inside the compiled graph."""

    def after_collect(self) -> None:
        """Called after each round's steps and before its updates, without gradients."""

    def metrics(self) -> dict[str, float]:
        """Return current values to log under `train/`."""
        return {}

    def after_item(self, means: dict[str, float], updates: int) -> None:
        """Called with what `updates` updates have just logged, by tag."""

    def episode_metrics(self) -> dict[str, float]:
        """Return current values to log with each episode that ends. NaN is one not yet known."""
        return {}

    def action_scores(self, obs: Tree, action_mask: Tensor | None) -> Tensor | None:
        """Return each discrete action's value or chance [N, actions], for overlays and plots."""
        return None

    def action_chances(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        """Return each discrete action's chance [N, actions] under `sampled_actions`."""
        assert self.spaces is not None
        counts, best = discrete_counts(self.spaces.action), self.greedy(obs, action_mask)
        branches = best.reshape(len(best), -1).long().unbind(dim=1)
        return torch.cat(list(map(F.one_hot, branches, counts)), dim=1).float()

    @torch.no_grad()
    def sampled_actions(
        self, rng: np.random.Generator, obs: Tree, action_mask: np.ndarray | None
    ) -> np.ndarray:
        """Draw actions from the trained policy. Unlike `act`, it changes nothing."""
        assert self.spaces is not None
        if continuous_count(space := self.spaces.action):
            return self.greedy_actions(obs, action_mask)
        log_p = self.action_chances(*self.tensors((obs, action_mask))).log().numpy(force=True)
        actions = best_by_branch(log_p + rng.gumbel(size=log_p.shape), discrete_counts(space), None)
        return actions.reshape(-1, *action_shape(space))

    def draw(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        """`sampled_actions` for tensors, from torch's generator. An export traces it."""
        assert self.spaces is not None
        if continuous_count(space := self.spaces.action):
            raise NotImplementedError(f"{type(self).__name__} has no `draw` for continuous actions")
        log_p = self.action_chances(obs, action_mask).log()
        noisy = log_p + gumbel_like(log_p)
        return by_branch(noisy, discrete_counts(space), action_mask, -torch.inf).argmax(dim=2)

    @property
    def is_still_exploring(self) -> bool:
        """Whether its draws hold exploration that a schedule has yet to take away."""
        return False

    def pictures(self, obs: Tree) -> dict[str, Tensor]:
        """Return images [H, W] or [H, W, 3] from 0 to 1, for `obs` [1, ...], to log as plots."""
        return {}

    def rank_state(self) -> dict[str, Any]:
        """Return the state that differs between ranks. Shared state belongs in torch buffers."""
        return {key: getattr(owner, name) for key, owner, name in self._rank_attributes()}

    def load_rank_state(self, state: dict[str, Any]) -> None:
        for key, owner, name in self._rank_attributes():
            setattr(owner, name, state.get(key, getattr(owner, name)))

    @classmethod
    def default_buffer(cls) -> Buffer:
        return PrioritizedReplayBuffer(capacity=100_000, alpha=0.4)

    # What a subclass is given.

    def tensors(self, arrays: Tree) -> Tree:
        """Return a tree of arrays as tensors on the module's device."""
        device = self.device
        if device.type == "cpu":
            return map_leaves(torch.from_numpy, arrays)
        return map_leaves(lambda array: send(torch.from_numpy(array), device), arrays)

    def for_item(self, function: Callable[..., Tree], *fields: Tree) -> Tree:
        """Call a method that reads only tensors on an item's `fields`, compiled if the run is."""
        return function(*fields)

    @torch.no_grad()
    def greedy_actions(self, obs: Tree, action_mask: np.ndarray | None) -> np.ndarray:
        """`greedy`, from arrays to an array."""
        return self.greedy(*self.tensors((obs, action_mask))).numpy(force=True)

    # What the loop asks.

    @property
    def policies(self) -> list["Learner"]:
        return [self, *self.peers]

    def needs(self) -> Needs:
        return Needs(
            name=type(self).__name__,
            gamma=self.gamma,
            n_step=self.n_step,
            pace=self.default_pace,
            num_envs=self.default_num_envs,
            total_steps=self.default_total_steps,
            total_updates=self.default_total_updates,
            new_buffer=self.default_buffer,
            on_policy=self.on_policy,
            sequences=self.sequences,
            action_range=not self.is_baseline,
        )

    @abstractmethod
    def build_for(self, spaces: Spaces) -> None:
        """Build the networks, unless they are built already for the same spaces."""

    @abstractmethod
    def open_other(self, path: str) -> "Learner":
        """Return the algorithm in a checkpoint, to play beside this one."""

    def start_learning(self, rounds: int) -> int:
        """Return how many updates are due for the steps just collected, which make up `rounds`."""
        return rounds * self.run_plan.updates_per_round

    def served(self) -> AbstractContextManager[None]:
        """Hold the weights that a checkpoint's policy would have."""
        return nullcontext()

    # It learns in units of its own: a value v stands for `value_baseline` + `reward_unit` * v.

    @property
    def reward_unit(self) -> float:
        return 1.0 if self.reward_scale is None else self.reward_scale.size

    @property
    def value_baseline(self) -> Any:
        """A number, or with several objectives an array."""
        return 0.0 if self.reward_scale is None else self.reward_scale.baseline

    def as_learned(self, batch: Batch) -> Batch:
        """Return the transitions that the losses get. Replay keeps the game's own rewards."""
        if (scale := self.reward_scale) is not None:
            batch.reward = scale.apply_to(batch.reward, batch.discount)
            if inner := batch.extras.get(INNER):
                inner["reward"] = scale.apply_to(inner["reward"], inner["discount"])
        return batch

    def in_game_units(self, values: np.ndarray) -> np.ndarray:
        """Convert learned values [N] or [N, objectives]."""
        return np.asarray(values.astype(float) * self.reward_unit + self.value_baseline, np.float32)

    def scores_in_game_units(self, scores: np.ndarray, obs: Tree) -> np.ndarray:
        """Convert the `action_scores` [N, actions] of `obs`."""
        return self.in_game_units(scores)

    def _rank_attributes(self) -> Iterator[tuple[str, Any, str]]:
        """Yield each key, with its attribute's owner and name. Skip an owner that is None."""
        tables = [vars(base).get("rank_attributes", {}) for base in type(self).__mro__]
        for key, path in ChainMap(*tables).items():
            *owners, name = path.split(".")
            if (owner := reduce(getattr, owners, self)) is not None:
                yield key, owner, name


def prepare(learner: Learner, batch: Batch, sampler: str) -> Batch:
    """Return a batch of tensors as the learner's losses take it.

    Replayed sequences wait until the memories have been over them.
    """
    if learner.memories is not None and VALID in batch.extras:
        return batch
    batch = learner.as_learned(batch)
    batch.extras |= learner.prepare(batch, sampler)
    return batch


def values_of(learner: Learner, obs: Tree, action_mask: Tensor | None) -> np.ndarray:
    """Return `value` in the game's units."""
    return learner.in_game_units(learner.value(obs, action_mask).numpy(force=True))


def scores_of(learner: Learner, obs: Tree, action_mask: Tensor | None) -> np.ndarray | None:
    """Return `action_scores`, with values in the game's units."""
    if (scores := learner.action_scores(obs, action_mask)) is None:
        return None
    if learner.scores_are_values:
        return learner.scores_in_game_units(scores.numpy(force=True), obs)
    return scores.numpy(force=True)
