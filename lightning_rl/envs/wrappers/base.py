"""What the wrappers share."""

from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np

from lightning_rl.core.actions import action_decoder, action_shape
from lightning_rl.core.errors import suggest

Env: TypeAlias = gym.Env[Any, Any]
Wrapper: TypeAlias = gym.Wrapper[Any, Any, Any, Any]
Info: TypeAlias = dict[str, Any]
ResetResult: TypeAlias = tuple[Any, Info]
StepResult: TypeAlias = tuple[Any, Any, bool, bool, Info]


def dict_parts(env: Env, *required: str) -> dict[str, gym.Space[Any]]:
    """Return the parts of a Dict observation space, which must have the `required` keys."""
    if not isinstance(env.observation_space, gym.spaces.Dict):
        raise ValueError(f"it needs a Dict observation, not {env.observation_space}")
    parts = dict(env.observation_space.spaces)
    for key in required:
        if key not in parts:
            raise ValueError(f"the observation has no key {key!r}. {suggest(str(key), parts)}")
    return parts


def first_action(env: Env) -> Any:
    """Return the first action of every branch, or the middle of a Box."""
    return action_decoder(env.action_space)(np.zeros(action_shape(env.action_space), int))


def learning_reward(reward: Any, info: Info) -> Any:
    """Return the reward that is learned from: the game's own, unless a wrapper has changed it."""
    learned = info.get("learning_reward", reward)
    return np.array(learned) if isinstance(learned, list | tuple) else learned


def is_flagged(info: Info, flags: list[str]) -> bool:
    return any(info.get(flag) for flag in flags)


class PartWrapper(Wrapper):
    """Changes an array: the whole observation, or with `key` that entry of a Dict."""

    def __init__(self, env: Env, key: str | None) -> None:
        super().__init__(env)
        self._key = key
        space = env.observation_space if key is None else dict_parts(env, key)[key]
        if not isinstance(space, gym.spaces.Box):
            hint = " Name one of its entries with key." if key is None else ""
            raise ValueError(f"it needs a Box observation, not {space}.{hint}")
        self.given_space = space

    def offer(self, space: gym.spaces.Box) -> None:
        """Set the space of the changed array."""
        key = self._key
        self.observation_space = (
            space if key is None else gym.spaces.Dict(dict_parts(self.env) | {key: space})
        )

    def change(self, array: Any, info: Info) -> Any:
        raise NotImplementedError

    def begin(self, array: Any, info: Info) -> Any:
        """`change` for an episode's first observation."""
        return self.change(array, info)

    def reset(self, **kwargs: Any) -> ResetResult:
        obs, info = self.env.reset(**kwargs)
        return self._applied(self.begin, obs, info), info

    def step(self, action: Any) -> StepResult:
        obs, reward, terminated, truncated, info = self.env.step(action)
        return self._applied(self.change, obs, info), reward, terminated, truncated, info

    def _applied(self, change: Any, obs: Any, info: Info) -> Any:
        key = self._key
        return change(obs, info) if key is None else {**obs, key: change(obs[key], info)}
