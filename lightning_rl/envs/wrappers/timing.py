"""Wrappers that take several of an environment's steps as one."""

from collections import Counter
from copy import copy
from typing import Any

import numpy as np

from lightning_rl import checks
from lightning_rl.envs.readers import read_events, read_numbers
from lightning_rl.envs.wrappers.base import (
    Env,
    Info,
    PartWrapper,
    ResetResult,
    StepResult,
    Wrapper,
    learning_reward,
)
from lightning_rl.spaces import action_decoder

_ATTEMPTS = 10


class FrameSkip(Wrapper):
    """Holds each action for `frames` steps, and adds up their rewards.

    With `max_pool`, each pixel is the brighter of the last two frames, since some games draw a
    sprite only on every other frame. `key` names the image in a Dict observation.
    """

    def __init__(
        self, env: Env, frames: int = 4, max_pool: bool = False, key: str | None = None
    ) -> None:
        pool = _MaxPool(env, key) if checks.flag("max_pool", max_pool) else None
        super().__init__(pool or env)
        self._pool = pool
        self.frames_per_step = checks.count("frames", frames)

    def step(self, action: Any) -> StepResult:
        rewards, infos = [], []
        for remaining in reversed(range(self.frames_per_step)):
            if self._pool is not None:
                self._pool.remaining = remaining
            obs, reward, terminated, truncated, info = self.env.step(action)
            rewards.append(copy(reward))
            infos.append(dict(info))
            if terminated or truncated:
                break
        return obs, sum(rewards), terminated, truncated, _merged(rewards, infos)


def _merged(rewards: list[Any], infos: list[Info]) -> Info:
    """Return the last info, with what the loop reads of the earlier ones added in."""
    merged, keys = infos[-1].copy(), set().union(*infos)
    if "learning_reward" in keys:
        merged["learning_reward"] = sum(map(learning_reward, rewards, infos))
    if "learning_terminated" in keys:
        merged["learning_terminated"] = any(info.get("learning_terminated") for info in infos)
    if "events" in keys:
        merged["events"] = [event for info in infos for event in read_events(info.get("events"))]
    if "reward_components" in keys:
        components: Counter[str] = Counter()
        for info in infos:
            components.update(read_numbers(info.get("reward_components")))
        merged["reward_components"] = dict(components)
    return merged


class _MaxPool(PartWrapper):
    """Pools the last two frames of a skip, given how many of its frames are `remaining`."""

    remaining = 0
    _kept: np.ndarray | None = None

    def begin(self, array: Any, info: Info) -> Any:
        self._kept = None
        return array

    def change(self, array: Any, info: Info) -> Any:
        kept, self._kept = self._kept, np.array(array) if self.remaining == 1 else None
        return array if kept is None else np.maximum(kept, array)


class NoopStart(Wrapper):
    """Starts each episode with up to `max_noops` steps of `action`, by default the first choices.

    Their number follows the reset's seed. What they earn is added to the first step's reward.
    """

    def __init__(self, env: Env, max_noops: int = 30, action: Any = None) -> None:
        super().__init__(env)
        self._max_noops = checks.count("max_noops", max_noops, low=0)
        self._action = first_action(env) if action is None else checked_action(env, action)
        self._earned: Any = 0.0

    def reset(self, **kwargs: Any) -> ResetResult:
        for _ in range(_ATTEMPTS):
            obs, info = self.env.reset(**kwargs)
            self._earned, ended = 0.0, False
            for _ in range(self.np_random.integers(self._max_noops + 1)):
                obs, reward, terminated, truncated, info = self.env.step(self._action)
                self._earned = self._earned + reward
                if ended := terminated or truncated:
                    break
            if not ended:
                return obs, info
            kwargs["seed"] = None
        raise ValueError(f"episodes keep ending within max_noops={self._max_noops}. Lower it")

    def step(self, action: Any) -> StepResult:
        obs, reward, terminated, truncated, info = self.env.step(action)
        earned, self._earned = self._earned, 0.0
        if np.any(earned):
            reward, info = reward + earned, {"learning_reward": reward} | info
        return obs, reward, terminated, truncated, info


def first_action(env: Env) -> Any:
    """Return the first choice of every branch, or the middle of a Box."""
    return action_decoder(env.action_space)(np.zeros(env.action_space.shape or (), int))


def checked_action(env: Env, action: Any) -> Any:
    space = env.action_space
    member = np.array(action, space.dtype) if space.shape else action
    if not space.contains(member):
        raise ValueError(f"the action {action!r} is not in {space}")
    return member
