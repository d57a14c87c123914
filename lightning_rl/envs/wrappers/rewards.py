"""Changes to what is learned from. Logged and tested returns stay the game's own."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lightning_rl.envs.wrappers.base import Env, ResetResult, StepResult, Wrapper, learning_reward
from lightning_rl.settings import checks


class RewardMap(Wrapper):
    """Learns from a function of the reward alone, which can be applied to logged rewards too."""

    is_linear = False

    def map(self, reward: Any) -> Any:
        raise NotImplementedError

    def step(self, action: Any) -> StepResult:
        obs, reward, terminated, truncated, info = self.env.step(action)
        mapped = self.map(learning_reward(reward, info))
        return obs, reward, terminated, truncated, info | {"learning_reward": mapped}


class ClipReward(RewardMap):
    """Learns from rewards cut to [-limit, limit].

    Examples:
        >>> env = rl.ClipReward(gym.make("Pendulum-v1"), limit=5)
    """

    def __init__(self, env: Env, limit: float = 1.0) -> None:
        super().__init__(env)
        self._limit = checks.number("limit", limit, low=0, above=True)

    def map(self, reward: Any) -> Any:
        return np.minimum(np.maximum(reward, -self._limit), self._limit)


class LifeLoss(Wrapper):
    """Learns as if the episode terminated whenever `info[key]` falls. The game goes on.

    Examples:
        >>> import ale_py
        >>> env = rl.LifeLoss(gym.make("ALE/Breakout-v5"))
    """

    def __init__(self, env: Env, key: str = "lives") -> None:
        super().__init__(env)
        self._key = key

    def reset(self, **kwargs: Any) -> ResetResult:
        obs, info = self.env.reset(**kwargs)
        self._lives = info.get(self._key, 0)
        return obs, info

    def step(self, action: Any) -> StepResult:
        obs, reward, terminated, truncated, info = self.env.step(action)
        before, self._lives = self._lives, info[self._key]
        if self._lives < before:
            info = info | {"learning_terminated": True}
        return obs, reward, terminated, truncated, info


class ScaleReward(RewardMap):
    """Learns from rewards divided by `divisor`: one number, or one for each objective.

    Examples:
        >>> env = rl.ScaleReward(gym.make("Pendulum-v1"), divisor=10)
    """

    is_linear = True

    def __init__(self, env: Env, divisor: float | Sequence[float]) -> None:
        super().__init__(env)
        each = [checks.number("divisor", x, low=0, above=True) for x in np.ravel(divisor).tolist()]
        self._divisor: Any = np.array(each) if np.ndim(divisor) else each[0]
        space = env.has_wrapper_attr("reward_space") and env.get_wrapper_attr("reward_space")
        if np.shape(divisor) not in ((), getattr(space, "shape", ())):
            raise ValueError(f"divisor={divisor} must be one number, or one for each objective")

    def map(self, reward: Any) -> Any:
        return reward / self._divisor
