"""Puts a run's logged steps where it learns from them."""

from typing import Any

import numpy as np
import pytorch_lightning as pl

from lightning_rl.buffers.mixture import Mixture
from lightning_rl.core import nested
from lightning_rl.core.errors import UsageError, notices
from lightning_rl.core.records import Steps
from lightning_rl.envs.config import NO_ENV
from lightning_rl.envs.conventions import Conventions, find_conventions
from lightning_rl.envs.reading.masks import mask_key
from lightning_rl.envs.records import weigh
from lightning_rl.logged.columns import LEARNING_REWARDS, MASKS, NEXT_MASKS, SIGNALS
from lightning_rl.logged.estimating.episodes import FEWEST_EPISODES, Episodes, episode_starts
from lightning_rl.logged.estimating.estimate import QUICK, obstacle_to_estimating
from lightning_rl.networks.scaling.multipliers import COSTS
from lightning_rl.system.text import say
from lightning_rl.training.context import data_of, learner_of
from lightning_rl.training.datamodule import RLDataModule
from lightning_rl.training.learner import Learner
from lightning_rl.training.ranks import Ranks

_ROWS_PER_PIECE = 2048
# At most one in this many logged steps is held out for estimates.
_HELD_OUT_ONE_IN = 5


class LoggedSteps:
    """Loads `data.dataset` in the form of the environment's own steps, or refuses it.

    Attributes:
        form: what checkpoints keep of how it was loaded, since a resume may bring an environment.
    """

    def __init__(self) -> None:
        self.form: dict[str, Any] = {}
        self._env: Conventions | None = None
        self._extras: set[str] | None = None
        self._samples: tuple[Episodes, Episodes | None] | None = None

    def look_at_env(self, data: RLDataModule) -> None:
        if data.logged is not None and data.env.id != NO_ENV:
            self._env = find_conventions(data.env, data.spaces)

    def load(self, trainer: pl.Trainer) -> None:
        data, learner, env = data_of(trainer), learner_of(trainer), self._env
        steps, key = self._read(trainer)
        holds_out = self.form.get("holds_out", False) if self.form else data.holds_out_episodes
        holds_out = holds_out and _can_hold_out(trainer, steps)
        if holds_out or learner.limits:
            self._samples = _sample(data, steps, holds_out=holds_out)
        _keep_table(trainer)
        learned = None if env is None else _learning_rewards(steps, env)
        has_masks = steps.action_mask is not None
        self.form = {"has_masks": has_masks, "has_game_rewards": learned is None}
        self.form["holds_out"] = holds_out
        reward = steps.reward if learned is None else learned
        steps.reward = as_learned(learner, reward, data.env.reward_weights)
        costs = {COSTS: steps.extras[SIGNALS]} if learner.limits else {}
        steps.extras = learner.logged_extras(len(reward))
        if learner.sequences is not None:
            ended = steps.terminated | steps.truncated
            steps.extras |= learner.sequences.logged_extras(ended, learner.state_size)
        self._extras = set(steps.extras)
        steps.extras |= costs
        learner.has_action_masks = has_masks and key is None  # Else an observation is enough.
        _fill_buffer(data, steps)

    def trained_on(self, trainer: pl.Trainer) -> Episodes:
        """Return some of the episodes that are learned from, for estimates."""
        return self._sampled(trainer)[0]

    def held_out(self, trainer: pl.Trainer) -> Episodes | None:
        if not self.form.get("holds_out"):
            return None
        try:
            return self._sampled(trainer)[1]
        except UsageError as error:  # A resume has its replay, and may well have lost the file.
            notices.warning("Nothing is evaluated, as %s", error)
            return None

    def _sampled(self, trainer: pl.Trainer) -> tuple[Episodes, Episodes | None]:
        if self._samples is None:
            holds_out = self.form.get("holds_out", False)
            self._samples = _sample(data_of(trainer), self._read(trainer)[0], holds_out=holds_out)
        return self._samples

    def _read(self, trainer: pl.Trainer) -> tuple[Steps, str | None]:
        """Return the steps, and the key under which their observations hold any masks."""
        data, env = data_of(trainer), self._env
        assert data.logged is not None
        obeys = data.env.find_masks is not False and (env is None or env.has_masks)
        key = mask_key(data.spaces.observation, data.spaces.action) if obeys else None
        return data.logged.read(data.spaces, Ranks(trainer).per_machine, mask_key=key), key

    def require_fit(self, trainer: pl.Trainer) -> None:
        """Refuse logs that the environment's steps would contradict, before there are any."""
        data, learner, env = data_of(trainer), learner_of(trainer), self._env
        is_online = learner.clock.steps > (data.total_updates or 0)
        if env is None or is_online or not (self.form or data.collects):
            return
        if self.form.get("has_masks", bool(learner.has_action_masks)) != env.has_masks:
            raise UsageError(
                f"The environment has action masks, and data.dataset has none. Add {MASKS} and "
                f"{NEXT_MASKS} to it, all true where they are not known, and start a new run."
                if env.has_masks
                else "data.dataset has action masks, and the environment has none. Give them in "
                f"its info['action_mask'], or remove {MASKS} and {NEXT_MASKS} from the dataset."
            )
        if data.collects and env.reward_maps != () and self.form.get("has_game_rewards"):
            raise UsageError(
                "The environment or a wrapper sets info['learning_reward'], but data.dataset's "
                "rewards are the game's own, so replay would mix two units. Remove that wrapper, "
                f"or start a new run with the environment and the array {LEARNING_REWARDS}."
            )

    def require_same_extras(self, own: Steps) -> None:
        if self._extras not in (None, set(own.extras)):
            raise UsageError(
                f"The algorithm's `act` gives the extra fields {sorted(own.extras)}, which "
                "data.dataset lacks. Give them from its `logged_extras`."
            )


def _keep_table(trainer: pl.Trainer) -> None:
    """Say what was inferred from a table, and give the policy its columns."""
    logs, learner = data_of(trainer).logged, learner_of(trainer)
    if logs is None or logs.table is None or logs.table.schema is None:
        return
    if learner.table_schema is not None:
        learner.table_schema.require_same(logs.table.schema)
    learner.table_schema = logs.table.schema
    if trainer.is_global_zero:
        say(f"{logs.name}: {logs.table.account}")


def _can_hold_out(trainer: pl.Trainer, steps: Steps) -> bool:
    data, fewest = data_of(trainer), _HELD_OUT_ONE_IN * FEWEST_EPISODES
    rows = 2 * data.batch_size
    obstacle: str | None = f"Holding some out takes logs of {fewest} episodes and {rows:,} steps."
    if np.count_nonzero(episode_starts(steps)) >= fewest and len(steps.reward) >= rows:
        has_memory = learner_of(trainer).sequences is not None
        obstacle = obstacle_to_estimating(_held_out(data, steps), has_memory=has_memory)
    if obstacle and trainer.is_global_zero:
        notices.warning("The run has no environment, and is not evaluated. %s", obstacle)
    return obstacle is None


def _held_out(data: RLDataModule, steps: Steps) -> Episodes:
    most = min(len(steps.reward) // _HELD_OUT_ONE_IN, QUICK.steps)
    return Episodes.sample_of(steps, data.spaces, data.env.reward_weights, most)


def _sample(
    data: RLDataModule, steps: Steps, *, holds_out: bool
) -> tuple[Episodes, Episodes | None]:
    """Return episodes to learn from, and any held out. `steps.valid` then leaves those out."""
    held_out = _held_out(data, steps) if holds_out else None
    if held_out is not None:
        steps.valid = np.ones(len(steps.reward), bool)
        steps.valid[held_out.rows] = False
    return Episodes.sample_of(steps, data.spaces, data.env.reward_weights, QUICK.steps), held_out


def _learning_rewards(steps: Steps, env: Conventions) -> np.ndarray | None:
    """Return what the environment would have given to learn from, if that can be known."""
    if env.reward_maps is None:
        return steps.extras.get(LEARNING_REWARDS)
    reward: np.ndarray = steps.reward
    for function in env.reward_maps:
        reward = function(reward)
    return reward.astype(np.float32)


def _fill_buffer(data: RLDataModule, steps: Steps) -> None:
    rows, buffer = len(steps.reward), data.dataset.buffer
    if isinstance(buffer, Mixture):
        buffer = buffer.make_room(rows)
    elif rows > (capacity := getattr(buffer, "capacity", rows)):
        raise UsageError(
            f"data.dataset has {rows} rows, but data.buffer.capacity={capacity}. Raise that, or "
            "keep the dataset apart with data.dataset_share."
        )
    for start in range(0, rows, _ROWS_PER_PIECE):
        piece = nested.take_rows(vars(steps), slice(start, start + _ROWS_PER_PIECE))
        buffer.extend(Steps(**piece), 1)


def as_learned(learner: Learner, reward: np.ndarray, weights: list[float] | None) -> np.ndarray:
    """Return rewards [M] or [M, objectives] in the form that the learner learns from."""
    if learner.vector_reward:
        return reward.reshape(len(reward), -1)
    if reward.ndim > 1 or weights:
        reward = weigh(reward.reshape(len(reward), -1), weights)
    return reward
