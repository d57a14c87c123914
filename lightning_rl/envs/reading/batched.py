"""What makes any Gymnasium `VectorEnv` look alike to the runner.

A batch's `info` has a column for each key, and under `_key` the rows that have it.
"""

import copy
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import gymnasium as gym
import numpy as np
from array_api_compat import array_namespace, device
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper

from lightning_rl.core import nested
from lightning_rl.core.errors import UsageError
from lightning_rl.envs.reading.tensors import is_tensor, to_numpy, to_tensors

Info = Mapping[str, Any]
# Where Gymnasium 1, Gymnasium 0.29 and Stable-Baselines3 put an episode's last observation.
FINAL_OBS_KEYS = ("final_obs", "final_observation", "terminal_observation")
if TYPE_CHECKING:
    Batched: TypeAlias = VectorEnv[Any, Any, Any]
    BatchedWrapper: TypeAlias = VectorWrapper[Any, Any, Any, Any, Any]
else:  # They take these arguments only from Gymnasium 1.4 on.
    Batched, BatchedWrapper = VectorEnv, VectorWrapper


def given_rows(info: Info, key: Any) -> Any:
    """Return the rows that have `key`. Gymnasium flags them under `_key`, if not all do."""
    return info.get(key) is not None and np.asarray(info.get(f"_{key}", True), bool)


def holds_objects(value: Any) -> bool:
    return isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype == object)


def final_obs_key(info: Info) -> str | None:
    return next((key for key in FINAL_OBS_KEYS if info.get(key) is not None), None)


def joined_info(env: Any, rows: Iterable[Info | None]) -> dict[str, Any]:
    """Return one `info` for the mappings of `env`'s rows."""
    info: dict[str, Any] = {}
    for row, of_row in enumerate(rows):
        given = {key: x for key, x in (of_row or {}).items() if x is not None}
        # Only under this name does Gymnasium keep a row's observation whole.
        named = {"final_obs" if key in FINAL_OBS_KEYS else key: x for key, x in given.items()}
        info = env._add_info(info, named, row)
    return info


def add_info(env: Any, info: dict[str, Any], of_row: dict[str, Any], row: int) -> dict[str, Any]:
    """`VectorEnv._add_info`, which alone gives a column its first row's type: 0, 0.75 is 0, 0."""
    for key, value in of_row.items():
        column = info.get(key)
        is_numbers = isinstance(column, np.ndarray) and column.dtype != object
        if is_numbers and isinstance(value, int | float | np.number | np.ndarray):
            wider = np.result_type(info[key], np.asarray(value))
            info[key] = info[key].astype(wider, copy=False)
    return VectorEnv._add_info(env, info, of_row, row)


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
        inner.envs = [CopyLastStep(each) for each in inner.envs]


def keep_fractions(env: Batched) -> None:
    """Gymnasium's batches of copies round a number in `info` if an earlier copy's is whole."""
    inner = env.unwrapped
    is_of_copies = isinstance(inner, SyncVectorEnv | AsyncVectorEnv)
    if is_of_copies and type(inner)._add_info is VectorEnv._add_info:
        vars(inner)["_add_info"] = partial(add_info, inner)


class CopyLastStep(gym.Wrapper[Any, Any, Any, Any]):
    holds_no_state = True

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        return copy.deepcopy(result) if result[2] or result[3] else result


class AsNumpy(BatchedWrapper):
    """Gives NumPy arrays and one `info`, also for a simulator that deals in tensors or lists.

    The first reset shows which library and device the simulator's actions must be in. `played` has
    the results or failures of steps that the simulator has taken already, for `step` to hand on.
    """

    holds_no_state = True
    _library: tuple[Any, Any] | None = None

    def __init__(self, env: Batched) -> None:
        super().__init__(env)
        self.played: deque[Any] = deque()

    @property
    def tensor_device(self) -> Any:
        return self._library and self._library[1]

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        if options and self._library:
            options.update(to_tensors(options, *self._library))
        result = self.env.reset(seed=seed, options=options)
        if tensors := [x for x in nested.leaves(result[0]) if is_tensor(x)]:
            self._library = array_namespace(tensors[0]), device(tensors[0])
        return self._converted(result)

    def step(self, actions: Any) -> Any:
        if self.played:
            if isinstance(result := self.played.popleft(), Exception):
                raise result
            return self._converted(result)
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
