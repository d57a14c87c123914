"""Wrappers that vary where an episode starts. Their draws follow the reset's seed."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from lightning_rl.envs.wrappers.base import Env, ResetResult, StepResult, Wrapper, first_action
from lightning_rl.settings import checks

_ATTEMPTS = 10


class _LeadIn(Wrapper):
    """Plays some actions before it hands an episode over. `earned` is their reward."""

    earned: Any

    def lead_in(self) -> Sequence[Any]:
        raise NotImplementedError

    def reset(self, **kwargs: Any) -> ResetResult:
        for _ in range(_ATTEMPTS):
            obs, info = self.env.reset(**kwargs)
            first_info = info
            self.earned = 0.0
            for action in self.lead_in():
                obs, reward, terminated, truncated, info = self.env.step(action)
                self.earned = np.add(self.earned, cast(Any, reward))
                if terminated or truncated:
                    break
            else:
                return obs, first_info | info
            kwargs["seed"] = None
        raise ValueError(f"episodes keep ending during {type(self).__name__}. Make it shorter")


class NoopStart(_LeadIn):
    """Starts with up to `max_noops` steps of `action`, by default each branch's first action.

    What they earn counts towards the game's return, but is not learned from.

    Examples:
        >>> import ale_py
        >>> env = gym.make("ALE/Pong-v5")
        >>> env = rl.NoopStart(env, max_noops=30)
    """

    def __init__(self, env: Env, max_noops: int = 30, action: Any = None) -> None:
        super().__init__(env)
        self._max_noops = checks.count("max_noops", max_noops, low=0)
        self._action = first_action(env) if action is None else _checked(env, action)

    def lead_in(self) -> Sequence[Any]:
        return [self._action] * int(self.np_random.integers(self._max_noops + 1))

    def step(self, action: Any) -> StepResult:
        obs, reward, terminated, truncated, info = self.env.step(action)
        earned, self.earned = self.earned, None
        if earned is not None and np.any(earned):
            reward, info = np.add(earned, cast(Any, reward)), {"learning_reward": reward} | info
        return obs, reward, terminated, truncated, info


class RandomStart(_LeadIn):
    """Starts from one of several saved states, and counts nothing of the way there.

    A state is saved as the way to it from a reset, which suits any environment and survives a
    resume: a list of [action, steps to hold it]. An empty list is the reset itself.

    Examples:
        >>> env = rl.RandomStart(gym.make("MountainCar-v0"), starts=[[], [[0, 30], [2, 30]]])
    """

    def __init__(self, env: Env, starts: Sequence[Sequence[Sequence[Any]]]) -> None:
        super().__init__(env)
        if not starts:
            raise ValueError("starts is empty. Give at least one list of [action, steps]")
        self._starts = [
            [(_checked(env, action), checks.count("steps", steps)) for action, steps in way]
            for way in starts
        ]

    def lead_in(self) -> Sequence[Any]:
        way = self._starts[self.np_random.integers(len(self._starts))]
        return [action for action, steps in way for _ in range(steps)]


def _checked(env: Env, action: Any) -> Any:
    space = env.action_space
    member = np.array(action, space.dtype) if space.shape else action
    if not space.contains(member):
        raise ValueError(f"the action {action!r} is not in {space}")
    return member
