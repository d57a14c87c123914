"""Several branches of discrete actions as one Discrete space."""

import itertools
import math
from typing import Any

import gymnasium as gym
import numpy as np

from lightning_rl.core.actions import action_decoder, discrete_counts
from lightning_rl.envs.reading.readers import read_mask
from lightning_rl.envs.wrappers.base import Env, Info, ResetResult, StepResult, Wrapper


class _Combinations(Wrapper):
    """Offers some combinations of the branches' actions. One is legal if each of its parts is."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        if not isinstance(env.action_space, gym.spaces.MultiDiscrete | gym.spaces.MultiBinary):
            raise ValueError(f"{env.action_space} is neither MultiDiscrete nor MultiBinary")
        self._counts = discrete_counts(env.action_space)
        self._decode = action_decoder(env.action_space)
        self.action_space = gym.spaces.Discrete(self.size())

    def size(self) -> int:
        raise NotImplementedError

    def parts(self, action: Any) -> Any:
        """Return each branch's action [K, ...] in the combinations `action` [...]."""
        raise NotImplementedError

    def reset(self, **kwargs: Any) -> ResetResult:
        obs, info = self.env.reset(**kwargs)
        return obs, self._with_mask(info)

    def step(self, action: Any) -> StepResult:
        obs, reward, terminated, truncated, info = self.env.step(self._decode(self.parts(action)))
        return obs, reward, terminated, truncated, info if terminated else self._with_mask(info)

    def _with_mask(self, info: Info) -> Info:
        if info.get("action_mask") is None:
            return info
        legal = np.split(read_mask(info["action_mask"], self._counts), np.cumsum(self._counts)[:-1])
        pairs = zip(legal, self.parts(np.arange(self.size())), strict=True)
        return info | {"action_mask": np.all([branch[part] for branch, part in pairs], axis=0)}


class JointAction(_Combinations):
    """Offers MultiDiscrete or MultiBinary actions as one Discrete space of all combinations.

    Examples:
        >>> import ale_py
        >>> env = rl.Boxing(gym.make("ALE/Boxing-v5"))
        >>> env = rl.JointAction(rl.Joystick(env))  # 9 * 2 actions
    """

    def size(self) -> int:
        return math.prod(self._counts)

    def parts(self, action: Any) -> Any:
        return np.unravel_index(action, self._counts)


class OneButton(_Combinations):
    """Offers MultiDiscrete actions as one Discrete space: nothing, or one action of one branch.

    Each branch's first action must mean that nothing of it is pressed.

    Examples:
        >>> import ale_py
        >>> env = rl.Boxing(gym.make("ALE/Boxing-v5"))
        >>> env = rl.OneButton(rl.Joystick(env))  # 1 + 8 + 1 actions
    """

    def size(self) -> int:
        return 1 + sum(self._counts) - len(self._counts)

    def parts(self, action: Any) -> Any:
        firsts = np.cumsum([0, *self._counts]) - np.arange(len(self._counts) + 1)
        return [
            np.where((first < action) & (action <= last), action - first, 0)
            for first, last in itertools.pairwise(firsts)
        ]
