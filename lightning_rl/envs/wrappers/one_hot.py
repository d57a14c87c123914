"""One-hot observations as the index of their 1."""

import math
from typing import Any

import gymnasium as gym
import numpy as np

from lightning_rl.envs.wrappers.base import Env


class OneHotIndex(gym.ObservationWrapper[Any, Any, Any]):
    """Observes a one-hot array of N numbers as Discrete(N + 1), where N stands for all zeros.

    Replay then keeps one number, and a network's first layer looks up one row.

    Examples:
        >>> env = rl.EnvConfig("deep_sea/20", wrappers=[rl.OneHotIndex])
    """

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        if not isinstance(env.observation_space, gym.spaces.Box | gym.spaces.MultiBinary):
            raise ValueError(f"it needs a Box observation, not {env.observation_space}")
        self.grid_shape = env.observation_space.shape
        self._cells = math.prod(self.grid_shape)
        self.observation_space = gym.spaces.Discrete(self._cells + 1)

    def observation(self, observation: Any) -> int:
        (places,) = (np.ravel(observation) != 0).nonzero()
        if not len(places):
            return self._cells
        if len(places) > 1 or np.ravel(observation)[places[0]] != 1:
            raise ValueError(
                "an observation is not one-hot. Remove OneHotIndex from data.env.wrappers"
            )
        return int(places[0])
