"""A maze with action masks, which can save and restore itself.

lightning-rl fit --config dqn --config examples/custom_env.yaml
"""

from typing import Any

import gymnasium as gym
import numpy as np

MOVES = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])


class Maze(gym.Env):
    """Walk to the far corner of a square. Each step costs 1, and a move into the wall is masked."""

    def __init__(self, size: int = 5) -> None:
        self.size = size
        self.observation_space = gym.spaces.Dict({"cell": gym.spaces.MultiDiscrete([size, size])})
        self.action_space = gym.spaces.Discrete(len(MOVES))
        self.cell = np.zeros(2, np.int64)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.cell = self.np_random.integers(2, size=2)
        return {"cell": self.cell}, self._info()

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.cell = self.cell + MOVES[action]
        arrived = bool((self.cell == self.size - 1).all())
        return {"cell": self.cell}, -1.0, arrived, False, self._info()

    # Optional: without these two, a resume replays the episode from its seed.
    def state_dict(self) -> dict[str, Any]:
        return {"cell": self.cell}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.cell = state["cell"]

    def _info(self) -> dict[str, Any]:
        targets = self.cell + MOVES
        return {"action_mask": ((targets >= 0) & (targets < self.size)).all(axis=1)}
