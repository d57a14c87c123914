"""The environment, the buffer, and the pace between collecting and learning."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import gymnasium as gym
import pytorch_lightning as pl
import torch
from pytorch_lightning.trainer.states import TrainerFn

from lightning_rl.buffers.base import Buffer
from lightning_rl.buffers.sampling.held_out import checked_ranges
from lightning_rl.core.errors import UsageError, notices
from lightning_rl.core.seeds import spawn_seed
from lightning_rl.core.spaces import Roster, Spaces, padded, space_to_plain
from lightning_rl.core.tensor_codec import to_plain
from lightning_rl.envs.agents.config import AgentsConfig, WithState
from lightning_rl.envs.building.inspection import read_spaces
from lightning_rl.envs.config import NO_ENV, EnvConfig
from lightning_rl.logged.source import Logs
from lightning_rl.runs.migrations import upgraded_settings
from lightning_rl.settings import checks
from lightning_rl.settings.recording import (
    as_setting,
    explaining_arguments,
    init_parameters,
    refuse_changes,
)
from lightning_rl.training.action_range import range_for_new_run, unbounded_parts
from lightning_rl.training.data_defaults import (
    BUDGET,
    DEFAULT_TOTAL_STEPS,
    PACE,
    algorithm_defaults,
    buffer_settings,
    free_pace,
    pace_from,
    spaces_of_copies,
    stored_buffer,
)
from lightning_rl.training.dataset import (
    NO_LOADER_WORKERS,
    ExperienceDataset,
    PassThroughLoader,
)
from lightning_rl.training.needs import Needs
from lightning_rl.training.ranks import Ranks
from lightning_rl.training.update.item import Item

# Lightning's advice for data on disk and for supervised models; none of it holds here.
_MISPLACED_WARNINGS = (
    r".*`IterableDataset` has `__len__` defined",
    r".*does not have many workers",
    r".*number of training batches .* is smaller than the logging interval",
    r".*module\(s\) in eval mode at the start of training",
    r".*isinstance\(treespec, LeafSpec\)",
)


class RLDataModule(pl.LightningDataModule):
    """A round collects `steps_per_round` steps, then makes `updates_per_round` updates.

    Where those, `warmup_steps`, `batch_size`, the budget, the buffer or `env.num_envs` are not
    given, the algorithm chooses. A run that is resumed keeps its own.

    Args:
        env: The environment: a config, an id, or a function that makes one. A run that only
            learns from a `dataset` needs none.
        buffer: Where experience is kept; by default, the algorithm's choice.
        total_steps: The run ends with the first round that reaches this, over all ranks. There is
            no limit if only `total_episodes` is given.
        total_episodes: If set, it also ends with the first round that reaches this many episodes.
        warmup_steps: Steps before the first update, over all ranks.
        steps_per_round: Per rank, over all its environments.
        episodes_per_round: If set, a round ends as soon as this many episodes per rank have ended.
            To turn an algorithm's own choice of it off, give `steps_per_round`.
        updates_per_round: Minibatches learned from after each round. PPO has model.epochs instead.
        batch_size: Transitions in a minibatch, per rank.
        max_updates_per_item: Minibatches drawn at once, which bounds how stale priorities get.
        held_out: Keep a tenth of the steps out of training, for `val/loss`. Or which of each
            environment's every 1,000 steps, as in [[750, 800], [950, 1000]].
        test_episodes: Greedy episodes that `Trainer.validate` and `Trainer.test` play.
        num_workers: DataLoader workers. Only 0 is sound.
        dataset: Logged steps: a .npz file, a local Minari id, a dict of arrays, or a table (CSV,
            Parquet, a folder of them, a DataFrame). Without `dataset_share` or `total_updates`,
            they fill replay before the run.
        dataset_share: Keep them apart instead, and draw this share of each minibatch from them.
        total_updates: Make this many updates from them alone, each of which counts as a step. Any
            `total_steps` come afterwards, with a `dataset_share` of 0.5 by default.
        columns: A table's `observations`, `actions` and `reward`, by name; and if it has them, its
            `time`, `episode` and `terminated`.
        observation_space: With no `env`: a space, or a form such as {kind: Box, shape: [3]}.
        action_space: Likewise, as in {kind: Discrete, n: 2}. Minari and tables give both.
        agents: For an environment of several agents: which of them learn, and from what.

    Examples:
        >>> data = rl.RLDataModule("CartPole-v1", total_steps=50_000, batch_size=128)
    """

    warmup_steps: int
    steps_per_round: int
    episodes_per_round: int | None
    updates_per_round: int | None
    batch_size: int
    # The pace, budget and buffer that the algorithm would choose.
    defaults: dict[str, Any]
    # Whether some logged episodes are to be kept out of training, for estimates.
    holds_out_episodes = False
    spaces: Spaces
    dataset: ExperienceDataset

    @explaining_arguments
    def __init__(
        self,
        env: EnvConfig | str | dict[str, Any] | Callable[..., Any] | None = None,
        buffer: Buffer | None = None,
        *,
        total_steps: int | None = None,
        total_episodes: int | None = None,
        warmup_steps: int | None = None,
        steps_per_round: int | None = None,
        episodes_per_round: int | None = None,
        updates_per_round: int | None = None,
        batch_size: int | None = None,
        max_updates_per_item: int = 32,
        held_out: bool | list[list[int]] = False,
        test_episodes: int = 10,
        num_workers: int = 0,
        dataset: Any = None,
        columns: dict[str, Any] | None = None,
        dataset_share: float | None = None,
        total_updates: int | None = None,
        observation_space: Any = None,
        action_space: Any = None,
        agents: AgentsConfig | dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.env = _as_env_config(NO_ENV if env is None else env)
        self.agents = AgentsConfig.of(agents)
        # Whether the algorithm's critic wants the state of an environment of several agents.
        self.shows_state = False
        self.logged = None if dataset is None else Logs(dataset, columns)
        self.columns = None if self.logged is None else self.logged.columns
        if columns is not None and dataset is None:
            raise UsageError("data.columns needs a table. Give it as data.dataset.")
        self.total_updates = checks.optional_count("data.total_updates", total_updates)
        self.dataset_share = dataset_share
        if dataset_share is not None:
            checks.number("data.dataset_share", dataset_share, low=0, high=1, above=True)
        self.observation_space, self.action_space = observation_space, action_space
        if buffer is not None and not isinstance(buffer, Buffer):
            raise UsageError(f"data.buffer={buffer!r} is not a lightning_rl.Buffer.")
        self.buffer = buffer
        self.total_episodes = checks.optional_count("data.total_episodes", total_episodes)
        self.total_steps = checks.optional_count("data.total_steps", total_steps)
        # What was chosen for the user, and so is chosen again for the next run.
        self._chosen: dict[str, Any] = {}
        if not any(self._budget().values()):
            self._choose_budget({"total_steps": DEFAULT_TOTAL_STEPS})
        pace = (warmup_steps, steps_per_round, updates_per_round, batch_size, episodes_per_round)
        self._given_pace = {
            name: checks.count(f"data.{name}", value, low=int(name != "warmup_steps"))
            for name, value in zip(PACE, pace, strict=True)
            if value is not None
        }
        vars(self).update(pace_from({}, self._given_pace))
        self.max_updates_per_item = checks.count("data.max_updates_per_item", max_updates_per_item)
        self.held_out = held_out
        checked_ranges(held_out)
        self.test_episodes = checks.count("data.test_episodes", test_episodes)
        if num_workers:
            raise UsageError(f"data.num_workers={num_workers} is refused. {NO_LOADER_WORKERS}")
        self.num_workers = num_workers
        self.seed = self.first_test_seed = 0
        # What the weights that are to be used were made for, if there are any yet.
        self.policy_spaces: Spaces | None = None
        self._resumes = False
        self._fingerprint: str | None = None

    @property
    def collects(self) -> bool:
        """Whether the run takes steps of its own."""
        return bool(self.total_steps or self.total_episodes)

    @property
    def streams(self) -> int:
        """How many each rank has: one for each agent of each environment."""
        return self.env.num_envs * (len(self.spaces.agents.names) if self.spaces.agents else 1)

    def read_spaces(self) -> Spaces:
        if self.logged is None and (self.total_updates or self.dataset_share):
            key = "total_updates" if self.total_updates else "dataset_share"
            raise UsageError(f"data.{key} needs logged steps. Give them as data.dataset.")
        if self._chosen.get("num_envs") == self.env.num_envs and self.env.id != NO_ENV:
            spaces, copies = spaces_of_copies(self.env)
            self._choose_num_envs(copies)
            return spaces
        if self.env.id != NO_ENV:
            return read_spaces(self.env)
        if self.logged is None:
            raise UsageError("data.env.id is not set. Give it, or logs as data.dataset.")
        if self.collects:
            raise UsageError(
                "To learn from data.dataset alone, give the budget as data.total_updates, and no "
                "data.total_steps. To collect steps too, set data.env.id."
            )
        given = self.logged.spaces(self.observation_space, self.action_space)
        self.observation_space, self.action_space = given
        observation = padded(given[0], self.env.max_entities)
        return Spaces(observation, given[1], action_range=self.env.action_range)

    def setup(self, stage: str) -> None:
        assert self.trainer is not None
        for message in _MISPLACED_WARNINGS:
            warnings.filterwarnings("ignore", message)
        self.spaces = self.read_spaces()
        self.agents.require_fit(self.spaces.agents)
        if self.spaces.agents is not None:
            self._seat_agents(self.spaces.agents, is_fit=stage == TrainerFn.FITTING)
        if self.spaces.batch_size not in (None, self.env.num_envs):  # Its factory chose the size.
            self.env = replace(self.env, num_envs=self.spaces.batch_size)
        if self.env.action_range is None and unbounded_parts(self.spaces):
            self._choose_action_range(is_fit=stage == TrainerFn.FITTING)
        if stage == TrainerFn.FITTING:
            # What `seed_everything` or `torch.manual_seed` was last given. Every stream of the
            # run is spawned from it.
            self.seed = Ranks(self.trainer).first(torch.initial_seed) % 2**32
            if self._needs.on_policy and "updates_per_round" in self._given_pace:
                notices.warning(
                    "data.updates_per_round is not used: %s has model.epochs.", self._needs.name
                )

    def _seat_agents(self, roster: Roster, *, is_fit: bool) -> None:
        if self.shows_state != isinstance(self.env, WithState):
            self.env = (WithState if self.shows_state else EnvConfig)(**vars(self.env))
            self.spaces = self.read_spaces()
        trained = None if is_fit or self.policy_spaces is None else self.policy_spaces.agents
        policies = self.agents.policies_of(roster) if trained is None else trained.policies
        self.spaces = replace(self.spaces, agents=replace(roster, policies=policies))

    def _choose_action_range(self, *, is_fit: bool) -> None:
        chosen = None if self.policy_spaces is None else self.policy_spaces.action_range
        if chosen is None and is_fit and not self._resumes:
            logs = None if self.collects else self.logged
            chosen = range_for_new_run(self._needs, self.spaces, logs)
        self.env = replace(self.env, action_range=chosen)
        self.spaces = replace(self.spaces, action_range=chosen)

    def keep_env_settings(self, saved: Mapping[str, Any], *, had_masks: bool) -> None:
        """Take from a checkpoint what its networks and replay need, where it is not set here."""
        kept: dict[str, Any] = {
            name: saved.get(name) for name in EnvConfig.kept if getattr(self.env, name) is None
        }
        resumes = self.trainer is not None and self.trainer.state.fn == TrainerFn.FITTING
        if resumes and self.spaces.finds_masks and "find_masks" not in saved and not had_masks:
            notices.warning(
                "This run began when only a mask in info was obeyed, and so goes on without the "
                "environment's. A new run obeys it, and can take these weights as model.warm_start."
            )
            kept["find_masks"] = False
        self.env = replace(self.env, **kept)

    def take_defaults(self, needs: Needs, stored: Mapping[str, Any] | None = None) -> None:
        """Fill in what the user left open: from the `stored` settings, or else by `needs`."""
        self._needs = needs
        self.env = replace(self.env, signals=[*self.env.signals, *needs.signals])
        if self.logged is not None:
            self.logged.signals = needs.signals
        self.defaults = algorithm_defaults(needs, has_dataset=self.logged is not None)
        self._resumes = stored is not None
        preferred = self.defaults if stored is None else stored
        if self._chosen.get("budget") == self._budget():
            self._choose_budget(preferred)
        if not self.env.has_num_envs or self._chosen.get("num_envs") == self.env.num_envs:
            copies = needs.num_envs if self.collects else 1
            self._choose_num_envs(copies if stored is None else stored["env"]["num_envs"])
        pace = pace_from(preferred, self._given_pace, on_policy=needs.on_policy)
        has_own_round = any(name.endswith("_per_round") for name in self._given_pace)
        if not (self.env.lockstep or self._resumes or has_own_round):
            pace = free_pace(pace, self.env.num_envs, on_policy=needs.on_policy)
        vars(self).update(pace)
        given = None if self.buffer is self._chosen.get("buffer") else self.buffer
        if stored is not None:
            self.buffer = stored_buffer(given, stored["buffer"], needs.new_buffer())
        elif given is None:
            self.buffer = needs.new_buffer()
        self._chosen["buffer"] = self.buffer if given is None else None

    def _budget(self) -> dict[str, int | None]:
        return {name: getattr(self, name) for name in BUDGET}

    def _choose_budget(self, preferred: Mapping[str, Any]) -> None:
        self._chosen["budget"] = {name: preferred.get(name) for name in BUDGET}
        vars(self).update(self._chosen["budget"])

    def _choose_num_envs(self, copies: int) -> None:
        self.env = replace(self.env, num_envs=max(copies, self.env.workers))
        self._chosen["num_envs"] = self.env.num_envs

    def train_dataloader(self) -> PassThroughLoader:
        return PassThroughLoader(self.dataset)

    def val_dataloader(self) -> PassThroughLoader:
        """One batch: the seeds of the episodes to play."""
        return PassThroughLoader([self.episode_seeds("validation", self.test_episodes)])

    def test_dataloader(self) -> PassThroughLoader:
        """One batch: the seeds that `lightning-rl test` plays by default."""
        first = self.first_test_seed
        return PassThroughLoader([range(first, first + self.test_episodes)])

    def episode_seeds(self, purpose: str, episodes: int) -> range:
        first = spawn_seed(self.seed, purpose) % 2**30
        return range(first, first + episodes)

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        return batch.to(device) if isinstance(batch, Item) else batch

    def settings(self) -> dict[str, Any]:
        names = init_parameters(RLDataModule)
        settings = {name: as_setting(getattr(self, name, None)) for name in names}
        settings |= {"env": self.env.settings(), "buffer": None, "agents": self.agents.settings()}
        settings["dataset"] = None if self.logged is None else self.logged.name
        for name in ("observation_space", "action_space"):
            if isinstance(space := getattr(self, name), gym.Space):
                settings[name] = space_to_plain(space)
        if self.buffer is not None:
            settings["buffer"] = buffer_settings(self.buffer)
        del settings["num_workers"]
        return settings

    def plain_env_kwargs(self) -> dict[str, Any] | None:
        """Return the environment's arguments with the tuples and arrays that YAML would lose."""
        with suppress(UsageError):
            return dict(to_plain(self.env.kwargs))
        return None

    def state_dict(self) -> dict[str, Any]:
        is_online = hasattr(self, "dataset") and self.dataset.clock.steps > (
            self.total_updates or 0
        )
        state = {"seed": self.seed, "settings": self.settings(), "is_online": is_online}
        if self.logged is not None and hasattr(self, "dataset"):
            state["fingerprint"] = self._fingerprint if self._resumes else self.logged.fingerprint()
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self.trainer is None or self.trainer.state.fn != TrainerFn.FITTING:
            return
        saved, current = state_dict["settings"], self.settings()
        fixed = {"held_out": saved["held_out"], "agents": saved.get("agents")}
        self._fingerprint = state_dict.get("fingerprint")
        name = saved["dataset"]
        if not (self.logged and name and self.logged.is_same_as(name, self._fingerprint)):
            fixed["dataset"] = name
        offline = saved["total_updates"]
        if self.total_updates is None or not offline or state_dict["is_online"]:
            fixed["total_updates"] = offline
        if not offline and None in (saved["dataset_share"], self.dataset_share):
            fixed["dataset_share"] = saved["dataset_share"]
        refuse_changes("data.", fixed, current)
        refuse_changes("data.buffer.", saved["buffer"], current["buffer"], ["init_args"])
        arguments = upgraded_settings(type(self.buffer), saved["buffer"]["init_args"])
        self.dataset.buffer.check_resumes(arguments)
        self.seed = state_dict["seed"]


def _as_env_config(env: Any) -> EnvConfig:
    if isinstance(env, EnvConfig):
        return env
    if isinstance(env, dict):
        return EnvConfig.from_settings(env)
    return EnvConfig(factory=env) if callable(env) else EnvConfig(id=env)
