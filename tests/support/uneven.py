"""Simulators for the tests of workers. `Delay` takes uneven times, which no seed repeats."""

import itertools
import os
import random
import time
from contextlib import suppress
from pathlib import Path

import gymnasium as gym
import psutil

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


class Signing(gym.Wrapper):
    """Leaves a file with the id of each process in which an episode begins."""

    def reset(self, **arguments):
        Path(f"signed-{os.getpid()}").touch()
        return super().reset(**arguments)


def carrying_over():
    """Each step pays more than the one before, over all episodes."""
    steps = itertools.count()
    return gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda _: float(next(steps)))


def children(word):
    """Return the living processes below this one that have `word` in their command line."""
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            found += [process] * (word in " ".join(process.cmdline()))
    return found
