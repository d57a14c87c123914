"""Taking several of an environment's steps as one."""

from collections import Counter
from typing import Any

import numpy as np

from lightning_rl.envs.reading.readers import read_events, read_numbers
from lightning_rl.envs.reading.signals import read_signal
from lightning_rl.envs.wrappers.base import (
    Env,
    Info,
    PartWrapper,
    StepResult,
    Wrapper,
    learning_reward,
)
from lightning_rl.settings import checks


class FrameSkip(Wrapper):
    """Holds each action for `frames` steps, and adds up their rewards.

    With `max_pool`, each pixel is the brighter of the last two frames, since some games draw a
    sprite only on every other frame. `key` names the image in a Dict observation. A flag in `info`
    whose name ends in "_done" is set if any of the frames set it.

    Examples:
        >>> env = rl.FrameSkip(gym.make("CartPole-v1"), frames=2)
    """

    # The run's `data.env.signals`, which are added up as the rewards are.
    summed_keys: tuple[str, ...] = ()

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
            rewards.append(reward if np.isscalar(reward) else np.array(reward))
            infos.append(dict(info))
            if terminated or truncated:
                break
        merged = _merged(rewards, infos)
        for key in self.summed_keys:
            if any(key in info for info in infos):
                merged[key] = sum(read_signal(info, key) for info in infos)
        return obs, sum(rewards), terminated, truncated, merged


def _merged(rewards: list[Any], infos: list[Info]) -> Info:
    """Return the last info, with what the loop reads of the earlier ones added in."""
    merged, keys = infos[-1].copy(), set().union(*infos)
    if "learning_reward" in keys:
        merged["learning_reward"] = sum(map(learning_reward, rewards, infos))
    for flag in (x for x in keys if x == "learning_terminated" or str(x).endswith("_done")):
        merged[flag] = any(info.get(flag) for info in infos)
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
