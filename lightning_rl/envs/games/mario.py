"""Super Mario Bros., as `gym-super-mario-bros` offers it."""

from typing import Any

import gymnasium as gym
import numpy as np

from lightning_rl.envs.wrappers.base import Env, Info, ResetResult, StepResult, Wrapper
from lightning_rl.envs.wrappers.skip import FrameSkip
from lightning_rl.settings import checks

# The controller's bits for up, down, left and right; and for no button, A (jump), B (run) and both.
_ARROWS, _BUTTONS = (16, 32, 64, 128), (0, 1, 2, 3)
_FAST_PIXELS = 8


class Mario(Wrapper):
    """An arrow and the buttons as MultiDiscrete([4, 4]), with the reward of aleju/mario-ai.

    That reward pays for each step of the animations of dying and of a level's end. This game ends
    the episode at their first frame, so `ending_steps` of them are paid at once. The default is
    1 / (1 - gamma) for gamma 0.9: with much less, dying would be better than being stuck.

    Args:
        frames: Frames for which an action is held.

    Examples:
        >>> env = rl.EnvConfig("SuperMarioBros-1-1-v0", wrappers=[rl.Mario, rl.Grey])
    """

    branch_names = ("arrow", "buttons")
    action_names = (("up", "down", "left", "right"), ("none", "jump", "run", "both"))

    def __init__(self, env: Env, frames: int = 5, ending_steps: float = 10) -> None:
        if env.action_space != gym.spaces.Discrete(256):
            raise ValueError("it needs the raw controller of a game such as SuperMarioBros-1-1-v0")
        super().__init__(FrameSkip(env, frames))
        self._ending_steps = checks.number("ending_steps", ending_steps, low=0)
        self.action_space = gym.spaces.MultiDiscrete([len(_ARROWS), len(_BUTTONS)])

    def reset(self, **kwargs: Any) -> ResetResult:
        obs, info = self.env.reset(**kwargs)
        self._x, self._score, self._lives = _variables(info)
        self._furthest = self._x
        return _screen(obs), info

    def step(self, action: Any) -> StepResult:
        obs, _, terminated, truncated, info = self.env.step(
            _ARROWS[action[0]] | _BUTTONS[action[1]]
        )
        x, score, lives = _variables(info)
        has_flag = bool(info["flag_get"])
        has_died = lives != self._lives and (lives < self._lives or lives == 0xFF)
        has_died |= bool(terminated and info["death"])
        components = {
            "progress": _progress(x - self._x),
            "score": float(score > self._score),
            "level_end": 2.0 * has_flag * (self._ending_steps if terminated else 1),
            "death": -3.0 * has_died * self._ending_steps,
        }
        self._x, self._score, self._lives = x, score, lives
        self._furthest = max(self._furthest, x)
        metrics = {"x_position": self._furthest, "flag": has_flag}
        info = info | {"reward_components": components, "episode_metrics": metrics}
        info.pop("learning_reward", None)  # It would be the package's, from a wrapper further in.
        return _screen(obs), sum(components.values()), terminated, truncated, info


def _variables(info: Info) -> tuple[int, int, int]:
    return int(info["x_pos"]), int(info["score"]), int(info["life"])


def _progress(pixels: int) -> float:
    """Standing still costs too."""
    if pixels > 0:
        return 1.0 if pixels >= _FAST_PIXELS else 0.5
    return -1.5 if pixels <= -_FAST_PIXELS else -1.0


def _screen(view: np.ndarray) -> np.ndarray:
    """The emulator's own array is reused, and its strides make OpenCV slow."""
    return np.dstack([view[..., channel] for channel in range(3)])
