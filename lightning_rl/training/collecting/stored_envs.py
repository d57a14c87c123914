"""The form in which environments' states are stored.

The like states of many become a few arrays, which save several times as fast. A simulator may keep
the token that it was given, so an environment variable's name stands in the place of its value.
"""

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lightning_rl.core.errors import SHORTEST_UNIQUE
from lightning_rl.core.state_codec import KIND
from lightning_rl.core.tensor_codec import from_plain, to_plain
from lightning_rl.envs.config import EnvConfig
from lightning_rl.settings.variables import names_in

_FEWEST_ROWS = 16


def as_columns(rows: Sequence[Any]) -> Any:
    """Return a list of the rows where they are few or unlike, and otherwise a mapping."""
    if len(rows) < _FEWEST_ROWS or len(set(map(type, rows))) > 1:
        return list(rows)
    first = rows[0]
    if type(first) is dict and first and all(row.keys() == first.keys() for row in rows):
        return {"keys": list(first), "columns": [as_columns([x[k] for x in rows]) for k in first]}
    if type(first) is tuple and first and len(set(map(len, rows))) == 1:
        return {"columns": list(map(as_columns, zip(*rows, strict=True)))}
    if type(first) is np.ndarray and len({row.dtype for row in rows}) == 1:
        return {"shapes": [row.shape for row in rows], "flat": np.concatenate(rows, axis=None)}
    if type(first) in (bool, float) or (type(first) is int and max(map(abs, rows)) < 2**63):
        return {"numbers": np.array(rows)}
    return list(rows)


def as_rows(columns: Any) -> list[Any]:
    if isinstance(columns, list):
        return columns
    if "numbers" in columns:
        return list(columns["numbers"].tolist())
    if "shapes" in columns:
        parts = np.split(columns["flat"], np.cumsum([math.prod(x) for x in columns["shapes"]]))
        return [part.reshape(shape) for part, shape in zip(parts, columns["shapes"], strict=False)]
    rows = zip(*map(as_rows, columns["columns"]), strict=True)
    if "keys" in columns:
        return [dict(zip(columns["keys"], row, strict=True)) for row in rows]
    return list(rows)


def without_values(state: Any, env: EnvConfig) -> Any:
    """`state` is plain data, as from `to_plain`."""
    swaps = {value: mark for mark, value in _values_by_mark(env).items() if value}
    return _swapped(state, dict(sorted(swaps.items(), key=lambda swap: -len(swap[0]))))


def with_values(state: Any, env: EnvConfig) -> Any:
    return _swapped(state, _values_by_mark(env))


def _values_by_mark(env: EnvConfig) -> dict[str, str]:
    names = names_in([env.kwargs, env.wrappers])
    return {f"\0${{oc.env:{x}}}\0": os.environ[x] for x in names if x in os.environ}


def _swapped(value: Any, swaps: Mapping[str, str], *, is_key: bool = False) -> Any:
    if not swaps:
        return value
    if isinstance(value, str):
        if value in swaps and not is_key:
            return swaps[value]
        for old, new in swaps.items():
            value = value.replace(old, new) if len(old) >= SHORTEST_UNIQUE else value
        return value
    if isinstance(value, dict) and value.get(KIND) == "bytes":
        text = _swapped(from_plain(value).decode(errors="surrogateescape"), swaps)
        return to_plain(text.encode(errors="surrogateescape"))
    if isinstance(value, dict):
        return {_swapped(k, swaps, is_key=True): _swapped(x, swaps) for k, x in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_swapped(item, swaps) for item in value)
    return value
