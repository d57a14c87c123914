"""Which code a checkpoint may name. Opening one must never import or call what its author chose."""

import importlib.util
import re
import sys
import sysconfig
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym

from lightning_rl.core.errors import UsageError
from lightning_rl.settings import variables
from lightning_rl.settings.class_paths import import_module, import_path

_OURS = (
    "lightning_rl",
    "gymnasium",
    "pytorch_lightning",
    "torch.nn",
    "ale_py",
    "minatar",
    "mo_gymnasium",
    "shimmy",
    "torchmetrics",
)
_DOTTED = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)+")
# Their values reach a constructor as they are, so nothing imports a path among them.
_DATA_KEYS = ("kwargs", "optimizer_kwargs", "warm_start", "default_root_dir")
# Settings of `data` that name files and columns, in which a dot means nothing.
_USERS_TEXT = ("dataset", "columns")
_CLASS_KEYS = ("class_path", "encoder", "wrappers")


class Code(NamedTuple):
    """A module, and perhaps a name in it, that the setting `key` refers to."""

    key: str
    module: str
    name: str

    @property
    def path(self) -> str:
        return f"{self.module}.{self.name}" if self.name else self.module


def require_trusted(settings: Any, allowed: Collection[str] = ()) -> None:
    """Refuse `settings` from a checkpoint if they name code that the user has not.

    A class is built only where it has the right base class, so its module need only be ours,
    `allowed` or imported already. A function could be `os.system`: it must be `allowed`, or come
    from the user's own imported code.
    """
    for code in named_code(settings):
        module = code.module
        if _is_within(module, allowed):
            continue
        is_known = module in sys.modules or (_is_within(module, _OURS) and "__main__" not in module)
        if not is_known or (code.name and not _is_harmless(code)):
            raise UsageError(
                f"The checkpoint names {code.path}, and using it would run code from '{module}'. "
                f"If you trust that, add --allow_import {module} (in Python, "
                f"allow_import=['{module}'])."
            )


def import_allowed(modules: Collection[str]) -> None:
    """Import what the user has named, which may be what registers an environment's id."""
    for module in modules:
        import_module("--allow_import", module)


def foreign_modules(settings: Any) -> list[str]:
    """Return the modules that a user must name to open a checkpoint with these `settings`."""
    return sorted(
        {
            code.module
            for code in named_code(settings)
            # The second holds for a function such as `gymnasium.make_vec`.
            if not _is_within(code.module, _OURS)
            or (code.key == "id" and code.name and not _is_harmless(code))
        }
    )


def named_code(settings: Any, key: str = "") -> Iterator[Code]:
    """Yield all that `settings` could make us, or LightningCLI, import."""
    if variables.is_reference(settings):  # Its text and its defaults could spell a path.
        with suppress(UsageError):
            yield from named_code(variables.value_of(key, settings), key)
    elif isinstance(settings, dict):
        for name, value in settings.items():
            if name not in _DATA_KEYS and not (key == "data" and name in _USERS_TEXT):
                yield from named_code(value, str(name))
    elif isinstance(settings, list | tuple):
        for value in settings:
            yield from named_code(value, key)
    elif isinstance(settings, str):
        module, _, name = settings.rpartition(".")
        if key == "id" and ":" in settings:
            yield Code(key, settings.rpartition(":")[0], "")
        elif (module and key in _CLASS_KEYS) or _is_import_path(settings, key):
            yield Code(key, module, name)


def _is_import_path(text: str, key: str) -> bool:
    """Any dotted text might be one, if its first part is a module that can be found."""
    if not _DOTTED.fullmatch(text):
        return False
    top = text.partition(".")[0]
    return key == "id" or top in sys.modules or importlib.util.find_spec(top) is not None


def _is_within(module: str, packages: Collection[str]) -> bool:
    return any(module == package or module.startswith(f"{package}.") for package in packages)


def _is_harmless(code: Code) -> bool:
    found = import_path("The checkpoint", code.path)
    if _is_users(getattr(found, "__module__", None) or "builtins"):
        return True
    if not isinstance(found, type):
        return False
    if code.key == "id":  # It is called before anything can look at what it gives.
        return issubclass(found, gym.Env | gym.vector.VectorEnv)
    return any(_is_within(base.__module__, _OURS) for base in found.__mro__)


def _is_users(module: str) -> bool:
    """Whether `module` is neither in the standard library nor installed."""
    if module == "__main__":
        return True
    file = getattr(sys.modules.get(module), "__file__", None)
    if file is None or _is_within(module, _OURS):
        return False
    installed = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    path = Path(file)
    return "site-packages" not in path.parts and not any(map(path.is_relative_to, installed))
