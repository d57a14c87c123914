"""The base of every algorithm."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, cast

import gymnasium as gym
import numpy as np
import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from pytorch_lightning.trainer.states import TrainerFn
from torch import Tensor, nn
from torchmetrics import Metric

from lightning_rl.buffers.base import Buffer
from lightning_rl.buffers.prioritized import PrioritizedReplayBuffer
from lightning_rl.buffers.sequences import Sequences
from lightning_rl.core.actions import action_shape, amount_count, choice_counts
from lightning_rl.core.errors import UsageError, describe, notices
from lightning_rl.core.nested import Tree, map_leaves
from lightning_rl.core.records import Actions, Batch
from lightning_rl.core.seeds import spawn_seed
from lightning_rl.core.spaces import Spaces, without_keys
from lightning_rl.functional.branches import best_choices, by_branch
from lightning_rl.functional.distributions import gumbel_like
from lightning_rl.networks.encoders import Encoder, has_vectors
from lightning_rl.networks.frozen import keep_eval_mode
from lightning_rl.networks.vision.images import CHANNEL_ORDERS, ImagePlan
from lightning_rl.schedules import Clock
from lightning_rl.settings import checks
from lightning_rl.settings.checks import AUTO
from lightning_rl.settings.class_paths import ClassSpec
from lightning_rl.settings.defaults import recording_settings
from lightning_rl.system import ram
from lightning_rl.system.transfers import send
from lightning_rl.training import compatibility
from lightning_rl.training.agent import prepare
from lightning_rl.training.collecting.collector import Collector
from lightning_rl.training.context import callbacks_of, data_of, timing
from lightning_rl.training.data_defaults import DEFAULT_PACE, DEFAULT_TOTAL_STEPS
from lightning_rl.training.dataset import Item
from lightning_rl.training.lightning import internals, refusals
from lightning_rl.training.module.auto_compiling import compiles
from lightning_rl.training.module.averaged import Averaged
from lightning_rl.training.module.held_out_loss import held_out_losses
from lightning_rl.training.module.reward_units import RewardUnits
from lightning_rl.training.ranks import leave_group_at_exit
from lightning_rl.training.reporting.defaults import default_reports
from lightning_rl.training.reporting.evaluator import log_score, score_episodes
from lightning_rl.training.reporting.log import log_charts, log_config
from lightning_rl.training.run_config import config_of
from lightning_rl.training.saving import weights
from lightning_rl.training.update.losses import LossSpec
from lightning_rl.training.update.updater import Updater


class Algorithm(Averaged, RewardUnits, ABC):
    """A subclass gives its networks, its way to act and its losses; the loop does the rest.

    Its constructor's arguments are recorded for checkpoints, so they should be plain values.

    Args:
        gamma: The discount.
        n_step: Rewards summed before a target bootstraps.
        compile: Compile the whole update. It needs a C++ compiler, and takes a while at the start.
            "auto" does so on a CPU, if there is a compiler and the run is long enough to gain.
        encoder: A module of your own in place of the encoder chosen from the observation space:
            `{class_path: ..., init_args: {...}}` or a class. It is given the space first.
        channels: Where images have their channels: "auto", "first", "last", or "none" to flatten.
        convolutions: The layers that read an image, each as [channels, kernel, stride]. By default
            the Nature CNN, or one small layer for a tiny grid.
        image_features: The width of a fully connected layer after each image's convolutions.
        normalize_observations: Standardise vector observations by their running statistics. "auto"
            does so where there are any, unless the `encoder` is your own.
        clip_observations: If set, standardised numbers are cut to this size. Otherwise those past
            10 grow by their logarithm.
        normalize_images: Standardise each pixel likewise, so that small moving things stand out.
            "auto" only rescales an image that is far dimmer or brighter than its space suggests.
        normalize_rewards: Learn from rewards divided by their running size. Values are still given
            in the game's units. "auto" does so unless another setting is in those units.
        center_rewards: With that, also take a running baseline off the values, so that an offset
            in the rewards does not matter either.
        average_updates: The policy that is evaluated and saved is the average of the weights over
            about this many updates, or over the last tenth of the run if that is less. None gives
            the latest weights.
        warm_start: A checkpoint whose weights a new run starts from.

    Examples:
        >>> model: rl.Algorithm = rl.DQN(gamma=0.9, n_step=3, normalize_rewards=True)
    """

    # The kinds of action space that the algorithm can act in.
    action_spaces: ClassVar[tuple[type, ...]] = (gym.spaces.Discrete,)
    # Whether `Batch.reward` keeps its objectives apart, as [B, objectives].
    vector_reward: ClassVar[bool] = False
    # The arguments that may change when a run resumes. A change to any other is refused.
    adjustable: ClassVar[tuple[str, ...]] = ("gamma", "compile")

    # Whether it only sets a score to beat, so that nothing recommends or exports it.
    is_baseline: ClassVar[bool] = False
    # Whether it learns only from its latest round; see `OnPolicyAlgorithm`.
    on_policy: ClassVar[bool] = False
    # Whether it can learn from steps of its own, and not from logged ones alone.
    learns_online: ClassVar[bool] = True
    # The arguments of `RLDataModule` that it takes where the user gives none.
    default_pace: ClassVar[dict[str, int]] = DEFAULT_PACE
    default_num_envs: ClassVar[int] = 1
    default_total_steps: ClassVar[int] = DEFAULT_TOTAL_STEPS
    # If set, this is its budget instead, where it is given a dataset.
    default_total_updates: ClassVar[int | None] = None

    # Whether "auto" leaves well scaled observations alone, since a random prior grows with them.
    keeps_good_units: ClassVar[bool] = False
    # Whether the layers that read an image are normalised.
    layer_norm: ClassVar[bool] = False
    # Whether `action_scores` are values, and not chances.
    scores_are_values: ClassVar[bool] = True
    # Its losses' metrics that are values, and so are logged in the game's units.
    value_metrics: ClassVar[tuple[str, ...]] = ("q", "td_error")
    # Those that it logs as NAME_0, NAME_1 and so on: for each objective, and for each action.
    objective_metrics: ClassVar[tuple[str, ...]] = ()
    action_metrics: ClassVar[tuple[str, ...]] = ()

    settings: dict[str, Any]
    # Whether one of its settings is a return, which scaled rewards would give another meaning.
    has_setting_in_reward_units = False
    # Keys of the observation that it acts without.
    critic_keys: Sequence[str] = ()
    # With a memory: the runs of steps that it learns from, and the length of its state.
    sequences: Sequences | None = None
    state_size = 0
    # Whether `as_learned` needs the steps inside each n-step window.
    reads_inner_steps = False
    most_updates_per_item: int | None = None
    has_action_masks: bool | None = False
    # Whether it is scored and served by its best actions, or by its draws. Evaluations decide.
    deterministic = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "__init__" in vars(cls):
            cls.__init__ = recording_settings(cls.__init__)  # type: ignore[method-assign]

    @recording_settings
    def __init__(
        self,
        *,
        gamma: float = 0.99,
        n_step: int = 1,
        compile: bool | str = AUTO,
        encoder: dict[str, Any] | str | type | None = None,
        channels: str = "auto",
        convolutions: Sequence[Sequence[int]] | None = None,
        image_features: int | None = None,
        normalize_observations: bool | str = AUTO,
        clip_observations: float | None = None,
        normalize_images: bool | str = AUTO,
        normalize_rewards: bool | str = AUTO,
        center_rewards: bool = True,
        average_updates: int | None = 2000,
        warm_start: str | None = None,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.gamma = checks.number("model.gamma", gamma, low=0, high=1)
        self.n_step = checks.count("model.n_step", n_step)
        self._compile = checks.flag_or_auto("model.compile", compile)
        self.compiled = self._compile is True
        self._was_compiled: bool | None = None
        self.warm_start = warm_start
        self._encoder = encoder
        self.channel_order = checks.choice("model.channels", channels, CHANNEL_ORDERS)
        self._images = ImagePlan(convolutions, image_features, normalize_images, self.layer_norm)
        given = {"normalize_observations": normalize_observations}
        given |= {"normalize_rewards": normalize_rewards}
        scaling = weights.scaling_for(given, warm_start)
        self.settings |= {name: x for name, x in scaling.items() if x != given[name]}
        self._normalize, self._scales_rewards = scaling.values()
        self._clip_observations = checks.limit("model.clip_observations", clip_observations)
        self._centers_rewards = checks.flag("model.center_rewards", center_rewards)
        self.reward_scale = None
        self.average_updates = checks.optional_count("model.average_updates", average_updates)
        self.hparams.update(self.settings)

        self.clock = Clock()
        self.rng = np.random.default_rng(0)  # Reseeded for each run and rank.
        self.spaces: Spaces | None = None
        self.env_settings: dict[str, Any] | None = None
        self.env_kwargs: dict[str, Any] | None = None
        self._updater: Updater | None = None

    # What a subclass gives. Observations are trees of [N, ...] in the environment's dtypes, and an
    # action mask is [N, choices] or None: arrays in `act`, and tensors everywhere else.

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

    def remember(self, obs: Tree, state: Tensor) -> tuple[Tensor, Tensor]:
        """With `sequences`, return what is seen [N, F] and the next state [N, state_size].

        What is seen takes the place of `obs` in `act`, `greedy` and `value`. An episode starts with
        a state of zeros.
        """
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
        """Return each choice's value or chance [N, choices], for overlays and plots."""
        return None

    def action_chances(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        """Return each choice's chance [N, choices] under `sampled_actions`."""
        assert self.spaces is not None
        counts, best = choice_counts(self.spaces.action), self.greedy(obs, action_mask)
        branches = best.reshape(len(best), -1).long().unbind(dim=1)
        return torch.cat(list(map(F.one_hot, branches, counts)), dim=1).float()

    @torch.no_grad()
    def sampled_actions(
        self, rng: np.random.Generator, obs: Tree, action_mask: np.ndarray | None
    ) -> np.ndarray:
        """Draw actions from the trained policy. Unlike `act`, it changes nothing."""
        assert self.spaces is not None
        if amount_count(space := self.spaces.action):
            return self.greedy_actions(obs, action_mask)
        log_p = self.action_chances(*self.tensors((obs, action_mask))).log().numpy(force=True)
        choices = best_choices(log_p + rng.gumbel(size=log_p.shape), choice_counts(space), None)
        return choices.reshape(-1, *action_shape(space))

    def draw(self, obs: Tree, action_mask: Tensor | None) -> Tensor:
        """`sampled_actions` for tensors, from torch's generator. An export traces it."""
        assert self.spaces is not None
        if amount_count(space := self.spaces.action):
            raise NotImplementedError(f"{type(self).__name__} has no `draw` for continuous actions")
        log_p = self.action_chances(obs, action_mask).log()
        noisy = log_p + gumbel_like(log_p)
        return by_branch(noisy, choice_counts(space), action_mask, -torch.inf).argmax(dim=2)

    @property
    def is_still_exploring(self) -> bool:
        """Whether its draws hold exploration that a schedule has yet to take away."""
        return False

    def pictures(self, obs: Tree) -> dict[str, Tensor]:
        """Return images [H, W] or [H, W, 3] from 0 to 1, for `obs` [1, ...], to log as plots."""
        return {}

    def rank_state(self) -> dict[str, Any]:
        """Return the state that differs between ranks. Shared state belongs in torch buffers."""
        return {"rng": self.rng}

    def load_rank_state(self, state: dict[str, Any]) -> None:
        self.rng = state["rng"]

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

    @torch.no_grad()
    def greedy_actions(self, obs: Tree, action_mask: np.ndarray | None) -> np.ndarray:
        """`greedy`, from arrays to an array."""
        return self.greedy(*self.tensors((obs, action_mask))).numpy(force=True)

    def updates_in(self, batch: Batch) -> int:
        """Return how many minibatches the `batch` given to `prepare` holds."""
        return len(batch.weight) // data_of(self.trainer).batch_size

    def make_encoder(self, *, for_acting: bool = False) -> Encoder:
        """Return a new encoder, as the settings ask for. One for acting lacks `critic_keys`."""
        assert self.spaces is not None, "Encoders are made in build()."
        unseen = self.critic_keys if for_acting else ()
        space, custom = without_keys(self.spaces.observation, unseen), None
        if self._encoder is not None:
            spec = ClassSpec.parse("model.encoder", self._encoder, nn.Module)
            custom = spec.build("model.encoder", space)
            keep_eval_mode(custom)
        is_apt = custom is None and has_vectors(space, self.channel_order)
        return Encoder(
            self.spaces.observation,
            channels=self.channel_order,
            normalize=self._normalize if is_apt else self._normalize is True,
            starts_on=not self.keeps_good_units,
            clip=self._clip_observations,
            staged=self.on_policy,
            images=self._images,
            custom=custom,
            unseen=unseen,
        )

    # What the loop asks.

    def updates_per_round(self) -> int:
        return cast(int, data_of(self.trainer).updates_per_round)

    def start_learning(self, rounds: int) -> int:
        """Return how many updates are due for the steps just collected, which make up `rounds`."""
        return rounds * self.updates_per_round()

    # Lightning's hooks.

    def __setattr__(self, name: str, value: Any) -> None:
        if name == internals.HOOK_NAME:  # `nn.Module` is slow to do it.
            vars(self)[name] = value
        else:
            super().__setattr__(name, value)

    def log(
        self,
        name: str,
        value: Any,
        prog_bar: bool = False,
        logger: bool | None = None,
        on_step: bool | None = None,
        on_epoch: bool | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        """As Lightning's, with a logging period for an epoch. A `Metric` is computed for each."""
        if isinstance(value, Metric):
            kwargs["metric_attribute"] = kwargs.get("metric_attribute") or name
            if on_step is None and on_epoch is not False:
                on_step, on_epoch = False, True
        kwargs["batch_size"] = kwargs.get("batch_size") or 1
        super().log(name, value, prog_bar, logger, on_step, on_epoch, *args, **kwargs)

    def configure_callbacks(self) -> list[pl.Callback]:
        compatibility.check_datamodule(self.trainer)
        refusals.check_callbacks(self.trainer)
        self.settle_defaults()
        needed = [*default_reports(self.trainer), Collector()]
        return [x for x in needed if not any(callbacks_of(self.trainer, type(x)))]

    def setup(self, stage: str) -> None:
        data = data_of(self.trainer)
        if self.trainer.world_size > 1:
            leave_group_at_exit()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(spawn_seed(data.seed, "weights"))
            self.build_for(data.spaces)
        if stage == TrainerFn.FITTING:
            compatibility.check_trainer(self.trainer, compiled=self._compile is True)
            self._was_compiled = None
            self.clock = data.new_clock()
            self.env_settings, self.env_kwargs = data.env.settings(), data.plain_env_kwargs()
            self.loss_specs = self.losses()
            data.attach(self, compatibility.samplers_of(self.loss_specs))

    def build_for(self, spaces: Spaces) -> None:
        """Build the networks, unless they are built already for the same spaces."""
        if self.spaces is None:
            compatibility.check_action_space(type(self), spaces.action)
            self.spaces = spaces
            is_apt = not self.has_setting_in_reward_units
            if self._scales_rewards is True or (self._scales_rewards == AUTO and is_apt):
                self.make_reward_scale()
            try:
                self.build(spaces)
            except BaseException as error:
                self.spaces = None
                if isinstance(error, RuntimeError) and "allocate memory" in str(error):
                    raise UsageError(
                        "The networks do not fit in memory. Make them smaller."
                    ) from error
                raise
            if self.training:  # Or else the user has switched the whole model.
                keep_eval_mode(self)
            self.eval()
        else:
            compatibility.check_same_spaces(self.spaces, spaces)

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        return [spec.optimizer.build(spec.parameters) for spec in self.loss_specs.values()]

    def on_fit_start(self) -> None:
        if self._compile == AUTO:
            self.compiled = compiles(self.trainer, self._was_compiled)
        self.start_from_weights()
        self.start_averaging()

    def on_train_start(self) -> None:
        ram.keep_freed_memory()
        if self.trainer.is_global_zero:
            log_charts(self.trainer)
        if self.trainer.enable_autolog_hparams and self.trainer.is_global_zero:
            log_config(self.trainer, config_of(self.trainer))
        self._updater = Updater(
            self.trainer,
            self.loss_specs,
            self.after_update,
            compiled=self.compiled,
            on_failure=self._go_on_uncompiled if self._compile == AUTO else None,
        )

    def _go_on_uncompiled(self, failure: Exception) -> None:
        if self.compiled:
            notices.warning(
                "Compiling failed, so the run goes on without: %s",
                describe(failure.__cause__ or failure).partition("\n")[0],
            )
        self.compiled = False

    def on_train_end(self) -> None:
        super().on_train_end()
        self._updater = None

    def training_step(self, item: Item, batch_idx: int) -> dict[str, float] | None:
        if not item.updates:
            return None
        assert self._updater is not None
        due = [name for name, spec in self.loss_specs.items() if spec.is_due(self.clock)]
        with timing(self.trainer, "updating"), self._updater.best_library():
            with torch.no_grad():
                for sampler, batch in item.batches.items():
                    item.batches[sampler] = prepare(self, batch, sampler)
            means = self._updater.learn(item, self.clock, due)
            self.update_average(item.updates)
        self.after_item(means, item.updates)
        return self._means_in_game_units(means) | held_out_losses(self, due, item.updates)

    def validation_step(self, seeds: range, batch_idx: int) -> Any:
        log_score(self, "validation", score := score_episodes(self, seeds, as_evaluation=True))
        return score

    def test_step(self, seeds: range, batch_idx: int) -> Any:
        log_score(self, "test", score := score_episodes(self, seeds))
        return score
