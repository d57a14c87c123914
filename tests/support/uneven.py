"""A simulator whose steps take uneven times, which no seed repeats."""

import os
import random
import time

import gymnasium as gym

_MEAN, _random = "STEP_SECONDS", random.SystemRandom()


class Delay(gym.Wrapper):
    @staticmethod
    def set_mean(seconds):
        """It is no setting of the run, so it may change on a resume."""
        os.environ[_MEAN] = str(seconds)

    def step(self, action):
        time.sleep(float(os.environ.get(_MEAN, 0)) * _random.expovariate(1))
        return super().step(action)


def delayed():
    return Delay(gym.make("CartPole-v1"))
