"""Other forms of an action space."""

import math
from functools import reduce
from typing import Any

import gymnasium as gym
import numpy as np

from lightning_rl.envs.readers import read_mask
from lightning_rl.envs.wrappers.base import Env, Info, ResetResult, StepResult, Wrapper
from lightning_rl.spaces import action_decoder, choice_counts


class JointAction(Wrapper):
    """Offers MultiDiscrete or MultiBinary actions as one Discrete choice among all combinations.

    A combination is legal if each of its parts is.
    """

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        if not isinstance(env.action_space, gym.spaces.MultiDiscrete | gym.spaces.MultiBinary):
            raise ValueError(f"{env.action_space} is neither MultiDiscrete nor MultiBinary")
        self._counts = choice_counts(env.action_space)
        self._decode = action_decoder(env.action_space)
        self.action_space = gym.spaces.Discrete(math.prod(self._counts))

    def reset(self, **kwargs: Any) -> ResetResult:
        obs, info = self.env.reset(**kwargs)
        return obs, self._with_joint_mask(info)

    def step(self, action: Any) -> StepResult:
        parts = np.unravel_index(action, self._counts)
        obs, reward, terminated, truncated, info = self.env.step(self._decode(parts))
        return (
            obs,
            reward,
            terminated,
            truncated,
            info if terminated else self._with_joint_mask(info),
        )

    def _with_joint_mask(self, info: Info) -> Info:
        if info.get("action_mask") is None:
            return info
        branches = np.split(
            read_mask(info["action_mask"], self._counts), np.cumsum(self._counts)[:-1]
        )
        return info | {"action_mask": reduce(np.logical_and.outer, branches).ravel()}


class OneButton(gym.ActionWrapper[Any, Any, Any]):
    """Offers MultiDiscrete actions as one Discrete choice: nothing, or one branch's one choice.

    Each branch's first choice must mean that nothing of it is pressed.
    """

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        if not isinstance(env.action_space, gym.spaces.MultiDiscrete | gym.spaces.MultiBinary):
            raise ValueError(f"{env.action_space} is neither MultiDiscrete nor MultiBinary")
        counts = choice_counts(env.action_space)
        unit = np.eye(len(counts), dtype=int)
        pressed = [unit[k] * choice for k, count in enumerate(counts) for choice in range(1, count)]
        self._actions = list(map(action_decoder(env.action_space), [unit[0] * 0, *pressed]))
        self.action_space = gym.spaces.Discrete(len(self._actions))

    def action(self, action: Any) -> Any:
        return self._actions[action].copy()
