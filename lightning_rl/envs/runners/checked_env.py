"""One environment, with everything that it returns copied, checked and added up."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lightning_rl.core.actions import action_decoder, discrete_counts, joined_mask
from lightning_rl.core.nested import Tree, map_leaves
from lightning_rl.core.spaces import LEAF_SPACES, padded
from lightning_rl.envs.agents.table import Table
from lightning_rl.envs.building.make import claim, close_env, make_env
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.reading import readers
from lightning_rl.envs.reading.readers import BadOutput, read_events, read_mask, read_reward
from lightning_rl.envs.reading.signals import read_signal, with_cost_in_info
from lightning_rl.envs.records import ENV_ERRORS, Episode, View, failure_of, weigh
from lightning_rl.envs.state.seeding import Seeder
from lightning_rl.envs.timeout import limited


class Step(NamedTuple):
    """What is learned from one step, and the episode if this step ended it."""

    next_obs: Tree
    next_action_mask: np.ndarray | None
    reward: Any
    terminated: bool
    truncated: bool
    episode: Episode | None
    events: Sequence[dict[str, Any]] = ()


class CheckedEnv:
    """Takes an algorithm's actions (see `action_decoder`) and keeps the current `view`.

    An environment may put `learning_reward` and `learning_terminated` into `info`. They are then
    learned from, while episodes still report the game's own reward and end. It may also put
    in `reward_components`, `episode_metrics` and `events`.

    Args:
        env: The environment of `config`, if it has been made already.
    """

    def __init__(self, config: EnvConfig, env: Any = None) -> None:
        self.env = make_env(config) if env is None else env
        claim(self.env)
        self.config, self._weights = config, config.reward_weights
        self._seeder = Seeder(self.env)
        self._step = limited(self.env.step, config.step_timeout)
        self._reset = limited(self.env.reset, config.step_timeout)
        space = padded(self.env.observation_space, config.max_entities)
        self.read_observation = readers.observation_reader(space)
        self.has_parts = not isinstance(self.env.observation_space, LEAF_SPACES)
        self._copy = self.read_observation if self.has_parts else np.array
        if isinstance(self.env, Table):  # It has checked each agent's part.
            self._copy = partial(map_leaves, np.ndarray.copy)
        self.decode = action_decoder(self.env.action_space, config.action_range)
        self._counts = discrete_counts(self.env.action_space)
        self._masked: bool | None = None
        self._reward_shape: tuple[int, ...] | None = None
        self.rewards: Any = 0.0
        self.length = 0
        self.details: dict[str, float] = {}
        # The latest step's numbers, and the details that they add to.
        self.signals = [0.0] * len(config.signals)
        self._signal_columns = list(map(readers.column_name, config.signals))

    @property
    def view(self) -> View:
        return View(self.read_observation(self.obs), self.mask, not self.length)

    def reset(self, seed: int) -> None:
        try:
            self._seeder(seed)
            readers.check_form(result := self._reset(seed=seed), 2, readers.RESET_FORM)
            self.obs, self.mask = self.read_observation(result[0]), self._mask(result[1])
        except ENV_ERRORS as error:
            raise failure_of(error, "reset", f"seed={seed}") from error
        self.rewards, self.length, self.details = 0.0, 0, {}

    def step(self, action: Any) -> Step:
        return self.checked_play(self.decode(action))

    def checked_play(self, member: Any) -> Step:
        _, *rest = self.play(member)
        try:
            return Step(self.view.obs, *rest)
        except BadOutput as error:
            raise failure_of(error, "step") from error

    def play(self, member: Any) -> tuple[Any, ...]:
        """Take a member of the action space, and return the fields of a `Step`.

        An observation without parts is only copied, for the caller to check with its neighbours.
        """
        try:
            result = self._step(member)
            if not (type(result) is tuple and len(result) == 5 and type(result[4]) is dict):
                readers.check_form(result := with_cost_in_info(result), 5, readers.STEP_FORM)
            obs, reward, terminated, truncated, info = result
            terminated, truncated = bool(terminated), bool(truncated)
            self.obs = obs = self._copy(obs)
            if not (type(reward) is float and self._reward_shape == () and -1e38 < reward < 1e38):
                reward = self._read_reward(reward)
            learned, has_ended, events = reward, terminated or truncated, None
            if info or self._masked:
                self.mask = self._mask(info, terminated)
                if "learning_reward" in info:
                    learned = read_reward(info["learning_reward"], "learning_reward")
                terminated = terminated or bool(info.get("learning_terminated"))
                events = self._read_reports(info)
            if self._signal_columns:
                self._read_signals(info)
        except ENV_ERRORS as error:
            raise failure_of(error, "step", f"the action {member!r}") from error
        self.rewards = self.rewards + reward
        self.length += 1
        episode = self.episode() if has_ended else None
        return obs, self.mask, learned, terminated, truncated, episode, events or ()

    def episode(self, *, finished: bool = True) -> Episode:
        """Return the result of the episode so far."""
        total, objectives = self.rewards, ()
        if not isinstance(total, float) or self._weights is not None:
            objectives = tuple(total.tolist()) if np.ndim(total) else ()
            total = float(weigh(np.reshape(total, -1), self._weights))
        return Episode(total, self.length, objectives, finished, self.details.copy())

    def close(self) -> None:
        close_env(self.env, self.config.step_timeout)

    def _read_reward(self, value: Any) -> Any:
        reward = read_reward(value)
        if getattr(reward, "shape", ()) != self._reward_shape:
            readers.check_reward_shape(reward, self._reward_shape, self._weights)
            self._reward_shape = np.shape(reward)
        return reward

    def _read_reports(self, info: dict[str, Any]) -> Sequence[dict[str, Any]]:
        for _, report, name, column, sums in readers.reported(info, self.config.info_keys):
            number = readers.as_number(report[name])
            if number is not None and column not in self._signal_columns:
                self.details[column] = self.details.get(column, 0.0) + number if sums else number
        return read_events(info.get("events"))

    def _read_signals(self, info: dict[str, Any]) -> None:
        self.signals = [read_signal(info, name) for name in self.config.signals]
        for column, number in zip(self._signal_columns, self.signals, strict=True):
            self.details[column] = self.details.get(column, 0.0) + number

    def _mask(self, info: dict[str, Any], terminated: bool = False) -> np.ndarray | None:
        mask = info.get("action_mask")
        if mask is None and self.config.find_masks is not False:
            mask = info.get("action_masks")
        if self._masked is None:
            self._masked = mask is not None
        if self._masked and terminated:  # Nothing follows, so no mask can matter.
            return np.ones(sum(self._counts), bool)
        if self._masked != (mask is not None):
            raise BadOutput(readers.MASK_COMES_ALWAYS)
        if mask is None:
            return None
        return read_mask(joined_mask(mask, self.env.action_space), self._counts)
