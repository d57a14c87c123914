"""What makes any Gymnasium `VectorEnv` look alike to the runner."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import gymnasium as gym
from array_api_compat import array_namespace, device
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper

from lightning_rl.core import nested
from lightning_rl.core.errors import UsageError
from lightning_rl.envs.reading.batch_info import add_info, holds_objects, joined_info
from lightning_rl.envs.reading.tensors import is_tensor, to_numpy, to_tensors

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


def row_space(env: Any, side: str) -> Any:
    """Return the "observation" or "action" space of `env`, or of one of its rows, or None."""
    return getattr(env, f"{'single_' * isinstance(env, VectorEnv)}{side}_space", None)


def with_own_metadata(make: Callable[[], Any]) -> Any:
    """A simulator with no `metadata` of its own writes its mode into that of `VectorEnv` itself.

    ALE's does. Every later simulator that names no mode would then seem to have that one.
    """
    shared, own = VectorEnv.metadata, dict[str, Any]()
    VectorEnv.metadata = own
    try:
        env = make()
        if isinstance(env, VectorEnv) and env.unwrapped.metadata is own:
            env.unwrapped.metadata = own
        return env
    finally:
        VectorEnv.metadata = shared


def declared_mode(env: Batched) -> AutoresetMode | None:
    """An instance's own word counts first, since a class's instances may share one `metadata`."""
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


def keep_fractions(env: Batched) -> None:
    """Gymnasium's batches of copies round a number in `info` if an earlier copy's is whole."""
    inner = env.unwrapped
    is_of_copies = isinstance(inner, SyncVectorEnv | AsyncVectorEnv)
    if is_of_copies and type(inner)._add_info is VectorEnv._add_info:
        vars(inner)["_add_info"] = partial(add_info, inner)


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
            options.update(to_tensors(options, *self._library))
        result = self.env.reset(seed=seed, options=options)
        if tensors := [x for x in nested.leaves(result[0]) if is_tensor(x)]:
            self._library = array_namespace(tensors[0]), device(tensors[0])
        return self._converted(result)

    def step(self, actions: Any) -> Any:
        if self._library:
            actions = to_tensors(actions, *self._library)
        return self._converted(self.env.step(actions))

    def render(self) -> Any:
        return to_numpy(self.env.render())

    def _converted(self, result: Any) -> Any:
        if not isinstance(result, tuple):
            return result
        if not self._library and type(result[-1]) is dict and not result[-1]:
            return result
        *columns, info = to_numpy(result)
        if isinstance(info, list):
            info = joined_info(self, info)
        if isinstance(info, dict) and holds_objects(info.get("final_info")):
            info["final_info"] = joined_info(self, to_numpy(list(info["final_info"])))
        return *columns, info

    def _add_info(self, vector_infos: Any, env_info: Any, env_num: int) -> dict[str, Any]:
        return add_info(self, vector_infos, env_info, env_num)
