"""Which environment variables a checkpoint may read: those whose values its author had already.

The proof is a slow hash of the value, salted with the settings that decide where the value goes.
So a stranger can neither make one, nor move one into a file that sends the value elsewhere.
"""

import functools
import hashlib
import os
from collections.abc import Iterator
from typing import Any

from lightning_rl.settings import variables
from lightning_rl.settings.variables import names_in, references_in, replaced

_KEY = "variable_proofs"
_SETTINGS = ("algorithm", "env", "env_kwargs", "config", "shipped_configs")


def add_proofs(checkpoint: dict[str, Any], info: dict[str, Any]) -> None:
    """Put proofs in the place of seals. `info` is our part of the `checkpoint` to be written."""
    references = list(references_in(_settings_of(checkpoint, info)))
    if not references:
        return
    # What was withheld from the file that a reference came from is not vouched for now.
    withheld = {name for x in references for name in names_in(x) if not variables.may_read(x, name)}
    names = (set(names_in(references)) - withheld) & os.environ.keys()
    for owner in (info, checkpoint):
        for key, value in owner.items():
            if value is not info:
                owner[key] = variables.unsealed(value)
    digest = _digest(_settings_of(checkpoint, info))
    info[_KEY] = {name: _proof(os.environ[name], digest) for name in sorted(names)}


def seal_proven(checkpoint: dict[str, Any], info: dict[str, Any]) -> None:
    """Let a `checkpoint` that has been read use the variables that it has a proof for."""
    settings, proofs = _settings_of(checkpoint, info), info.get(_KEY)
    if all(map(variables.is_sealed, references_in(settings))):
        return
    names, digest = set(names_in(settings)), _digest(settings)
    withheld = {
        name
        for name in names
        if not (name in os.environ and isinstance(proofs, dict))
        or proofs.get(name) != _proof(os.environ[name], digest)
    }
    for owner, keys in ((checkpoint, ["hyper_parameters"]), (info, _SETTINGS)):
        for key in owner.keys() & set(keys):
            owner[key] = replaced(owner[key], lambda _, x: variables.sealed(x, withheld))


def _settings_of(checkpoint: dict[str, Any], info: dict[str, Any]) -> list[Any]:
    return [checkpoint.get("hyper_parameters"), *map(info.get, _SETTINGS)]


def _digest(settings: Any) -> bytes:
    return hashlib.sha256(ascii(list(_leaves(settings, ()))).encode()).digest()


def _leaves(value: Any, path: tuple[Any, ...]) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, dict | list | tuple) and value:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, (*path, key))
    else:
        yield path, value.tolist() if hasattr(value, "tolist") else value


@functools.lru_cache(maxsize=64)
def _proof(value: str, salt: bytes) -> str:
    return hashlib.scrypt(os.fsencode(value), salt=salt, n=2**14, r=8, p=1, dklen=16).hex()
