"""Environments whose true values are known. `continuous` gives them a Box action instead."""

import os
import random
import signal
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv


def one_hot(position, size):
    return np.eye(size, dtype=np.float32)[position]


class Tiny(gym.Env):
    """Subclasses give `observe` and `move`, which returns the reward and whether it terminated."""

    observation_space = spaces.Box(0, 1, (1,))

    def __init__(self, limit=None, continuous=False):
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)
        self.limit = limit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.coin = int(self.np_random.integers(2))
        return self.observe(), self.info()

    def step(self, action):
        assert self.action_space.contains(action), action
        reward, terminated = self.move(action)
        self.time += 1
        return self.observe(), reward, terminated, self.time == self.limit, self.info()

    def observe(self):
        return np.ones(1, np.float32)

    def info(self):
        return {}

    def move(self, action):
        return 1.0, False


class TwoLoops(Tiny):
    """An episode stays in state 0, which pays 1 a step, or in state 1, which pays nothing."""

    observation_space = spaces.Box(0, 1, (2,))

    def observe(self):
        return one_hot(self.coin, 2)

    def move(self, action):
        return 1.0 - self.coin, False


class Chain(Tiny):
    """Five states in a row; the last step pays 1."""

    observation_space = spaces.Box(0, 1, (6,))

    def observe(self):
        return one_hot(self.time, 6)

    def move(self, action):
        return float(self.time == 4), self.time == 4


class Walk(Tiny):
    """A random walk, in a reused array or in new ones, under one key or two in any order."""

    def __init__(self, reuse=False, keys=None, **kwargs):
        super().__init__(limit=7, **kwargs)
        self.reuse, self.keys, self.array = reuse, keys, np.zeros(2, np.float32)
        box = spaces.Box(-1, 1, (2,))
        self.observation_space = spaces.Dict(a=box, b=box) if keys else box

    def observe(self):
        self.array[:] = self.np_random.uniform(-1, 1, 2)
        array = self.array if self.reuse else self.array.copy()
        if not self.keys:
            return array
        items = [("a", array), ("b", -array)]
        return dict(items[::-1] if self.keys == "shuffled" and self.time % 2 else items)

    def move(self, action):
        return float(self.array[0]) * float(np.sum(action)), False


class Guess(Tiny):
    """One step, which pays 1 for naming the coin. `space` says how the coin is shown."""

    def __init__(self, space="float64"):
        super().__init__()
        self.observation_space, self.show = SHOWN[space]

    def observe(self):
        return self.show(self.coin)

    def move(self, action):
        return float(action == self.coin), True


def picture(coin, shape=(8, 8, 3)):
    image = np.zeros(shape, np.uint8)
    image[2:5, 2:5, coin] = 255
    return image


def pixels(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


SHOWN = {
    "float64": (spaces.Box(0, 1, (2,), np.float64), lambda c: np.eye(2)[c]),
    "float16": (spaces.Box(0, 1, (2,), np.float16), lambda c: np.eye(2, dtype=np.float16)[c]),
    "scalar": (spaces.Box(0, 1, ()), np.float32),
    "int_matrix": (spaces.Box(0, 1, (2, 2), np.int32), lambda c: np.full((2, 2), c)),
    "uint16": (spaces.Box(0, 1, (1,), np.uint16), lambda c: np.array([c], np.uint16)),
    "bool_grid": (spaces.Box(0, 1, (8, 8, 3), bool), lambda c: picture(c) > 0),
    "discrete": (spaces.Discrete(2, start=-5), lambda c: c - 5),
    "multi_discrete": (spaces.MultiDiscrete([3, 2], start=[1, 7]), lambda c: np.array([3, 7 + c])),
    "multi_binary": (spaces.MultiBinary([2, 2]), lambda c: np.full((2, 2), c, np.int8)),
    "hwc": (pixels(8, 8, 3), picture),
    "chw": (pixels(3, 8, 8), lambda c: picture(c).transpose(2, 0, 1)),
    "cube": (pixels(10, 10, 10), lambda c: picture(c, (10, 10, 10))),
    "stack": (pixels(2, 8, 8, 3), lambda c: np.stack([picture(0), picture(c)])),
    "nested": (
        spaces.Dict(
            camera=pixels(8, 8, 3),
            parts=spaces.Tuple((spaces.Discrete(3), spaces.Dict(x=spaces.Box(0, 1, (1,), float)))),
        ),
        lambda c: {"parts": (1, {"x": np.zeros(1)}), "camera": picture(c)},
    ),
    "far_off": (spaces.Box(0, 1e6, (1,)), lambda c: np.array([1e5 + c], np.float32)),
}


class Offset(Tiny):
    """Actions are -1, 0 and 1, and only -1 pays."""

    def __init__(self):
        super().__init__()
        self.action_space = spaces.Discrete(3, start=-1)

    def move(self, action):
        return float(action == -1), True


class Buttons(Tiny):
    """Pays 1 for the action (6, 1); (7, 1) would pay 5, but 7 is masked."""

    def __init__(self):
        super().__init__()
        self.action_space = spaces.MultiDiscrete([3, 2], start=[5, 0])

    def info(self):
        return {"action_mask": (np.array([1, 1, 0], np.int8), np.array([1, 1], np.int8))}

    def move(self, action):
        return {(6, 1): 1.0, (7, 1): 5.0}.get(tuple(action), 0.0), True


class Dials(Tiny):
    """Branches of 3, 5 and 2 actions. Each that is set right pays 1, for two steps."""

    observation_space = spaces.Box(0, 1, (3,))
    best = ((2, 4, 0), (0, 1, 1))

    def __init__(self):
        super().__init__()
        self.action_space = spaces.MultiDiscrete([3, 5, 2])

    def observe(self):
        return one_hot(self.time, 3) * np.float32(1 - 0.01 * self.np_random.random())

    def move(self, action):
        return float(np.sum(action == self.best[self.time])), self.time == 1


class Film(Tiny):
    """Each frame shows its episode and its step. Episodes take the `lengths` in turn."""

    observation_space = pixels(16, 16)

    def __init__(self, lengths=(1, 2, 7), render_mode=None):
        super().__init__()
        self.lengths, self.episode, self.render_mode = lengths, -1, render_mode

    def reset(self, **kwargs):
        self.episode += 1
        return super().reset(**kwargs)

    def observe(self):
        frame = np.full((16, 16), self.time % 256, np.uint8)
        frame[0, :3] = self.episode % 256, self.time // 256, self.coin
        return frame

    def move(self, action):
        return 1.0, self.time + 1 == self.lengths[self.episode % len(self.lengths)]

    def render(self):
        return self.observe() * 20

    def state_dict(self):
        return {"episode": self.episode, "time": self.time, "coin": self.coin}

    def load_state_dict(self, state):
        vars(self).update(state)


class Cluttered(Tiny):
    """Random nested observations, and an action space from `ACTIONS`."""

    observation_space = spaces.Dict(
        view=pixels(2, 8, 8),  # Also a name that torch gives to values inside a graph.
        parts=spaces.Tuple((spaces.Discrete(3, start=-1), spaces.Box(-9, 9, (2,), np.float64))),
    )

    def __init__(self, space):
        super().__init__(limit=9)
        self.action_space = ACTIONS[space]
        self.observation_space.seed(0)

    def observe(self):
        return self.observation_space.sample()

    def info(self):
        mask = np.int8([1, self.time % 2, 1])
        return {"action_mask": mask} if isinstance(self.action_space, spaces.Discrete) else {}


ACTIONS = {
    "discrete": spaces.Discrete(3, start=-1),
    "grid": spaces.MultiDiscrete([[3, 2]], start=[[5, -4]], dtype=np.int32),
    "switches": spaces.MultiBinary(3),
    "box": spaces.Box(np.float32([2, -1]), np.float32([6, 9])),
}


class Aim(Tiny):
    """The best action is (3, 50), within [2, 6] x [-100, 100]."""

    def __init__(self):
        super().__init__()
        self.action_space = spaces.Box(np.float32([2, -100]), np.float32([6, 100]))

    def move(self, action):
        return -float(np.square((action - [3, 50]) / [2, 100]).sum()), True


class MaskTrap(Tiny):
    """State 0 leads to state 1, where action 2 is illegal and the others pay 1.

    Other episodes start in a state that looks like state 1, where action 2 is legal and pays 100.
    """

    observation_space = spaces.Box(0, 1, (2,))

    def __init__(self):
        super().__init__()
        self.action_space = spaces.Discrete(3)

    def observe(self):
        return one_hot(min(self.coin + self.time, 1), 2)

    def info(self):
        return {"action_mask": np.array([True, True, self.time == 0])}

    def move(self, action):
        assert self.info()["action_mask"][action], "an illegal action was taken"
        if self.coin + self.time == 0:
            return 0.0, False
        return (100.0 if action == 2 else 1.0), True


class Objectives(Tiny):
    """One step: action 0 pays (3, 0) and action 1 pays (0, 2)."""

    reward_space = spaces.Box(0, 3, (2,))

    def move(self, action):
        return np.array([0.0, 2.0] if action else [3.0, 0.0], np.float32), True


class Lives(Tiny):
    """Pays 7 a step for 4 steps; the learner is told of 1 a step, and of an end every 2."""

    observation_space = spaces.Box(0, 1, (2,))

    def observe(self):
        return one_hot(self.time % 2, 2)

    def info(self):
        return {"learning_reward": 1.0, "learning_terminated": self.time % 2 == 0}

    def move(self, action):
        return 7.0, self.time == 3


class Faulty(Tiny):
    """Goes wrong at its step number `at`, in the way `fault` names; with `rank`, only there."""

    observation_space = spaces.Dict(x=spaces.Box(0, 1, (1,)))

    def __init__(self, fault, at=500, rank=None, **kwargs):
        super().__init__(limit=5, **kwargs)
        self.fault, self.at, self.steps = fault, at, 0
        if rank is not None and int(os.environ.get("LOCAL_RANK", 0)) != rank:
            self.at = -1

    def observe(self):
        is_wrong = self.fault == "observation" and self.steps == self.at
        return {"x": np.array([np.nan if is_wrong else 1.0])}

    def move(self, action):
        self.steps += 1
        if self.steps == self.at:
            if self.fault == "raise":
                raise OSError("the simulator broke")
            if self.fault == "die":
                if (helper := os.fork()) == 0:  # It outlives the worker, unless it is ended too.
                    time.sleep(60)
                    os._exit(0)
                Path(f"helper{helper}").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return {"reward": np.nan, "infinite": np.inf}.get(self.fault, 1.0), False
        return 1.0, False


class Unseeded(Tiny):
    """Draws from the system's randomness, so no replay can bring an episode back."""

    def observe(self):
        return np.float32([np.random.default_rng().random()])


class GlobalDraws(Tiny):
    def observe(self):
        return np.float32([np.random.random()])


class Untidy(GlobalDraws):
    """Saves itself, but draws from the global generators and from its action space."""

    def move(self, action):
        return random.random() + float(self.action_space.sample()), False

    def state_dict(self):
        return {"time": self.time}

    def load_state_dict(self, state):
        self.time = state["time"]


class Drifting(Tiny):
    """Its state outlives episodes, so only its own `state_dict` can restore it."""

    def __init__(self, **kwargs):
        super().__init__(limit=9, **kwargs)
        self.level = np.zeros(1, np.float32)

    def observe(self):
        self.level = np.float32((self.level + self.np_random.random()) % 1)
        return self.level

    def state_dict(self):
        return {"level": self.level, "time": self.time}

    def load_state_dict(self, state):
        self.level, self.time = state["level"], state["time"]


class TwoGoals(gym.Wrapper):
    """CartPole's reward, and one for pushing right."""

    reward_space = spaces.Box(0, 1, (2,))

    def step(self, action):
        obs, reward, *rest = self.env.step(action)
        return obs, np.float32([reward, action]), *rest


def two_goal_cartpole(render_mode=None):
    return TwoGoals(CartPoleEnv(render_mode=render_mode))


def wrapper(cls, **init_args):
    return {"class_path": cls, "init_args": init_args}


def make_two_loops(limit=3):
    return TwoLoops(limit)


two_goal_cartpole.metadata = CartPoleEnv.metadata
gym.register("TwoGoalCartPole-v0", entry_point=two_goal_cartpole, max_episode_steps=200)
gym.register("TinyTwoLoops-v0", entry_point=TwoLoops, max_episode_steps=3)


class Order(Tiny):
    """One step: the best is supplier 1 + coin, with an amount of 12 + 6 * coin. It pays 1.

    Supplier 3 would pay more, but is masked.
    """

    observation_space = spaces.Box(0, 1, (2,))

    def __init__(self, kind="dict"):
        super().__init__()
        self.kind = kind
        supplier, amount = spaces.Discrete(4), spaces.Box(10, 20, (1,))
        self.action_space = {
            "dict": spaces.Dict(supplier=supplier, amount=amount),
            "tuple": spaces.Tuple([amount, supplier]),
        }[kind]

    def observe(self):
        return one_hot(self.coin, 2)

    def info(self):
        legal = np.int8([1, 1, 1, 0])
        return {"action_mask": {"supplier": legal} if self.kind == "dict" else (None, legal)}

    def move(self, action):
        amount, supplier = (
            action if self.kind == "tuple" else (action["amount"], action["supplier"])
        )
        assert supplier != 3, "an illegal action"
        return (supplier == 1 + self.coin) - ((amount[0] - 12 - 6 * self.coin) / 5) ** 2, True


class Cockpit(Tiny):
    """Nested actions of every kind, and a key that gives the reward away."""

    observation_space = spaces.Dict(seen=spaces.Box(0, 1, (1,)), secret=spaces.Box(0, 9000, (1,)))

    def __init__(self, parts="all"):
        super().__init__(limit=5)
        choices = {
            "gear": spaces.Discrete(3, start=-1),
            "lights": spaces.Tuple([spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3])]),
        }
        amounts = {"stick": spaces.Box(-2, 2, (2, 1)), "flaps": spaces.Box(0, 9, (), np.int32)}
        every = {"all": amounts | choices, "choices": choices, "amounts": amounts}
        self.action_space = spaces.Dict(list(every[parts].items()))

    def observe(self):
        return {
            "seen": self.np_random.random(1, np.float32),
            "secret": np.float32([9000 * self.coin]),
        }

    def move(self, action):
        return float(self.coin), False


class Line(Tiny):
    """Step left or right along four cells. Each step costs 1, until one ends on the goal."""

    KEYS = ("observation", "achieved_goal", "desired_goal")
    observation_space = spaces.Dict(dict.fromkeys(KEYS, spaces.Box(0, 1, (4,))))

    def __init__(self, limit=6, goals=(0, 1, 2, 3)):
        super().__init__(limit)
        self.goals = goals

    def observe(self):
        if self.time == 0:
            self.cell, self.goal = self.np_random.integers(4), self.np_random.choice(self.goals)
        return self.shown(self.cell, self.goal)

    @classmethod
    def shown(cls, cell, goal):
        return dict(zip(cls.KEYS, one_hot([cell, cell, goal], 4), strict=True))

    def move(self, action):
        self.cell = np.clip(self.cell + 2 * action - 1, 0, 3)
        return -float(self.cell != self.goal), bool(self.cell == self.goal)

    def compute_reward(self, achieved, desired, info):
        return -(achieved != desired).any(axis=-1).astype(float)


class Cue(Tiny):
    """Only the first observation shows the coin. Naming it at the last step pays 1."""

    observation_space = spaces.Box(0, 1, (3,))

    def observe(self):
        return np.float32([*one_hot(self.coin, 2) * (self.time == 0), self.time == 2])

    def move(self, action):
        return float(self.time == 2 and action == self.coin), self.time == 2


class FirstGlance(TwoLoops):
    """`TwoLoops` that shows its state only at the start."""

    def observe(self):
        return super().observe() * (self.time == 0)
