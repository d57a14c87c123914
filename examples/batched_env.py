"""A batched simulator: many point masses in a few arrays, which can save and restore itself.

lightning-rl fit --config ppo --config examples/batched_env.yaml
"""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

TIME_LIMIT = 60


class Docking(VectorEnv):
    """Bring a mass to rest at the origin of a plane. Each step costs its distance from there."""

    # A row whose episode ends starts the next at once, and leaves its last observation in `info`.
    metadata: ClassVar = {"autoreset_mode": AutoresetMode.SAME_STEP}

    def __init__(self, num_envs: int) -> None:
        self.num_envs = num_envs
        self.single_observation_space = gym.spaces.Box(-np.inf, np.inf, (4,))  # Position, velocity.
        self.single_action_space = gym.spaces.Box(-1, 1, (2,))
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.state = np.zeros((num_envs, 4), np.float32)
        self.age = np.zeros(num_envs, int)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._restart(np.ones(self.num_envs, bool))
        return self.state, {}

    def step(self, actions: np.ndarray) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        position, velocity = self.state[:, :2], self.state[:, 2:]
        velocity += 0.2 * actions
        position += 0.2 * velocity
        self.age += 1
        reward = -np.linalg.norm(position, axis=1)
        docked = np.linalg.norm(self.state, axis=1) < 0.2
        out_of_time = self.age >= TIME_LIMIT
        info = {"final_obs": self.state.copy(), "episode_metrics": {"docked": docked}}
        self._restart(docked | out_of_time)
        return self.state, reward, docked, out_of_time, info

    # Optional: without these two, a resume starts new episodes and says that it is not exact.
    def state_dict(self) -> dict[str, Any]:
        return {"state": self.state, "age": self.age}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.state, self.age = state["state"], state["age"]

    def _restart(self, rows: np.ndarray) -> None:
        self.state[rows] = self.np_random.uniform(-1, 1, (rows.sum(), 4)) * [1, 1, 0, 0]
        self.age[rows] = 0
