"""Atari Boxing for two players, as a PettingZoo environment."""

from typing import Any

import multi_agent_ale_py
import numpy as np
from ale_py.roms import get_rom_path
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from pettingzoo import ParallelEnv

from lightning_rl.envs.games.boxing import GAP_BINS, gap_bin
from lightning_rl.settings import checks

# Each boxer's x, y, and how far either arm is out, in the console's memory.
_ADDRESSES = np.array([[32, 34, 55, 57], [33, 35, 59, 61]])
_FRAMES_PER_SECOND = 60
# The emulator's numbers for standing still and for the eight steps without a punch.
_STEPS = (0, *range(2, 10))
_ACTIONS, _LONGEST_WALK = 18, 60


class BoxingDuel(ParallelEnv):  # type: ignore[misc]
    """Each boxer observes itself first, so one policy can play both. Rewards sum to 0.

    The console has no chance of its own, so a bout begins after each has walked a random way.

    Args:
        frame_skip: Frames for which an action is held.
    """

    is_verified = True  # A bout follows from its seed and its actions.

    def __init__(self, frame_skip: int = 4, render_mode: str | None = None) -> None:
        self._frame_skip = checks.count("data.env.kwargs.frame_skip", frame_skip)
        self.render_mode, self.possible_agents = render_mode, ["white", "black"]
        fps = _FRAMES_PER_SECOND / frame_skip
        self.metadata = {"name": "boxing_duel", "render_modes": ["rgb_array"], "render_fps": fps}
        self._actions = Discrete(_ACTIONS)
        self._observations = Dict(
            boxers=Box(0, 255, (_ADDRESSES.size,), np.float32), gaps=MultiDiscrete([GAP_BINS] * 2)
        )
        self._rng = np.random.default_rng()

        multi_agent_ale_py.ALEInterface.setLoggerMode("error")
        self._console = console = multi_agent_ale_py.ALEInterface()
        console.setFloat("repeat_action_probability", 0.0)
        console.loadROM(str(get_rom_path("boxing")))
        console.setMode(console.getAvailableModes(num_players=2)[0])
        console.reset_game()
        self._start = console.cloneSystemState()

    def observation_space(self, agent: str) -> Dict:
        return self._observations

    def action_space(self, agent: str) -> "Discrete[Any]":
        return self._actions

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self.agents = list(self.possible_agents)
        self._console.restoreSystemState(self._start)
        for _ in range(2):
            self._hold(self._rng.choice(_STEPS, 2), self._rng.integers(1, _LONGEST_WALK // 2))
        return self._observe(), {agent: {} for agent in self.agents}

    def step(self, actions: dict[str, Any]) -> tuple[Any, ...]:
        boxers = self.possible_agents
        points = self._hold([actions[agent] for agent in boxers], self._frame_skip)
        is_over = bool(self._console.game_over())
        self.agents = [] if is_over else self.agents
        ends = dict.fromkeys(boxers, is_over), dict.fromkeys(boxers, False)
        rewards = dict(zip(boxers, points.tolist(), strict=True))
        return self._observe(), rewards, *ends, {agent: {} for agent in boxers}

    def render(self) -> Any:
        return self._console.getScreenRGB()

    def _hold(self, actions: Any, frames: Any) -> np.ndarray:
        """Return the points [2] that each boxer gains on the other."""
        buttons = np.array(actions, np.int32)
        return np.asarray(np.sum([self._console.act(buttons) for _ in range(frames)], axis=0))

    def _observe(self) -> dict[str, Any]:
        white, black = self._console.getRAM()[_ADDRESSES].tolist()
        return {"white": _view(white, black), "black": _view(black, white)}


def _view(own: list[int], other: list[int]) -> dict[str, np.ndarray]:
    gaps = [gap_bin(other[axis] - own[axis]) for axis in range(2)]
    return {"boxers": np.array(own + other, np.float32), "gaps": np.array(gaps)}
