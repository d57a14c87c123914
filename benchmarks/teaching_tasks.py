"""The tasks of `curriculum.py` and `entities.py`. Workers import this, so it needs no torch."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Sequence

DIGITS, COLOURS = 12, 3
_MOVES = 0.2 * np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])


class Lock(gym.Env[Any, Any]):
    """Pays 1 for the last `digits` of a fixed code, each one of four. A wrong one ends it."""

    observation_space, action_space = Discrete(DIGITS + 1), Discrete(4)
    code = np.random.default_rng(0).integers(4, size=DIGITS)

    def __init__(self) -> None:
        self.digits = DIGITS

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.left = self.digits
        return self.left, {}

    def step(self, action: int) -> Any:
        is_right = action == self.code[-self.left]
        self.left -= int(is_right)
        return self.left, float(not self.left), not (is_right and self.left), False, {}


class Fetch(gym.Env[Any, Any]):
    """Walk to the only ball of the wanted colour, within 20 steps. Each step closer pays.

    A ball shows its offset from the agent and its colour. Their order is new at each step.
    """

    observation_space = Dict(
        wanted=Discrete(COLOURS),
        balls=Sequence(Dict(offset=Box(-5, 5, (2,)), colour=Discrete(COLOURS)), stack=True),
    )
    action_space = Discrete(len(_MOVES))

    def __init__(self, fewest: int = 1, most: int = 20) -> None:
        self.fewest, self.most = fewest, most

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        rng = self.np_random
        count, self.wanted = rng.integers(self.fewest, self.most + 1), int(rng.integers(COLOURS))
        self.offsets, self.steps = rng.uniform(-1, 1, (count, 2)), 0
        self.colours = (self.wanted + np.r_[0, rng.integers(1, COLOURS, count - 1)]) % COLOURS
        return self._shown(), {}

    def step(self, action: int) -> Any:
        before = np.abs(self.offsets[0]).sum()
        self.offsets, self.steps = self.offsets - _MOVES[action], self.steps + 1
        arrived = bool(np.abs(self.offsets[0]).max() < 0.15)
        reward = float(before - np.abs(self.offsets[0]).sum()) + arrived
        return self._shown(), reward, arrived, self.steps == 20, {"is_success": arrived}

    def _shown(self) -> dict[str, Any]:
        order = self.np_random.permutation(len(self.colours))
        balls = {"offset": self.offsets[order].astype(np.float32), "colour": self.colours[order]}
        return {"wanted": self.wanted, "balls": balls}


class PadToTwenty(gym.ObservationWrapper[Any, Any, Any]):
    """The usual way without sets: a fixed array with rows of zeros, which an MLP reads flat."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        self.observation_space = Dict(wanted=Discrete(COLOURS), balls=Box(-5, 5, (20, 2 + COLOURS)))

    def observation(self, observation: Any) -> Any:
        balls = observation["balls"]
        rows = np.hstack([balls["offset"], np.eye(COLOURS)[balls["colour"]]])
        return observation | {"balls": np.pad(rows, [(0, 20 - len(rows)), (0, 0)]).astype("f")}
