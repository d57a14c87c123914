"""Checks of single settings. Each returns the value, or names the key, the value and the fix."""

import math
import re
from collections.abc import Collection
from numbers import Real
from typing import Any

from lightning_rl.core.errors import UsageError, suggest
from lightning_rl.settings.sb3_hints import instead_of

AUTO = "auto"


def number(
    key: str, value: Any, *, low: float = -math.inf, high: float = math.inf, above: bool = False
) -> float:
    """Require a finite number from `low` to `high`; with `above`, `low` itself is refused."""
    if _is_finite(value) and low <= value <= high and not (above and value == low):
        return float(value)
    bounds = [f"{'above' if above else 'at least'} {low:g}"] if low > -math.inf else []
    bounds += [f"at most {high:g}"] if high < math.inf else []
    limits = f" that is {' and '.join(bounds)}" if bounds else ""
    raise UsageError(f"{key}={value!r} is not allowed. Give a finite number{limits}.")


def limit(key: str, value: Any) -> float | None:
    """Require a number above 0, or None for no limit."""
    return None if value is None else number(key, value, low=0, above=True)


def count(key: str, value: Any, *, low: int = 1) -> int:
    """Require a whole number of `low` or more. 1e6 counts as one."""
    if _is_finite(value) and value == int(value) and value >= low:
        return int(value)
    raise UsageError(f"{key}={value!r} is not allowed. Give a whole number of {low} or more.")


def optional_count(key: str, value: Any) -> int | None:
    return None if value is None else count(key, value)


def counts(key: str, values: Any, *, length: int | None = None) -> list[int]:
    if length not in (None, len(values)):
        raise UsageError(f"{key}={values!r} is not allowed. Give a list of {length} numbers.")
    return [count(key, value) for value in values]


def interval(key: str, value: Any) -> tuple[float, float]:
    is_pair = isinstance(value, list | tuple) and len(value) == 2 and all(map(_is_finite, value))
    if is_pair and value[0] < value[1]:
        return float(value[0]), float(value[1])
    raise UsageError(f"{key}={value!r} is not allowed. Give [low, high], with low below high.")


def flag(key: str, value: Any) -> bool:
    if isinstance(value, bool):
        return value
    raise UsageError(f"{key}={value!r} is not allowed. Give true or false.")


def flag_or_auto(key: str, value: Any) -> bool | str:
    if isinstance(value, bool) or (isinstance(value, str) and value == AUTO):
        return value
    raise UsageError(f"{key}={value!r} is not allowed. Give true, false or auto.")


def count_or_auto(key: str, value: Any, *, low: int = 1) -> Any:
    return value if isinstance(value, str) and value == AUTO else count(key, value, low=low)


def choice(key: str, value: Any, choices: Collection[str]) -> str:
    if isinstance(value, str) and value in choices:
        return value
    raise UsageError(f"{key}={value!r} is not known. {suggest(str(value), choices)}")


def names(key: str, value: Any) -> list[str]:
    """Require a list of text. One name alone counts as a list of it."""
    items = [value] if isinstance(value, str) else value
    if isinstance(items, list | tuple) and all(isinstance(item, str) for item in items):
        return list(items)
    raise UsageError(f"{key}={value!r} is not allowed. Give a list of names.")


def cluster(key: str, value: Any) -> str | None:
    """Require a Ray cluster's address, "local", or None for no cluster."""
    found = isinstance(value, str) and re.fullmatch(r"local|[\w.:\[\]-]+:(\d+)", value)
    if value is None:
        return None
    if found and int(found[1] or 0) < 2**16:
        return found[0]
    raise UsageError(f"{key}={value!r} is not allowed. Give local, or the cluster's HOST:PORT.")


def known_keys(prefix: str, given: Collection[Any], known: Collection[str]) -> None:
    """Require that each key under `prefix` (such as "data.") is a known one."""
    for key in given:
        if key not in known:
            raise UsageError(f"'{prefix}{key}' is not a setting. {instead_of(str(key), known)}")


def _is_finite(value: Any) -> bool:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    return is_number and bool(abs(value) < 1e308)
