"""Stable-Baselines3's `VecEnv`. It is known by its classes' names, so nothing is imported."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode

from lightning_rl.core.errors import UsageError
from lightning_rl.envs.foreign.base import ForeignBatch
from lightning_rl.envs.reading.batched import CopyLastStep
from lightning_rl.envs.reading.masks import with_found_masks

_TIME_LIMIT, _LAST_OBSERVATION = "TimeLimit.truncated", "terminal_observation"
_MASKS = "action_masks"


def is_sb3(env: Any, name: str = "VecEnv") -> bool:
    return any(
        cls.__name__ == name and cls.__module__.startswith("stable_baselines3.")
        for cls in type(env).__mro__
    )


class VecEnvBatch(ForeignBatch):
    """A `VecEnv` resets a row in the step that ends it, and tells of a time limit in `info`."""

    def __init__(self, venv: Any, *, find_masks: bool) -> None:
        spaces = [venv.observation_space, venv.action_space]
        super().__init__(venv, venv.num_envs, spaces, AutoresetMode.SAME_STEP)
        *wrappers, self._core = _layers(venv)
        if any(is_sb3(x, "VecNormalize") for x in wrappers):
            venv.close()
            raise UsageError(
                "VecNormalize keeps its statistics in the environment, so a tested policy would "
                "see other inputs, and returns would not be the game's. Remove it: "
                "model.normalize_observations and model.normalize_rewards do its job by default."
            )
        stacks = [x.stacked_obs.n_stack for x in wrappers if is_sb3(x, "VecFrameStack")]
        self.history_steps = sum(stacks) - len(stacks)
        self._asks_for_masks = False
        if is_sb3(self._core, "DummyVecEnv"):
            copies = map(with_found_masks, self._core.envs) if find_masks else self._core.envs
            self._core.envs = list(map(CopyLastStep, copies))
        elif find_masks and not isinstance(venv.action_space, Box):
            self._asks_for_masks = venv.has_attr(_MASKS)

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        if seed is not None:
            self.adapted.seed(seed)
        return self.adapted.reset(), self._with_masks(list(self._core.reset_infos))

    def step(self, actions: Any) -> Any:
        obs, reward, done, given = self.adapted.step(actions)
        done, truncated, infos = np.asarray(done, bool), np.zeros(self.num_envs, bool), []
        for row, of_row in enumerate(given):
            info = dict(of_row)
            truncated[row] = info.pop(_TIME_LIMIT, False) and done[row]
            if done[row]:
                last = {"final_obs": info.pop(_LAST_OBSERVATION, None), "final_info": info}
                info = self._core.reset_infos[row] | last
            infos.append(info)
        return obs, reward, done & ~truncated, truncated, self._with_masks(infos)

    def render(self) -> Any:
        return self.adapted.get_images()

    def call(self, name: str, *args: Any, **kwargs: Any) -> Any:
        if name == "has_wrapper_attr":
            return [self.adapted.has_attr(*args)]
        if name == "get_wrapper_attr":
            return self.adapted.get_attr(*args)
        return self.adapted.env_method(name, *args, **kwargs)

    def set_attr(self, name: str, values: list[Any]) -> None:
        """Its own `set_attr` would stop at each copy's outermost wrapper."""
        has_wrappers = self.adapted.has_attr("set_wrapper_attr")
        for row, value in enumerate(values):
            if has_wrappers:
                self.adapted.env_method("set_wrapper_attr", name, value, indices=row)
            else:
                self.adapted.set_attr(name, value, indices=row)

    def _with_masks(self, infos: list[dict[str, Any]]) -> list[dict[str, Any]]:
        if not self._asks_for_masks:
            return infos
        masks = self.adapted.env_method(_MASKS)
        return [info | {"action_mask": mask} for info, mask in zip(infos, masks, strict=True)]


def _layers(venv: Any) -> Iterator[Any]:
    while is_sb3(venv, "VecEnvWrapper"):
        yield venv
        venv = venv.venv
    yield venv
