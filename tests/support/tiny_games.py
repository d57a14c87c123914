"""PettingZoo environments whose right values can be worked out by hand."""

from typing import ClassVar

import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import AECEnv, ParallelEnv


class Nim(AECEnv):
    """Each takes one or two stones in turn, and whoever takes the last wins. The mask is in info.

    From four stones the first wins by taking one.
    """

    metadata: ClassVar = {"render_fps": 2}
    possible_agents = ("first", "second")

    def __init__(self, stones=4, render_mode=None):
        self.stones = stones

    def observation_space(self, agent):
        return Box(0, 9, (1,))

    def action_space(self, agent):
        return Discrete(2, start=1)

    def reset(self, seed=None, options=None):
        self.agents, self.left, self.agent_selection = ["first", "second"], self.stones, "first"
        self.rewards = dict.fromkeys(self.agents, 0.0)
        self._cumulative_rewards = self.rewards.copy()
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = self.terminations.copy()
        self.show_masks()

    def show_masks(self):
        mask = np.array([self.left >= 1, self.left >= 2], np.int8)
        self.infos = {agent: {"action_mask": mask} for agent in self.agents}

    def observe(self, agent):
        return np.array([self.left], np.float32)

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            self._was_dead_step(action)
            return
        assert 1 <= action <= min(self.left, 2)
        self.left -= action
        self.agent_selection = other = "first" if mover == "second" else "second"
        if not self.left:
            self.rewards = {mover: 1.0, other: -1.0}
            self.terminations = dict.fromkeys(self.agents, True)
        self._cumulative_rewards[mover] = 0.0
        self._accumulate_rewards()
        self.show_masks()

    def render(self):
        return np.full((8, 8, 3), 60 * self.left, np.uint8)


class Relay(ParallelEnv):
    """Four ticks. "scout" leaves after the first, and "porter" joins for the last two.

    "runner" earns 12 in the last tick if the scout took its highest action. All see the tick, and
    the runner also a random number that changes with the episodes played so far.
    """

    metadata: ClassVar = {}
    possible_agents = ("scout", "runner", "porter")

    def __init__(self, continuous=False, fails_in=None):
        self.continuous, self.fails_in, self.episodes = continuous, fails_in, 0

    def observation_space(self, agent):
        return Box(-9, 9, (2 if agent == "runner" else 1,))

    def action_space(self, agent):
        size = 3 if agent == "scout" else 2
        return Box(0, size, (size - 1,)) if self.continuous else Discrete(size)

    def reset(self, seed=None, options=None):
        self.agents, self.tick = ["scout", "runner"], 0
        self.episodes += 1
        self.noise = np.random.default_rng(seed).random() + self.episodes % 3
        return self.observations(self.agents), {agent: {} for agent in self.agents}

    def observations(self, agents):
        seen = np.array([self.tick, self.noise], np.float32)
        return {agent: seen[: 2 if agent == "runner" else 1] for agent in agents}

    def step(self, actions):
        assert list(actions) == self.agents
        assert all(self.action_space(agent).contains(x) for agent, x in actions.items())
        if (self.episodes, self.tick) == (self.fails_in, 2):
            raise OSError("The link is down.")
        self.tick += 1
        if self.tick == 1:
            self.has_scouted = bool(np.ravel(actions["scout"])[0] >= 2)
        present = self.agents + ["porter"] * (self.tick == 2)
        ended = {agent: agent == "scout" or self.tick == 4 for agent in present}
        rewards = {
            x: 12.0 * (x == "runner" and self.tick == 4 and self.has_scouted) for x in present
        }
        self.agents = [agent for agent in present if not ended[agent]]
        never = dict.fromkeys(present, False)
        return self.observations(present), rewards, ended, never, {x: {} for x in present}


def take_one(observation, action_mask):
    return 1
