"""Environments with DeepMind's `dm_env` interface, such as bsuite's, through shimmy."""

import importlib
from typing import Any

import gymnasium as gym
import numpy as np

from lightning_rl.core.errors import UsageError
from lightning_rl.envs.wrappers.base import ResetResult, StepResult

BSUITE_PREFIX = "bsuite_"
# A difference of running totals has rounding errors that depend on the episodes before.
_DECIMALS = 6
_FRAMES_PER_SECOND = 8
_WATER, _TRAIL, _GOLD = np.array([[0.05, 0.2, 0.4], [0.3, 0.6, 0.8], [0.9, 0.7, 0.1]])


class DmEnv(gym.Env[Any, Any]):
    """A last step with a discount of 0 is a termination, and any other a time limit.

    A reset's seed reaches the task through its `seed` method, the `_rng` that bsuite's have, or the
    `task.random` that dm_control's have. An observation that is a grid is also its picture.
    """

    def __init__(self, task: Any, render_mode: str | None = None) -> None:
        try:
            self._convert = importlib.import_module("shimmy.utils.dm_env")
        except ImportError as error:
            raise UsageError("A dm_env environment needs shimmy: pip install shimmy") from error
        self.task = task
        self.is_verified = type(task).__module__.startswith(("bsuite.", "dm_control."))
        self.observation_space = self._convert.dm_spec2gym_space(task.observation_spec())
        self.action_space = self._convert.dm_spec2gym_space(task.action_spec())
        self.is_deep_sea = type(task).__name__ == "DeepSea"
        shape = self.observation_space.shape or ()
        if render_mode is not None and (len(shape) != 2 or 1 in shape):
            raise ValueError(f"it cannot render, as its observation {shape} is not a grid")
        self.render_mode = render_mode
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": _FRAMES_PER_SECOND}

    def reset(self, *, seed: int | None = None, options: Any = None) -> ResetResult:
        super().reset(seed=seed)
        if seed is not None:
            self._reseed(seed)
        obs, *_, info = self._convert.dm_env_step2gym_step(self.task.reset())
        self._totals_before = self._bsuite_totals()
        self._grids = [obs] if self.render_mode else []
        return obs, info

    def step(self, action: Any) -> StepResult:
        timestep = self.task.step(action)
        obs, reward, terminated, truncated, info = self._convert.dm_env_step2gym_step(timestep)
        if self.render_mode:
            self._grids = [obs, np.max(self._grids, axis=0)]
        if (terminated or truncated) and self._totals_before:
            info["episode_metrics"] = self._bsuite_shares()
        return obs, reward, terminated, truncated, info

    def render(self) -> Any:
        """Return the grid in white. Deep sea also shows its way so far, its floor and its goal."""
        picture = np.clip(self._grids[0], 0, 1)[..., None].repeat(3, axis=2)
        if not self.is_deep_sea:
            return picture
        sea = np.tri(len(picture))[..., None] * _WATER
        sea[-1, -1] = _GOLD
        return np.maximum(np.maximum(sea, self._grids[-1][..., None] * _TRAIL), picture)

    def close(self) -> None:
        self.task.close()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "task":
            raise AttributeError(name)
        return getattr(self.task, name)

    def _reseed(self, seed: int) -> None:
        rng = np.random.RandomState(seed)
        for layer in (self.task, getattr(self.task, "raw_env", None)):
            if isinstance(getattr(layer, "_rng", None), np.random.RandomState):
                vars(layer)["_rng"] = rng
        if (random := getattr(getattr(self.task, "task", None), "random", None)) is not None:
            random.seed(seed)
        if callable(getattr(self.task, "seed", None)):
            self.task.seed(seed)

    def _bsuite_totals(self) -> dict[str, float]:
        return dict(self.task.bsuite_info()) if hasattr(self.task, "bsuite_info") else {}

    def _bsuite_shares(self) -> dict[str, float]:
        """Return what this episode added to each total, which a resume would set back to 0."""
        shares = {
            name: round(float(total - self._totals_before[name]), _DECIMALS)
            for name, total in self._bsuite_totals().items()
        }
        if "best_episode" in shares:
            shares["best_episode"] = max(shares["raw_return"], 0.0)
        return {f"{BSUITE_PREFIX}{name}": share for name, share in shares.items()}
