"""Settings that read environment variables, and are stored as references, never as values.

Such a setting is plain data, `{"$variables": ["Bearer ", "${oc.env:TOKEN}", ""]}`: text and
references in turn. It stays so in every config, and is `revealed` only to the constructor that
takes it, if it has been `sealed`: as the user's own, or by `variable_proofs`.
"""

import os
import re
import secrets
from collections.abc import Callable, Collection, Iterator
from typing import Any

from lightning_rl.core.errors import UsageError, conceal

PIECES = "$variables"
_ALLOW, _OUR_SEAL = "LIGHTNING_RL_ALLOW_VARIABLES", "_LIGHTNING_RL_SEAL"
# No file holds it, so no file can pass a reference off as one that has been let through. The
# processes that this one starts inherit it.
_SEAL = os.environ.get(_OUR_SEAL) or secrets.token_hex(16)
# Its groups are the variable's name and its default.
REFERENCE = re.compile(r"\$\{\s*oc\.env:\s*([\w.-]+)\s*(?:,\s*([^${}]*?)\s*)?\}")


def is_reference(setting: Any) -> bool:
    pieces = setting.get(PIECES) if isinstance(setting, dict) else None
    return (
        isinstance(pieces, list)
        and len(pieces) % 2 == 1
        and all(isinstance(piece, str) for piece in pieces)
        and all(map(REFERENCE.fullmatch, pieces[1::2]))
    )


def sealed(reference: dict[str, Any], withheld: Collection[str] = ()) -> dict[str, Any]:
    """Let it read its variables. Of those `withheld`, it gets only the defaults."""
    return {PIECES: reference[PIECES], "seal": _SEAL, "withheld": sorted(withheld)}


def unsealed(settings: Any) -> Any:
    """Return `settings` as a file may hold them."""
    return replaced(settings, lambda _, reference: {PIECES: reference[PIECES]})


def is_sealed(reference: dict[str, Any]) -> bool:
    return isinstance(seal := reference.get("seal"), str) and seal == _SEAL


def may_read(reference: dict[str, Any], name: str) -> bool:
    allowed = map(str.strip, os.environ.get(_ALLOW, "").split(","))
    return name in allowed or (is_sealed(reference) and name not in reference["withheld"])


def references_in(settings: Any) -> Iterator[dict[str, Any]]:
    if is_reference(settings):
        yield settings
    elif isinstance(settings, dict | list | tuple):
        for item in settings.values() if isinstance(settings, dict) else settings:
            yield from references_in(item)


def names_in(settings: Any) -> Iterator[str]:
    """Yield the name of each variable that `settings` read."""
    for reference in references_in(settings):
        yield from (found[1] for x in reference[PIECES][1::2] if (found := REFERENCE.match(x)))


def replaced(settings: Any, replace: Callable[[str, Any], Any], key: str = "") -> Any:
    """Return `settings` with `replace(key, reference)` in the place of each reference."""
    if is_reference(settings):
        return replace(key, settings)
    if not any(names_in(settings)):  # What is left alone keeps its class and its identity.
        return settings
    if isinstance(settings, dict):
        return {name: replaced(x, replace, f"{key}.{name}") for name, x in settings.items()}
    items = [replaced(x, replace, f"{key}.{place}") for place, x in enumerate(settings)]
    return tuple(items) if isinstance(settings, tuple) else items


def as_written(settings: Any) -> Any:
    """Return `settings` to show to people, with each reference as text."""
    return replaced(settings, lambda _, reference: "".join(reference[PIECES]))


def revealed(key: str, settings: Any) -> Any:
    """Return `settings` with the variables' values, which error messages hide from now on."""
    values = replaced(settings, value_of, key)
    for name in names_in(settings):
        conceal(name)
        os.environ[_OUR_SEAL] = _SEAL
    return values


def value_of(key: str, reference: dict[str, Any]) -> str | None:
    """It is None only for a lone reference whose default is `null`."""
    pieces: list[Any] = list(reference[PIECES])
    pieces[1::2] = [_read(key, x, reference) for x in pieces[1::2]]
    return None if pieces == ["", None, ""] else "".join(map(str, pieces))


def agree(left: Any, right: Any) -> bool:
    """Whether two settings are equal, where a reference also equals the value that it gives."""
    if is_reference(left) and is_reference(right):
        return bool(left[PIECES] == right[PIECES])
    if is_reference(left) or is_reference(right):
        try:
            return bool(replaced(left, value_of) == replaced(right, value_of))
        except UsageError:
            return False
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(agree(x, right[k]) for k, x in left.items())
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(agree, left, right))
    return bool(left == right)


def _read(key: str, text: str, reference: dict[str, Any]) -> str | None:
    found = REFERENCE.fullmatch(text)
    assert found is not None
    name, default = found.groups()
    is_set = name in os.environ
    if not is_set and default is None:
        raise UsageError(f"{key} reads the environment variable {name}, which is not set. Set it.")
    if not may_read(reference, name) and (is_set or not is_sealed(reference)):
        raise UsageError(
            f"A checkpoint would pass the environment variable {name} to {key}, but was not made "
            f"with its present value. If you trust the file, set {_ALLOW}={name} and try again."
        )
    if is_set:
        return os.environ[name]
    return None if default == "null" else re.sub(r"""^(['"])(.*)\1$""", r"\2", default)
