"""The kinds of state that can be saved. It needs no torch, so environment workers can use it."""

import random
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from lightning_rl.core.errors import UsageError

KIND = "__kind__"
_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")
_PLAIN = frozenset((type(None), bool, int, float, str))
_FACTORIES = {
    x.__name__: x for x in (bool, int, float, str, list, tuple, dict, set, deque, Counter)
}


class _Kind(NamedTuple):
    """`split` gives a value's fields, which are savable in turn, and `join` takes them by name."""

    cls: type
    split: Callable[[Any], dict[str, Any]]
    join: Callable[..., Any]


def _generator(items: dict[str, Any]) -> np.random.Generator:
    bits = {name: getattr(np.random, name) for name in _BIT_GENERATORS}[items["bit_generator"]]()
    bits.state = items
    return np.random.Generator(bits)


def _random_state(items: Any) -> np.random.RandomState:
    (generator := np.random.RandomState()).set_state(items)
    return generator


def _random(items: Any) -> random.Random:
    (generator := random.Random()).setstate(items)
    return generator


def _split_defaultdict(value: Any) -> dict[str, Any]:
    """Any other factory is code, which a checkpoint does not hold, and so is refused in turn."""
    factory = value.default_factory
    name = factory.__name__ if factory in _FACTORIES.values() else factory
    return {"items": list(value.items()), "factory": name}


def _collection(cls: Any) -> _Kind:
    is_mapping = issubclass(cls, Mapping)
    return _Kind(
        cls,
        lambda x: {"items": list(x.items() if is_mapping else x)},
        lambda items: cls(dict(items) if is_mapping else items),
    )


_KINDS = {
    "generator": _Kind(np.random.Generator, lambda x: {"items": x.bit_generator.state}, _generator),
    "random_state": _Kind(np.random.RandomState, lambda x: {"items": x.get_state()}, _random_state),
    "random": _Kind(random.Random, lambda x: {"items": x.getstate()}, _random),
    "deque": _Kind(
        deque,
        lambda x: {"items": list(x), "maxlen": x.maxlen},
        lambda items, maxlen: deque(items, maxlen),
    ),
    "defaultdict": _Kind(
        defaultdict,
        _split_defaultdict,
        lambda items, factory: defaultdict(_FACTORIES.get(factory), items),
    ),
    "complex": _Kind(complex, lambda x: {"real": x.real, "imag": x.imag}, complex),
    **{x.__name__: _collection(x) for x in (set, frozenset, bytearray, dict, OrderedDict, Counter)},
}
_NAMES = {kind.cls: name for name, kind in _KINDS.items()}


def encode(value: Any, name: str, binary: Callable[[Any], Any]) -> Any:
    """Return `value` as plain data, with what `binary` makes of arrays, tensors and bytes."""
    cls = type(value)
    if cls in _PLAIN:
        return value
    if _is_binary(value):
        return binary(value)
    if cls in (list, tuple):
        if _PLAIN.issuperset(map(type, value)):
            return cls(value)
        name = name if name.startswith("an item of") else f"an item of {name}"
        return cls([encode(item, name, binary) for item in value])
    if cls is dict and KIND not in value and {str, int}.issuperset(map(type, value)):
        if _PLAIN.issuperset(map(type, value.values())):
            return dict(value)
        return {key: encode(x, f"{name}[{key!r}]", binary) for key, x in value.items()}
    if cls not in _NAMES:
        raise UsageError(
            f"{name} is a {cls.__name__}, which a checkpoint cannot hold. Use numbers, text, "
            "bytes, arrays, tensors and generators, in dicts, lists, tuples, deques and sets."
        )
    fields = _KINDS[_NAMES[cls]].split(value)
    return {KIND: _NAMES[cls]} | {
        key: encode(x, name if key == "items" else f"the {key} of {name}", binary)
        for key, x in fields.items()
    }


def decode(value: Any, binary: Mapping[str, Callable[..., Any]]) -> Any:
    """Undo `encode`. `binary` joins the fields of each kind that its `binary` made."""
    if isinstance(value, list | tuple):
        return type(value)(decode(item, binary) for item in value)
    if not isinstance(value, dict):
        return value
    fields = {key: decode(item, binary) for key, item in value.items()}
    if (kind := fields.pop(KIND, None)) is None:
        return fields
    return (binary.get(kind) or _KINDS[kind].join)(**fields)


def is_savable(value: Any) -> bool:
    try:
        encode(value, "", id)
    except UsageError:
        return False
    return True


def is_same(left: Any, right: Any) -> bool:
    """Whether two states hold equal values."""
    try:
        np.testing.assert_equal(*(encode(x, "the state", _as_array) for x in (left, right)))
    except (AssertionError, UsageError):
        return False
    return True


def _is_binary(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biufcSUMm" and not isinstance(value, np.ma.MaskedArray)
    return isinstance(value, (bytes, getattr(sys.modules.get("torch"), "Tensor", bytes)))


def _as_array(value: Any) -> Any:
    return value.numpy(force=True) if hasattr(value, "numpy") else value
