"""The state of a wrapper or simulator that has no way to save itself: its attributes."""

import enum
import functools
import inspect
import io
import logging
import os
import pickle
import re
import zlib
from collections import deque
from collections.abc import Collection, Iterator
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np

from lightning_rl.core.state_codec import is_same, is_savable

_IN_PLACE = "__in_place__"
_NO_STATE_NAMES = ("_saved_kwargs", "metadata", "_metadata")
_NO_STATE_TYPES = (
    *(gym.Env, gym.vector.VectorEnv, gym.Space, gym.envs.registration.EnvSpec),
    *(type, ModuleType, functools.partial, enum.Enum, range, slice, re.Pattern, os.PathLike),
    *(logging.Logger, io.IOBase, np.dtype, np.memmap, np.ufunc),
)
# Windows to draw in, and tables of data to read.
_NO_STATE_PACKAGES = ("pygame", "matplotlib", "pandas", "polars", "_thread")
_DEEPEST = 4


class Attributes:
    """Saves and loads those of `owner`, which has just been built, and of the objects it holds.

    With `only_changed`, what is still as it was built is left out, since it may be large data.
    """

    def __init__(
        self, owner: Any, *, only_changed: bool = False, within: Collection[int] = ()
    ) -> None:
        self._owner, self._built = owner, dict(_stateful(owner))
        self._parts: dict[str, Attributes] = {}
        for name, value in self._built.items():
            if _is_plain_object(value) and len(within) < _DEEPEST and id(value) not in within:
                part = Attributes(value, only_changed=only_changed, within=[*within, id(owner)])
                if not part.unsavable():
                    self._parts[name] = part
        self._checksums = {
            name: _checksum(_as_plain(value))[0]
            for name, value in self._built.items()
            if only_changed and is_savable(_as_plain(value))
        }
        self._unchanged: set[str] = set()
        # About the steps that it takes to make up for the time of the latest `save`.
        self.cost = 0

    def places(self) -> Iterator[tuple[Any, str]]:
        """Yield the owner and the name of each attribute."""
        yield from ((self._owner, name) for name in self._built)
        for part in self._parts.values():
            yield from part.places()

    def unsavable(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name, value in _stateful(self._owner):
            if part := self._part(name):
                found |= {f"{name}.{inner}": x for inner, x in part.unsavable().items()}
            elif name not in self._unchanged and not is_savable(self._plain(name, value)):
                found[name] = value
        return found

    def save(self, *, looks_for_changes: bool = True) -> dict[str, Any]:
        state: dict[str, Any] = {}
        self.cost = 0
        for name, value in _stateful(self._owner):
            if part := self._part(name):
                state[name] = part.save(looks_for_changes=looks_for_changes)
                self.cost += part.cost
            elif looks_for_changes or name not in self._unchanged:
                value = self._plain(name, value)
                if is_savable(value) and self._has_changed(name, value):
                    state[name] = value
        return state | {_IN_PLACE: [name for name in state if self._is_as_built(name)]}

    def load(self, state: dict[str, Any]) -> None:
        """What was changed in place is loaded in place, as others may hold it or a view of it."""
        for name, value in state.items():
            current = vars(self._owner).get(name)
            if (part := self._part(name)) and isinstance(value, dict):
                part.load(value)
            elif name == _IN_PLACE or (name in vars(self._owner) and _is_equal(current, value)):
                continue
            elif not (name in state.get(_IN_PLACE, ()) and _refill(current, value)):
                vars(self._owner)[name] = value

    def _has_changed(self, name: str, value: Any) -> bool:
        checksum, cost = _checksum(value)
        self.cost += cost
        if checksum == self._checksums.get(name):
            self._unchanged.add(name)
            return False
        self._unchanged.discard(name)
        self._checksums.pop(name, None)
        return True

    def _is_as_built(self, name: str) -> bool:
        return name in self._built and vars(self._owner).get(name) is self._built[name]

    def _part(self, name: str) -> "Attributes | None":
        return self._parts.get(name) if self._is_as_built(name) else None

    def _plain(self, name: str, value: Any) -> Any:
        return _as_plain(value) if self._is_as_built(name) else value


def _stateful(owner: Any) -> Iterator[tuple[str, Any]]:
    for name, value in vars(owner).items():
        if not (name in _NO_STATE_NAMES or _holds_no_state(value)):
            yield name, value


def _holds_no_state(value: Any) -> bool:
    if isinstance(value, list | tuple | dict) and 0 < len(value) < 100:
        return all(map(_holds_no_state, value.values() if isinstance(value, dict) else value))
    package = type(value).__module__.partition(".")[0]
    return (
        isinstance(value, _NO_STATE_TYPES)
        or package in _NO_STATE_PACKAGES
        or inspect.isroutine(value)
    )


def _is_plain_object(value: Any) -> bool:
    """A network is none, since it may be the very one that is being trained."""
    new: Any = type(value).__new__
    is_python = new is object.__new__ and hasattr(value, "__dict__")
    return is_python and not hasattr(value, "named_parameters")


def _as_plain(value: Any) -> Any:
    """A dict that is loaded in place keeps its class and its factory, whatever those are."""
    return dict(value) if isinstance(value, dict) else value


def _checksum(value: Any) -> tuple[int, int]:
    """Return it with its cost, in which the bytes of arrays count for little."""
    buffers: list[pickle.PickleBuffer] = []
    data = pickle.dumps(value, 5, buffer_callback=buffers.append)
    checksum, cost = zlib.crc32(data), len(data) // 64
    for buffer in buffers:
        checksum, cost = zlib.crc32(buffer.raw(), checksum), cost + len(buffer.raw()) // 4096
    return checksum, cost


def _is_equal(current: Any, value: Any) -> bool:
    return type(current) is type(value) and is_same(current, value)


def _refill(current: Any, value: Any) -> bool:
    """Put `value` into `current`, and return whether that was possible."""
    if isinstance(current, np.ndarray) and current.shape == np.shape(value):
        np.copyto(current, value)
    elif isinstance(current, dict | set):
        current.clear()
        current.update(value)
    elif isinstance(current, list | deque):
        current.clear()
        current.extend(value)
    else:
        return False
    return True
