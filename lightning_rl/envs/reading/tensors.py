"""The arrays of other libraries, such as torch's tensors, on any device."""

from typing import Any

import numpy as np
from array_api_compat import is_array_api_obj, is_cupy_array, is_torch_array, to_device

_OWN = (np.ndarray, np.generic, float, int, str)


def is_tensor(value: Any) -> bool:
    return not isinstance(value, _OWN) and is_array_api_obj(value)


def to_numpy(value: Any) -> Any:
    """Turn the tensors in dicts, lists and tuples into arrays, and leave all else as it is.

    Floats that NumPy lacks become float32. DLPack would refuse those, and any GPU but the current.
    """
    if isinstance(value, _OWN):
        return value
    if isinstance(value, dict):
        return {key: to_numpy(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(to_numpy, value))
    if is_torch_array(value):
        is_narrow = value.is_floating_point() and value.element_size() < 4
        return (value.float() if is_narrow else value).numpy(force=True)
    if not is_array_api_obj(value):
        return value
    array = np.asarray(to_device(value, "cpu") if is_cupy_array(value) else value)
    return array if array.dtype.kind in "biufc" else array.astype(np.float32)


def to_tensors(value: Any, library: Any, device: Any) -> Any:
    """Copy the arrays in dicts and tuples to an array `library`'s `device`."""
    if isinstance(value, dict):
        return {key: to_tensors(item, library, device) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(to_tensors(item, library, device) for item in value)
    if not isinstance(value, np.ndarray):
        return value
    return to_device(library.asarray(value.copy()), device)
