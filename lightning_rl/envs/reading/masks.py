"""Action masks from where other libraries have them, brought into `info["action_mask"]`."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from lightning_rl.core.actions import discrete_counts
from lightning_rl.envs.reading.batched import BatchedWrapper, all_layers, layers

# Stable-Baselines3's users write the first, and CleanRL's MicroRTS has the second.
_METHODS = ("action_masks", "get_action_mask")
_KEYS = ("action_mask", "action_masks")


def mask_key(observation_space: Any, action_space: Any) -> str | None:
    """Return the key under which the observation holds a mask, as in RLlib and Tianshou."""
    if not isinstance(observation_space, gym.spaces.Dict):
        return None
    parts, flags = observation_space.spaces, sum(discrete_counts(action_space))
    keys = (*_KEYS, "mask") if "obs" in parts else _KEYS  # Alone, that name could mean anything.
    return next((x for x in keys if x in parts and _flags_in(parts[x]) == flags), None)


def with_found_masks(env: Any) -> Any:
    """Wrap `env`, if its layers that have not been looked at yet offer a mask."""
    fresh = []
    for layer in layers(env):
        if isinstance(layer, _Finder):
            break
        fresh.append(layer)
    is_first = bool(fresh) and fresh[-1] is env.unwrapped
    if isinstance(env, VectorEnv):
        return _with_batched_masks(env, fresh, is_first)
    spaces = [getattr(env, f"{name}_space", None) for name in ("observation", "action")]
    if not isinstance(spaces[1], gym.spaces.Box) and (read := _method_of(fresh)):
        return _Masks(env, lambda _: read())
    if is_first and (key := mask_key(*spaces)):
        return _Masks(env, lambda obs: obs[key])
    return env


def finds_masks(env: Any) -> bool:
    return any(isinstance(layer, _Finder) for layer in all_layers(env))


def _with_batched_masks(env: Any, fresh: list[Any], is_first: bool) -> Any:
    simulator = env.unwrapped
    if read := _method_of(fresh):
        return _BatchedMasks(env, lambda _: read())
    if not is_first or finds_masks(env):
        return env
    if isinstance(simulator, SyncVectorEnv):
        simulator.envs = list(map(with_found_masks, simulator.envs))
    is_apart = isinstance(simulator, AsyncVectorEnv)
    if names := [x for x in _METHODS if is_apart and simulator.call("has_wrapper_attr", x)[0]]:
        return _BatchedMasks(env, lambda _: list(simulator.call(names[0])))
    spaces = (getattr(env, f"single_{name}_space", None) for name in ("observation", "action"))
    if not finds_masks(env) and (key := mask_key(*spaces)):
        return _BatchedMasks(env, lambda obs: obs[key])
    return env


def _method_of(stack: list[Any]) -> Callable[[], Any] | None:
    for layer in stack:
        for name in _METHODS:
            if hasattr(type(layer), name) or name in vars(layer):
                return lambda: x() if callable(x := getattr(layer, name)) else x
    return None


def _flags_in(space: gym.Space[Any]) -> int:
    if isinstance(space, gym.spaces.Tuple):
        return sum(map(_flags_in, space))
    return int(np.prod(space.shape or ()))


class _Finder:
    holds_no_state = True
    env: Any

    def __init__(self, env: Any, read: Callable[[Any], Any]) -> None:
        super().__init__(env)  # type: ignore[call-arg]
        # A mask in `info` is the environment's own, unless it was found further in.
        self._read, self._replaces = read, finds_masks(env)

    def __getattr__(self, name: str) -> Any:
        """The next wrapper may expect to lie directly on the environment."""
        if name == "env":
            raise AttributeError(name)
        return getattr(self.env, name)

    def reset(self, **kwargs: Any) -> Any:
        return self._with_mask(self.env.reset(**kwargs))

    def step(self, action: Any) -> Any:
        return self._with_mask(self.env.step(action))

    def _with_mask(self, result: Any) -> Any:
        """What has another form is left to the checks, which say what is wrong with it."""
        if not (isinstance(result, tuple) and isinstance(info := result[-1], dict)):
            return result
        if info.get("action_mask") is not None and not self._replaces:
            return result
        return *result[:-1], info | {"action_mask": self._read(result[0])}


class _Masks(_Finder, gym.Wrapper[Any, Any, Any, Any]):
    pass


class _BatchedMasks(_Finder, BatchedWrapper):
    pass
