"""One environment, with everything that it returns copied, checked and added up."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.make import close_env, make_env
from lightning_rl.envs.readers import (
    BadOutput,
    observation_reader,
    read_events,
    read_mask,
    read_numbers,
    read_reward,
)
from lightning_rl.envs.records import EnvFailure, Episode, Step, View
from lightning_rl.errors import describe
from lightning_rl.spaces import action_decoder, choice_counts


class CheckedEnv:
    """Takes an algorithm's actions (see `action_decoder`) and keeps the current `view`.

    An environment may put `learning_reward` and `learning_terminated` into `info`. They are then
    learned from, while episodes still report the game's own reward and end. It may also put
    in `reward_components`, `episode_metrics` and `events`.
    """

    view: View

    def __init__(self, config: EnvConfig) -> None:
        self.env = make_env(config)
        self._weights = config.reward_weights
        self._read_observation = observation_reader(self.env.observation_space)
        self._decode = action_decoder(self.env.action_space)
        self._choices = choice_counts(self.env.action_space)
        self._masked: bool | None = None
        self._reward_shape: tuple[int, ...] | None = None
        self.rewards: Any = 0.0
        self.length = 0
        self.details: dict[str, float] = {}

    def reset(self, seed: int) -> None:
        try:
            # An environment may draw from its action space, as for an opponent's moves.
            self.env.unwrapped.action_space.seed(seed + 1)
            result = self.env.reset(seed=seed)
            if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
                raise BadOutput("reset must return (observation, info), as in Gymnasium")
            self.view = View(self._read_observation(result[0]), self._mask(result[1]), True)
        except Exception as error:
            raise failure_of(error, "reset") from error
        self.rewards, self.length, self.details = 0.0, 0, {}

    def step(self, action: Any) -> Step:
        try:
            result = self.env.step(self._decode(action))
            if len(result) != 5:
                raise BadOutput(
                    "step must return (observation, reward, terminated, truncated, info)"
                )
            obs, reward, terminated, truncated, info = result
            terminated, truncated = bool(terminated), bool(truncated)
            obs = self._read_observation(obs)
            mask = self._mask(info, terminated) if info or self._masked else None
            self.view = View(obs, mask, False)
            learned = reward = read_reward(reward)
            if getattr(reward, "shape", ()) != self._reward_shape:
                self._fix_reward_shape(reward)
            if "learning_reward" in info:
                learned = read_reward(info["learning_reward"], "learning_reward")
            events = self._read_reports(info) if info else ()
        except Exception as error:
            raise failure_of(error, "step") from error
        self.rewards = self.rewards + reward
        self.length += 1
        episode = self.episode() if terminated or truncated else None
        if info.get("learning_terminated"):
            terminated = True
        return Step(obs, mask, learned, terminated, truncated, episode, events)

    def episode(self, *, finished: bool = True) -> Episode:
        """Return the result of the episode so far."""
        objectives = tuple(self.rewards.tolist()) if np.ndim(self.rewards) else ()
        total = float(weigh(np.reshape(self.rewards, -1), self._weights))
        return Episode(total, self.length, objectives, finished, self.details.copy())

    def close(self) -> None:
        close_env(self.env)

    def _read_reports(self, info: dict[str, Any]) -> Sequence[dict[str, Any]]:
        for name, value in read_numbers(info.get("reward_components"), "reward_").items():
            self.details[name] = self.details.get(name, 0.0) + value
        self.details |= read_numbers(info.get("episode_metrics"))
        return read_events(info.get("events"))

    def _mask(self, info: dict[str, Any], terminated: bool = False) -> np.ndarray | None:
        mask = info.get("action_mask")
        if self._masked is None:
            self._masked = mask is not None
        if self._masked and terminated:  # Nothing follows, so no mask can matter.
            return np.ones(sum(self._choices), bool)
        if self._masked != (mask is not None):
            raise BadOutput("info['action_mask'] must come with every reset and step, or with none")
        return None if mask is None else read_mask(mask, self._choices)

    def _fix_reward_shape(self, reward: Any) -> None:
        if self._reward_shape is not None:
            raise BadOutput(f"reward is {reward}, but earlier ones had shape {self._reward_shape}")
        if self._weights is not None and len(self._weights) != np.size(reward):
            raise BadOutput(f"reward is {reward}, but data.env.reward_weights={self._weights}")
        self._reward_shape = np.shape(reward)


def weigh(rewards: np.ndarray, weights: list[float] | None) -> Any:
    """Turn rewards [..., objectives] into one number each."""
    return rewards.sum(axis=-1) if weights is None else (rewards * weights).sum(axis=-1)


def failure_of(error: Exception, call: str) -> EnvFailure:
    if isinstance(error, BadOutput):
        return EnvFailure(f"{error}.")
    return EnvFailure(f"its {call} raised {describe(error)}")
