"""Keeps the values of environment variables out of an environment's saved state.

A simulator or a wrapper may keep the token that it was given. In a save the variable's name stands
in its place, and a resume puts in the value that the variable has then.
"""

import os
from collections.abc import Mapping
from typing import Any

from lightning_rl.core.errors import SHORTEST_UNIQUE
from lightning_rl.core.state_codec import KIND
from lightning_rl.core.tensor_codec import from_plain, to_plain
from lightning_rl.envs.config import EnvConfig
from lightning_rl.settings.variables import names_in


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
