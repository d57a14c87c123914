"""What makes any Gymnasium `VectorEnv` look alike to the runner."""

import copy
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

import gymnasium as gym
import numpy as np
from array_api_compat import array_namespace, device, is_array_api_obj
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.wrappers.array_conversion import array_conversion

from lightning_rl import nested
from lightning_rl.errors import UsageError

if TYPE_CHECKING:
    Batched: TypeAlias = VectorEnv[Any, Any, Any]
    BatchedWrapper: TypeAlias = VectorWrapper[Any, Any, Any, Any, Any]
else:  # They take these arguments only from Gymnasium 1.4 on.
    Batched, BatchedWrapper = VectorEnv, VectorWrapper


def layers(env: Any) -> Iterator[Any]:
    """Yield the wrappers from the outside in, then the environment itself."""
    while isinstance(env, gym.Wrapper | VectorWrapper):
        yield env
        env = env.env
    yield env


def all_layers(env: Any) -> list[Any]:
    """Return `layers`, and after a `SyncVectorEnv` those of its first copy."""
    stack = list(layers(env))
    return [*stack, *layers(stack[-1].envs[0])] if isinstance(stack[-1], SyncVectorEnv) else stack


def declared_mode(env: Batched) -> AutoresetMode | None:
    """An instance's own word counts first, since ALE's instances all share one `metadata`."""
    for layer in layers(env):
        metadata = layer._metadata if isinstance(layer, VectorWrapper) else layer.metadata
        mode = vars(layer).get("autoreset_mode") or (metadata or {}).get("autoreset_mode")
        if mode is not None:
            try:
                return AutoresetMode(mode)
            except ValueError:
                raise UsageError(
                    f"The autoreset_mode of {type(layer).__name__} is {mode!r}. Make it a "
                    "gymnasium.vector.AutoresetMode."
                ) from None
    return None


def keep_final_observations(env: Batched) -> None:
    """A same-step `SyncVectorEnv` resets a copy before it has copied what that last returned."""
    inner = env.unwrapped
    if isinstance(inner, SyncVectorEnv) and inner.autoreset_mode is AutoresetMode.SAME_STEP:
        inner.envs = [_CopyLastStep(each) for each in inner.envs]


class _CopyLastStep(gym.Wrapper[Any, Any, Any, Any]):
    holds_no_state = True

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        return copy.deepcopy(result) if result[2] or result[3] else result


class AsNumpy(BatchedWrapper):
    """Gives NumPy arrays and one `info`, also for a simulator that deals in tensors or lists.

    The first reset shows which library and device the simulator's actions must be in.
    """

    holds_no_state = True
    _library: tuple[Any, Any] | None = None

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        if options and self._library:
            options = array_conversion(options, *self._library)
        result = self.env.reset(seed=seed, options=options)
        if foreign := [x for x in nested.leaves(result[0]) if _is_foreign(x)]:
            self._library = array_namespace(foreign[0]), device(foreign[0])
        return self._converted(result)

    def step(self, actions: Any) -> Any:
        if self._library:
            actions = array_conversion(actions, *self._library)
        return self._converted(self.env.step(actions))

    def render(self) -> Any:
        return _to_numpy(self.env.render())

    def _converted(self, result: Any) -> Any:
        if isinstance(result, tuple) and isinstance(result[-1], list):
            info: dict[str, Any] = {}
            for row, of_row in enumerate(result[-1]):
                info = self._add_info(info, of_row, row)
            result = (*result[:-1], info)
        return _to_numpy(result) if self._library else result


def _is_foreign(value: Any) -> bool:
    return not isinstance(value, np.ndarray | np.generic) and is_array_api_obj(value)


def _to_numpy(value: Any) -> Any:
    """Gymnasium's own conversion of a whole `info` would refuse its text and objects."""
    if isinstance(value, dict):
        return {key: _to_numpy(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_to_numpy, value))
    if not _is_foreign(value):
        return value
    return array_conversion(value.detach() if hasattr(value, "detach") else value, np)
