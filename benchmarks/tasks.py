"""Three unlike tasks, each with a good rule, in any units, discrete or continuous."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Task(gym.Env):
    """A subclass acts by a number in [-1, 1]. Without `continuous` there are five of them."""

    size, length = 2, 40

    def __init__(
        self, continuous: bool = False, scale: float = 1, shift: float = 0, pay: float = 1
    ) -> None:
        self.observation_space = spaces.Box(-np.inf, np.inf, (self.size,))
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(5)
        self.continuous, self.scale, self.shift, self.pay = continuous, scale, shift, pay

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.time, self.state = 0, self.start()
        return np.float32(self.state * self.scale + self.shift), {}

    def step(self, action: Any) -> Any:
        reward = self.move(float(action[0]) if self.continuous else action / 2 - 1)
        self.time += 1
        observation = np.float32(self.state * self.scale + self.shift)
        return observation, reward * self.pay, False, self.time == self.length, {}

    def start(self) -> np.ndarray:
        raise NotImplementedError

    def move(self, push: float) -> float:
        raise NotImplementedError

    def rule(self) -> float:
        raise NotImplementedError


class Cruise(Task):
    """Hold a speed that changes now and then. The state is the speed and the one wanted."""

    def start(self) -> np.ndarray:
        return self.np_random.uniform(-1, 1, 2)

    def move(self, push: float) -> float:
        self.state[0] = np.clip(0.95 * self.state[0] + 0.3 * push, -2, 2)
        reward = max(0.0, 1 - abs(self.state[0] - self.state[1]))
        if self.np_random.random() < 0.1:
            self.state[1] = self.np_random.uniform(-1, 1)
        return reward

    def rule(self) -> float:
        return (self.state[1] - 0.95 * self.state[0]) / 0.3


class Storage(Task):
    """Buy cheap and sell dear. The state is the store's level and a price around 1."""

    def start(self) -> np.ndarray:
        return np.array([0.0, 1.0])

    def move(self, push: float) -> float:
        level, price = self.state
        bought = np.clip(push, -level, 1 - level)
        self.state = np.array([level + bought, self.np_random.uniform(0.2, 1.8)])
        return -bought * price

    def rule(self) -> float:
        return np.sign(1 - self.state[1])


class Bakery(Task):
    """Bake for tomorrow, when half of what is left is stale. The state is stock and forecast."""

    def start(self) -> np.ndarray:
        return np.array([0.0, 1.0])

    def move(self, push: float) -> float:
        stock, demand = self.state[0] + push + 1, self.state[1] * self.np_random.uniform(0.8, 1.2)
        sold = min(stock, demand)
        self.state = np.array([(stock - sold) / 2, self.np_random.uniform(0.2, 1.8)])
        return 2 * sold - (push + 1)

    def rule(self) -> float:
        return self.state[1] - self.state[0] - 1


def score_of_rule(task: Task, episodes: int) -> float:
    total = 0.0
    for seed in range(episodes):
        task.reset(seed=seed)
        for _ in range(task.length):
            total += task.step([np.clip(task.rule(), -1, 1)])[1]
    return total / episodes
