"""State as tensors and plain data, which torch can load without running code."""

import random
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from lightning_rl.errors import UsageError

_KIND = "__kind__"
_BIT_GENERATORS = {
    kind.__name__: kind
    for kind in (
        np.random.PCG64,
        np.random.PCG64DXSM,
        np.random.MT19937,
        np.random.Philox,
        np.random.SFC64,
    )
}


def to_plain(value: Any, name: str = "state") -> Any:
    """Encode `value`, which may hold NumPy's arrays, scalars and generators, deques and sets."""
    if value is None or type(value) in (bool, int, float, str) or isinstance(value, torch.Tensor):
        return value
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc":
        kind = "array" if isinstance(value, np.ndarray) else "scalar"
        raw = to_plain(value.tobytes())
        return {_KIND: kind, "dtype": value.dtype.str, "shape": value.shape, "bytes": raw}
    if isinstance(value, bytes):
        return {_KIND: "bytes", "items": torch.from_numpy(np.frombuffer(value, np.uint8).copy())}
    if isinstance(value, np.random.Generator):
        return {_KIND: "generator", "items": to_plain(value.bit_generator.state)}
    if isinstance(value, np.random.RandomState):
        return {_KIND: "random_state", "items": to_plain(value.get_state())}
    if type(value) is random.Random:
        return {_KIND: "random", "items": value.getstate()}
    if isinstance(value, Mapping):
        if all(type(key) in (str, int) for key in value):
            return {key: to_plain(item, f"{name}[{key!r}]") for key, item in value.items()}
        return {_KIND: "dict", "items": to_plain(list(value.items()), name)}
    if type(value) in (list, tuple, deque, set):
        items = [to_plain(item, f"an item of {name}") for item in value]
        if isinstance(value, deque):
            return {_KIND: "deque", "items": items, "maxlen": value.maxlen}
        return {_KIND: "set", "items": items} if isinstance(value, set) else type(value)(items)
    raise UsageError(
        f"{name} is a {type(value).__name__}, which a checkpoint cannot hold. Use numbers, text, "
        "bytes, arrays, tensors and generators, in dicts, lists, tuples, deques and sets."
    )


def from_plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(from_plain(item) for item in value)
    if not isinstance(value, dict):
        return value
    fields = {key: from_plain(item) for key, item in value.items()}
    match fields.get(_KIND):
        case "array" | "scalar" as kind:
            array = np.frombuffer(fields["bytes"], fields["dtype"]).reshape(fields["shape"]).copy()
            return array if kind == "array" else array[()]
        case "bytes":
            return fields["items"].numpy().tobytes()
        case "generator":
            bits = _BIT_GENERATORS[fields["items"]["bit_generator"]]()
            bits.state = fields["items"]
            return np.random.Generator(bits)
        case "random_state":
            generator = np.random.RandomState()
            generator.set_state(fields["items"])
            return generator
        case "random":
            source = random.Random()
            source.setstate(fields["items"])
            return source
        case "deque":
            return deque(fields["items"], fields["maxlen"])
        case "dict":
            return dict(fields["items"])
        case "set":
            return set(fields["items"])
    return fields
