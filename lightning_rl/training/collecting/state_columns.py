"""The like states of many environments as a few arrays, which save several times as fast."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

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
