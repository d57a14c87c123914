"""Environments with a level to set. Workers import this, so it needs no torch."""

import os

import gymnasium as gym
import numpy as np
from gymnasium.vector import SyncVectorEnv


class Stairs(gym.Env):
    """Shows its level now, and as it was at the reset. At level 50 it breaks after 20 steps."""

    observation_space = gym.spaces.Box(-100, 100, (2,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, level=0):
        self.level, self.lived = level, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.first, self.steps = self.level, 0
        return self._shown(), {}

    def step(self, action):
        self.steps, self.lived = self.steps + 1, self.lived + 1
        if self.level == 50 and self.lived > 20:
            raise OSError("broken")
        return self._shown(), float(self.level * action), self.steps == 5, False, {}

    def climb(self, by=1):
        self.level += by
        return self.level

    def progress(self):
        return self.steps / 5

    def _shown(self):
        return np.array([self.level, self.first], np.float32)


class SavedStairs(Stairs):
    """Leaves its level out, as a setting."""

    def state_dict(self):
        return {"first": self.first, "steps": self.steps}

    def load_state_dict(self, state):
        vars(self).update(state)


def batch_of_stairs(num_envs):
    return SyncVectorEnv([Stairs] * num_envs, autoreset_mode="SameStep")


class Located(Stairs):
    height = 0.0
    pid = property(lambda self: os.getpid())
