"""A game for two, as a PettingZoo environment in which the players take turns."""

from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from pettingzoo import AECEnv

MOST_STONES, TAKES = 12, np.array([1, 2, 3])


class Nim(AECEnv):
    """Each takes one to three stones from a heap. Whoever takes the last one wins."""

    metadata: ClassVar = {"name": "nim"}
    possible_agents = ("first", "second")
    action_names = ("take one", "take two", "take three")

    def observation_space(self, agent: str) -> Dict:
        return Dict(observation=Discrete(MOST_STONES + 1), action_mask=Box(0, 1, (3,), np.int8))

    def action_space(self, agent: str) -> Discrete:
        return Discrete(len(TAKES))

    def reset(self, seed: int | None = None, options: Any = None) -> None:
        self.stones = int(np.random.default_rng(seed).integers(5, MOST_STONES + 1))
        self.agents, self.agent_selection = list(self.possible_agents), "first"
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in range(2))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self.infos = {agent: {} for agent in self.agents}

    def observe(self, agent: str) -> dict[str, Any]:
        return {"observation": self.stones, "action_mask": (self.stones >= TAKES).astype(np.int8)}

    def step(self, action: int | None) -> None:
        mover = self.agent_selection
        if self.terminations[mover]:
            self._was_dead_step(action)
            return
        self.agent_selection = other = "second" if mover == "first" else "first"
        self.stones -= int(TAKES[action])
        if not self.stones:
            self.rewards = {mover: 1, other: -1}
            self.terminations = dict.fromkeys(self.agents, True)
            self._accumulate_rewards()
