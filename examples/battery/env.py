"""A battery that trades electricity. It needs only Gymnasium and NumPy."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

IDLE, CHARGE, DISCHARGE = range(3)
CAPACITY, MOST_POWER = 4.0, 1.0  # In megawatt hours, and megawatts.
EFFICIENCY, WEAR = 0.92, 600.0  # The wear costs this many yen at full power, and less below it.
HOURS = 48


class Battery(gym.Env):
    """An episode is two days from the file's column `price`, and its return the profit in yen."""

    observation_space = spaces.Dict(
        hour=spaces.Discrete(24),
        price=spaces.Box(0, np.inf, (1,)),
        stored=spaces.Box(0, CAPACITY, (1,)),
    )
    action_space = spaces.Dict(mode=spaces.Discrete(3), power=spaces.Box(0, MOST_POWER, (1,)))

    def __init__(self, csv: str) -> None:
        self.prices = np.genfromtxt(csv, delimiter=",", names=True, encoding="utf-8-sig")["price"]

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.time = 24 * int(self.np_random.integers((len(self.prices) - HOURS) // 24))
        self.end, self.stored, self.sold = self.time + HOURS, 0.0, 0.0
        return self.observe()

    def step(self, action: dict[str, Any]) -> Any:
        price, power = self.prices[self.time], float(action["power"][0])
        bought = min(power, CAPACITY - self.stored) * (action["mode"] == CHARGE)
        sold = min(power, self.stored) * (action["mode"] == DISCHARGE)
        profit = price * (EFFICIENCY * sold - bought) - WEAR * (bought + sold) ** 2
        self.stored, self.sold = self.stored + bought - sold, self.sold + sold
        self.time += 1
        observation, info = self.observe()
        return observation, profit, False, self.time == self.end, info

    def observe(self) -> tuple[dict[str, Any], dict[str, Any]]:
        observation = {
            "hour": self.time % 24,
            "price": np.float32([self.prices[self.time]]),
            "stored": np.float32([self.stored]),
        }
        legal = np.array([True, self.stored < CAPACITY, self.stored > 0])
        return observation, {"action_mask": {"mode": legal}, "cycles": self.sold / CAPACITY}
