"""A `gymnasium.Env` whose arrays have `num_envs` rows, as in Isaac Lab and ManiSkill."""

import copy
import functools
from typing import Any

import gymnasium as gym
import numpy as np
from array_api_compat import array_namespace
from gymnasium.vector import AutoresetMode, VectorEnv

from lightning_rl.core import nested
from lightning_rl.core.errors import UsageError, notices
from lightning_rl.envs.foreign.base import ForeignBatch
from lightning_rl.envs.reading.batched import final_obs_key
from lightning_rl.envs.reading.tensors import to_numpy

_ROW_SPACES = ("single_observation_space", "single_action_space")


def is_batched_env(env: Any) -> bool:
    if isinstance(env, VectorEnv):
        # ManiSkill's own wrapper has such an environment at its core. EnvPool's core is both.
        return isinstance(env.unwrapped, gym.Env) and not isinstance(env.unwrapped, VectorEnv)
    if not (
        isinstance(env, gym.Env) and all(map(env.has_wrapper_attr, ("num_envs", *_ROW_SPACES)))
    ):
        return False
    # A wrapper may have made a single environment of a batch of one.
    is_single = env.observation_space == env.get_wrapper_attr(_ROW_SPACES[0])
    return env.get_wrapper_attr("num_envs") > 1 or not is_single


def is_maniskill_id(spec: Any) -> bool:
    """`gymnasium.make_vec` refuses these, as they come with a wrapper."""
    return any(str(x.entry_point).startswith("mani_skill.") for x in spec.additional_wrappers)


def as_vector_env(env: Any) -> "BatchedEnv":
    core = env.unwrapped
    if hasattr(core, "elapsed_steps"):
        return ManiSkill(env)
    groups = getattr(core, _ROW_SPACES[0], None)
    has_groups = isinstance(groups, gym.spaces.Dict) and "policy" in groups.spaces
    if has_groups or hasattr(core, "episode_length_buf") or hasattr(core, "is_vector_env"):
        return IsaacLab(env)
    if (mode := env.metadata.get("autoreset_mode")) is None:
        env.close()
        raise UsageError(
            f"{type(core).__name__} is a batch of {core.num_envs} environments, but does not say "
            "what follows the end of a row's episode. Set its metadata['autoreset_mode'] to the "
            "gymnasium.vector.AutoresetMode it has."
        )
    return BatchedEnv(env, AutoresetMode(mode))


class BatchedEnv(ForeignBatch):
    def __init__(self, env: Any, mode: AutoresetMode) -> None:
        self._outermost = env if isinstance(env, gym.Env) else env.unwrapped
        rows, *spaces = map(self._outermost.get_wrapper_attr, ("num_envs", *_ROW_SPACES))
        super().__init__(env, rows, spaces, mode)
        self.spec = env.spec

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        return self.adapted.reset(seed=seed, options=options)

    def step(self, actions: Any) -> Any:
        return self.adapted.step(actions)

    def render(self) -> Any:
        pictures = to_numpy(self.adapted.render())
        return [pictures] if np.ndim(pictures) == 3 else pictures

    def call(self, name: str, *args: Any, **kwargs: Any) -> list[Any]:
        return [self._outermost.get_wrapper_attr(name)(*args, **kwargs)]

    def set_attr(self, name: str, values: list[Any]) -> None:
        self._outermost.set_wrapper_attr(name, *values)


class ManiSkill(BatchedEnv):
    """It resets the rows that `options["env_idx"]` lists, and its own wrapper does so unasked."""

    def __init__(self, env: Any) -> None:
        resets_itself = isinstance(env, VectorEnv) and getattr(env, "auto_reset", True)
        super().__init__(env, AutoresetMode.SAME_STEP if resets_itself else AutoresetMode.DISABLED)

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        if options is not None and (mask := options.get("reset_mask")) is not None:
            options = {"env_idx": array_namespace(mask).nonzero(mask)[0]}
        return self.adapted.reset(seed=seed, options=options)

    def step(self, actions: Any) -> Any:
        *columns, info = self.adapted.step(actions)
        if "final_info" in info:
            info = info | {"final_info": _with_success(info["final_info"])}
        return *columns, _with_success(info)


def _with_success(info: dict[str, Any]) -> dict[str, Any]:
    return {"is_success": info["success"]} | info if "success" in info else info


class IsaacLab(BatchedEnv):
    """It resets a row in the step that ends it, and only later releases show the last observation.

    Without that, the one before stands in. The next episode's first would be far further off.
    """

    def __init__(self, env: Any) -> None:
        super().__init__(env, AutoresetMode.SAME_STEP)
        if hasattr(config := getattr(env.unwrapped, "cfg", None), "compute_final_obs"):
            vars(config)["compute_final_obs"] = True

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        obs, info = self.adapted.reset(seed=seed, options=options)
        self._before = _copied(obs)
        return obs, info

    def step(self, actions: Any) -> Any:
        obs, reward, terminated, truncated, info = self.adapted.step(actions)
        before, self._before = self._before, _copied(obs)
        if final_obs_key(info) is None and np.any(to_numpy(truncated)):
            info = info | {"final_obs": before}
            _tell_of_stand_in(type(self.adapted.unwrapped).__name__)
        return obs, reward, terminated, truncated, info


@functools.cache  # Each evaluation makes the simulator anew.
def _tell_of_stand_in(simulator: str) -> None:
    notices.warning(
        "%s gives no info['final_obs'], so a time limit bootstraps from the observation one step "
        "before it.",
        simulator,
    )


def _copied(obs: nested.Tree) -> nested.Tree:
    """It stays on its device, and the simulator may reuse the original."""
    return nested.map_leaves(copy.deepcopy, obs)
