"""Pickles read as data. Whatever one names is noted, and is neither imported nor called."""

import io
import pickle
import re
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

from lightning_rl.core.errors import UsageError


class Noted:
    """Each subclass stands for a class or function, and each instance for a call of it."""

    path = ""
    args: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *args: Any, **_: Any) -> "Noted":
        (noted := super().__new__(cls)).args = args
        return noted

    def __call__(self, *args: Any) -> "Noted":
        return Noted(*args)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        """The items of a mapping of an unknown class are dropped."""

    def extend(self, items: Any) -> None:
        """So are those of a list."""


class _Noting(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return dict
        return type("Noted", (Noted,), {"path": f"{module}.{name}"})


def read_pickle(data: bytes) -> Any:
    return _Noting(io.BytesIO(data)).load()


def path_in(noted: Any) -> str:
    """Return the name of a class. One from a script or a notebook was pickled whole."""
    is_whole = noted.path.endswith("._make_skeleton_class")
    return str(noted.args[1] if is_whole else noted.path)


def array_in(noted: Any) -> np.ndarray:
    """Return a number or an array, in any of the forms that NumPy has pickled them in."""
    if not isinstance(noted, Noted):
        return np.asarray(noted, type(noted) if type(noted) in (int, float) else float)
    shape: tuple[int, ...] = ()
    order, axes = "C", []
    if noted.path.endswith(".scalar"):
        dtype, data = noted.args
    elif noted.path.endswith("._frombuffer"):
        data, dtype, shape, order, *axes = noted.args
    else:
        _, shape, dtype, is_fortran, data = noted.state
        order = "F" if is_fortran else "C"
    if not re.fullmatch(r"[biuf]\d", dtype.args[0]):
        raise ValueError(f"it holds an array of {dtype.args[0]}")
    values = np.frombuffer(bytes(memoryview(data)), dtype.state[1] + dtype.args[0])
    array = values.reshape(shape, order="F" if order == "F" else "C")
    return (array.transpose(*axes) if order == "K" else array).copy()


def space_in(noted: Any) -> gym.Space[Any]:
    """Return a space of Gymnasium, or of Gym before it."""
    kind, state = path_in(noted).rpartition(".")[2], noted.state
    if kind == "Dict":
        return Dict([(key, space_in(part)) for key, part in state["spaces"].items()])
    if kind == "Box":
        low, high = array_in(state["low"]), array_in(state["high"])
        return Box(low, high, dtype=low.dtype.type)
    if kind == "MultiBinary":
        shape = [int(array_in(x)) for x in state.get("_shape") or state["shape"]]
        return MultiBinary(shape[0] if len(shape) == 1 else shape)
    if kind not in ("Discrete", "MultiDiscrete") or array_in(state.get("start", 0)).any():
        raise UsageError(
            f"The model has a {kind} space. Only Box, MultiBinary, Dict, and Discrete or "
            "MultiDiscrete counted from 0 can come along."
        )
    if kind == "Discrete":
        return Discrete(int(array_in(state["n"])))
    counts = array_in(state["nvec"])
    return MultiDiscrete(counts, dtype=counts.dtype.type)
