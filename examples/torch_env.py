"""Thousands of CartPoles in torch, on any device. No step reads a tensor, so a GPU never waits.

lightning-rl fit --config ppo --config examples/torch_env.yaml
"""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

# The cart and pole of Barto, Sutton and Anderson (1983), in SI units.
GRAVITY, MASS, POLE_MASS, HALF_LENGTH, FORCE, SECONDS = 9.8, 1.1, 0.1, 0.5, 10.0, 0.02
FURTHEST, STEEPEST, TIME_LIMIT = 2.4, np.radians(12), 500


class CartPoles(VectorEnv):
    metadata: ClassVar = {"autoreset_mode": AutoresetMode.SAME_STEP}

    def __init__(self, num_envs: int, device: str = "cpu") -> None:
        self.num_envs, self.device = num_envs, device
        self.single_observation_space = gym.spaces.Box(-np.inf, np.inf, (4,))
        self.single_action_space = gym.spaces.Discrete(2)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.state, self.age = self._starts(), torch.zeros(self.num_envs, device=self.device)
        return self.state, {}

    def step(self, actions: torch.Tensor) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        _, speed, angle, spin = self.state.unbind(dim=1)
        sin, cos = angle.sin(), angle.cos()
        push = (FORCE * (2 * actions - 1) + POLE_MASS * HALF_LENGTH * spin**2 * sin) / MASS
        turning = (GRAVITY * sin - cos * push) / (HALF_LENGTH * (4 / 3 - POLE_MASS * cos**2 / MASS))
        moving = push - POLE_MASS * HALF_LENGTH * turning * cos / MASS
        last = self.state + SECONDS * torch.stack([speed, moving, spin, turning], dim=1)
        fell = (last[:, 0].abs() > FURTHEST) | (last[:, 2].abs() > STEEPEST)
        out_of_time = self.age + 1 >= TIME_LIMIT
        ended = fell | out_of_time
        self.state = torch.where(ended[:, None], self._starts(), last)
        self.age = torch.where(ended, 0, self.age + 1)
        return self.state, torch.ones_like(self.age), fell, out_of_time, {"final_obs": last}

    def state_dict(self) -> dict[str, Any]:
        return {"state": self.state, "age": self.age}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.state, self.age = state["state"].to(self.device), state["age"].to(self.device)

    def _starts(self) -> torch.Tensor:
        """The run seeds torch's global generators, and saves them."""
        return 0.1 * torch.rand(self.num_envs, 4, device=self.device) - 0.05
