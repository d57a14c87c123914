"""Environments as they come from elsewhere: oddly bounded, forgetful, unseeded or unreliable."""

import collections
import ctypes
import os
import random
import signal
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from tests.support.tiny_envs import Tiny


class Thermostat(Tiny):
    """One step, which costs the action's distance from `best`."""

    def __init__(self, low=-np.inf, high=np.inf, best=3):
        super().__init__()
        self.action_space, self.best = spaces.Box(low, high, (1,)), best

    def move(self, action):
        return -abs(float(action[0]) - self.best), True


class Forbidden(Tiny):
    """The action that is the coin is illegal. Subclasses say so, each in another place."""

    def __init__(self):
        super().__init__(limit=4)

    def legal(self):
        return np.arange(2) != self.coin

    def move(self, action):
        assert self.legal()[action], "an illegal action"
        self.coin = int(self.np_random.integers(2))
        return 1.0, False


class MaskInMethod(Forbidden):
    def action_masks(self):
        return self.legal().tolist()


class MaskInGetter(Forbidden):
    def get_action_mask(self):
        return self.legal()


class MaskInInfo(Forbidden):
    def info(self):
        return {"action_mask": self.legal()}


class MaskInPluralInfo(Forbidden):
    def info(self):
        return {"action_masks": self.legal()}


class MaskInObservation(Forbidden):
    observation_space = spaces.Dict(
        observations=Tiny.observation_space, action_mask=spaces.Box(0, 1, (2,))
    )

    def observe(self):
        return {"observations": super().observe(), "action_mask": np.float32(self.legal())}


class MaskInWrapper(gym.Wrapper):
    def action_masks(self):
        return self.unwrapped.legal()


class Draws(Tiny):
    """Pays a random number from `source`."""

    def __init__(self, source):
        super().__init__(limit=6)
        self.source, self.own, self.python = source, np.random.default_rng(), random.Random()
        if source == "torch":
            import torch  # noqa: F401

    def move(self, action):
        draw = {
            "numpy": np.random.random,
            "random": random.random,
            "torch": lambda: sys.modules["torch"].rand(()).item(),
            "own": self.own.random,
            "python": self.python.random,
            "space": lambda: self.observation_space.sample()[0],
        }[self.source]
        return float(draw()), False


class Novelty(Tiny):
    """Pays less for a place the more often it has been there, in any episode."""

    def __init__(self):
        super().__init__(limit=7)
        self.visits = collections.defaultdict(int)

    def move(self, action):
        place = int(self.np_random.integers(150))
        self.visits[place] += 1
        return 1 / self.visits[place], False


class SavedNovelty(Novelty):
    def state_dict(self):
        return {"time": self.time, "visits": self.visits}

    def load_state_dict(self, state):
        self.time, self.visits = state["time"], state["visits"]


class Bonus(gym.Wrapper):
    """Counts actions, in a container that `kind` names."""

    def __init__(self, env, kind="defaultdict"):
        super().__init__(env)
        self.counts = {
            "defaultdict": collections.defaultdict(int),
            "lambda": collections.defaultdict(lambda: 2),
            "counter": collections.Counter(),
            "object": Tally(),
        }[kind]

    def step(self, action):
        *result, info = self.env.step(action)
        self.counts[int(action)] += 1
        return *result, info | {"learning_reward": self.counts[int(action)] ** -0.5}


class Tally:
    def __init__(self):
        self.table = np.zeros(2)

    def __getitem__(self, key):
        return self.table[key]

    def __setitem__(self, key, value):
        self.table[key] = value


class Ticket(gym.Wrapper):
    """Its state is in a generator object, which nothing can save."""

    def __init__(self, env):
        super().__init__(env)
        self.numbers = (1 / x for x in range(1, 10**9))

    def step(self, action):
        *result, info = self.env.step(action)
        return *result, info | {"learning_reward": next(self.numbers)}


class Exclusive(Tiny):
    """Like a rig on a port, only one can be open."""

    def __init__(self):
        super().__init__(limit=5)
        Path("port").touch(exist_ok=False)

    def close(self):
        Path("port").unlink(missing_ok=True)


class Flaky(Tiny):
    """Each instance goes wrong at its step number `at`. Before that it pays 1 a step."""

    def __init__(self, fault="raise", at=100, limit=7, **kwargs):
        super().__init__(limit=limit, **kwargs)
        self.fault, self.at, self.steps = fault, at, 0

    def move(self, action):
        self.steps += 1
        if self.steps == self.at:
            Path("failing").touch()
            getattr(self, f"_{self.fault}")()
        return 1.0, False

    def _raise(self):
        raise RuntimeError("the solver diverged")

    def _exit(self):
        sys.exit(0)

    def _die(self):
        os.kill(os.getpid(), signal.SIGKILL)

    def _crash(self):
        os.kill(os.getpid(), signal.SIGSEGV)

    def _sleep(self):
        time.sleep(600)

    def _block(self):
        """Waits inside compiled code, where Python can run no handler."""
        library, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(64)
        library.pthread_mutex_lock(mutex)
        library.pthread_mutex_lock(mutex)


class OldReset(Tiny):
    def reset(self):
        return np.ones(1, np.float32)


class NoInfo(Tiny):
    def info(self):
        return None


class ReportsNaN(Tiny):
    def info(self):
        return {"episode_metrics": {"ratio": np.nan}, "events": [{"speed": np.inf, "x": np.nan}]}


class Chatty(Tiny):
    """Reports an event at the end of each episode."""

    def __init__(self):
        super().__init__(limit=5)

    def observe(self):
        return np.float32([self.np_random.random()])

    def info(self):
        return {"events": [{"coin": self.coin}]} if self.time == 5 else {}
