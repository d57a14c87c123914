"""The numbers in `info` that `data.env.signals` names, such as the cost of a step."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv

from lightning_rl.core.errors import UsageError
from lightning_rl.envs.reading.batched import BatchedWrapper, Info, given_rows, layers
from lightning_rl.envs.reading.readers import LARGEST_FLOAT32, BadOutput, as_number, in_row


def read_signal(info: Info, name: str) -> float:
    """A step that does not report it has 0."""
    if (value := info.get(name)) is None:
        return 0.0
    number = as_number(value)
    if number is None or not abs(number) <= LARGEST_FLOAT32:
        raise BadOutput(f"info[{name!r}] is {value!r:.60}, but must be one finite number")
    return number


def read_signal_column(info: Info, name: str, rows: np.ndarray) -> np.ndarray:
    """`read_signal` for a batched simulator: [N], with 0 outside of `rows`."""
    numbers, rows = np.zeros(len(rows)), rows & given_rows(info, name)
    if not rows.any():
        return numbers
    column = np.asarray(info[name])
    if column.size != len(rows):
        raise BadOutput(f"info[{name!r}] has shape {column.shape}, for {len(rows)} environments")
    column = column.reshape(-1)
    if column.dtype.kind in "biuf" and (np.abs(column[rows] * 1.0) <= LARGEST_FLOAT32).all():
        return np.where(rows, column, numbers)
    for row in np.flatnonzero(rows):
        with in_row(row):
            numbers[row] = read_signal({name: column[row]}, name)
    return numbers


def with_cost_in_info(result: Any) -> Any:
    """Turn Safety-Gymnasium's step, which has a cost after its reward, into Gymnasium's."""
    if isinstance(result, tuple) and len(result) == 6 and isinstance(result[5], dict):
        obs, reward, cost, terminated, truncated, info = result
        return obs, reward, terminated, truncated, info | {"cost": cost}
    return result


class _CostInInfo:
    holds_no_state = True
    env: Any

    def step(self, action: Any) -> Any:
        return with_cost_in_info(self.env.step(action))


class _SingleCostInInfo(_CostInInfo, gym.Wrapper[Any, Any, Any, Any]):
    pass


class _BatchedCostInInfo(_CostInInfo, BatchedWrapper):
    pass


def with_five_values(env: Any) -> Any:
    """Let wrappers take a step of six values, also the time limit that `gymnasium.make` adds."""
    for layer in list(layers(env)):
        if type(layer) is gym.wrappers.TimeLimit:
            layer.env = _SingleCostInInfo(layer.env)
    return (_BatchedCostInInfo if isinstance(env, VectorEnv) else _SingleCostInInfo)(env)


def sum_over_skipped_frames(env: Any, names: Sequence[str]) -> None:
    simulator = env.unwrapped
    copies = simulator.envs if isinstance(simulator, SyncVectorEnv) else []
    for layer in chain.from_iterable(map(layers, (env, *copies))):
        if isinstance(layer, gym.wrappers.MaxAndSkipObservation):
            raise UsageError(
                f"MaxAndSkipObservation would drop info[{names[0]!r}] of the frames that it skips. "
                "Use lightning_rl.FrameSkip."
            )
        if hasattr(type(layer), "summed_keys"):
            layer.summed_keys = tuple(names)
