"""An environment of entities. Workers import this, so it needs no torch."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Sequence

POINT = Box(-1, 1, (2,))


class Crowd(gym.Env):
    """Pays for naming the sign of the second number of the entity whose first is the largest."""

    observation_space = Dict(me=Box(-1, 1, (1,)), others=Sequence(POINT, stack=True))
    action_space = Discrete(2)

    def __init__(self, most=5, continuous=False):
        self.most = most
        if continuous:
            self.action_space = Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._draw(), {}

    def step(self, action):
        answer = len(self.others) and self.others[self.others[:, 0].argmax(), 1] > 0
        self.steps += 1
        return self._draw(), float(np.round(action).item() == answer), False, self.steps == 10, {}

    def _draw(self):
        self.others = self.np_random.uniform(-1, 1, (self.np_random.integers(self.most + 1), 2))
        return {"me": np.zeros(1, np.float32), "others": self.others.astype(np.float32)}


class Bare(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.observation_space = Sequence(POINT)

    def observation(self, observation):
        return tuple(observation["others"])
