"""State as tensors and plain data, which torch can load without running code."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from lightning_rl.core import state_codec
from lightning_rl.core.state_codec import KIND

# A tensor is a member of the file's zip, which for a small array costs far more than its bytes.
_LONGEST_INLINE_BYTES = 4096


def to_plain(value: Any, name: str = "state") -> Any:
    """Encode `value`, or refuse it under `name` if it is not of the kinds in `savable`."""
    return state_codec.encode(value, name, _as_tensors)


def from_plain(value: Any) -> Any:
    return state_codec.decode(value, _FROM_TENSORS)


def _as_tensors(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value
    if isinstance(value, bytes):
        return {KIND: "bytes", "items": torch.from_numpy(np.frombuffer(value, np.uint8).copy())}
    kind, raw = "array" if isinstance(value, np.ndarray) else "scalar", value.tobytes()
    raw = raw if 0 < len(raw) <= _LONGEST_INLINE_BYTES else _as_tensors(raw)
    return {KIND: kind, "dtype": value.dtype.str, "shape": value.shape, "bytes": raw}


def _array(dtype: str, shape: tuple[int, ...], bytes: bytes) -> np.ndarray:
    return np.frombuffer(bytes, dtype).reshape(shape).copy()


_FROM_TENSORS: dict[str, Callable[..., Any]] = {
    "array": _array,
    "scalar": lambda **fields: _array(**fields)[()],
    "bytes": lambda items: items.numpy().tobytes(),
}
