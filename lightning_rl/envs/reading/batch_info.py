"""A batch's `info`: a column for each key, and under `_key` the rows that have it."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

Info = Mapping[str, Any]
# Where Gymnasium 1, Gymnasium 0.29 and Stable-Baselines3 put an episode's last observation.
FINAL_OBS_KEYS = ("final_obs", "final_observation", "terminal_observation")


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
