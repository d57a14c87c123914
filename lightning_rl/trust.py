"""Which code a checkpoint may name. Opening one must never import or call what its author chose."""

import importlib.util
import re
import sys
import sysconfig
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from lightning_rl.errors import UsageError
from lightning_rl.imports import import_path

_OURS = (
    "lightning_rl",
    "gymnasium",
    "pytorch_lightning",
    "torch.nn",
    "ale_py",
    "minatar",
    "mo_gymnasium",
    "shimmy",
)
_DOTTED = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)+")
# Their values reach a constructor as they are, so nothing imports a path among them.
_DATA_KEYS = ("kwargs", "optimizer_kwargs", "warm_start", "default_root_dir")


def require_trusted(settings: Any, allowed: Collection[str] = ()) -> None:
    """Refuse `settings` from a checkpoint if they name code that the user has not.

    A class is built only where it has the right base class, so its module need only be ours,
    `allowed` or imported already. A function could be `os.system`: it must be `allowed`, or come
    from the user's own imported code.
    """
    for module, name in named_code(settings):
        if _is_within(module, allowed):
            continue
        is_ours = _is_within(module, _OURS) and "__main__" not in module
        known = is_ours or module in sys.modules
        if not known or (name and not _is_harmless(module, name)):
            raise UsageError(
                f"The checkpoint names {'.'.join(filter(None, (module, name)))}, and using it "
                f"would run code from '{module}'. If you trust that, add --allow_import {module} "
                f"(in Python, allow_import=['{module}'])."
            )


def named_code(settings: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Yield the module, and the name within it or "", of all that `settings` may import."""
    if isinstance(settings, dict):
        for name, value in settings.items():
            if name not in _DATA_KEYS or key in ("callbacks", "logger", "plugins"):
                yield from named_code(value, str(name))
    elif isinstance(settings, list | tuple):
        for value in settings:
            yield from named_code(value, key)
    elif isinstance(settings, str):
        module, _, name = settings.rpartition(".")
        if key == "id" and ":" in settings:
            yield settings.partition(":")[0], ""
        elif module and key == "class_path":
            yield module, name if name.isidentifier() else ""
        elif _DOTTED.fullmatch(settings) and (key == "id" or _exists(module.partition(".")[0])):
            yield module, name


def _exists(top_module: str) -> bool:
    return top_module in sys.modules or importlib.util.find_spec(top_module) is not None


def _is_within(module: str, packages: Collection[str]) -> bool:
    return any(module == package or module.startswith(f"{package}.") for package in packages)


def _is_harmless(module: str, name: str) -> bool:
    import gymnasium
    import torch

    found = import_path("The checkpoint", f"{module}.{name}")
    home = getattr(found, "__module__", None) or "builtins"
    if isinstance(found, type):
        return issubclass(found, gymnasium.Env | torch.nn.Module) or (
            _is_within(home, _OURS) or _is_users(home)
        )
    return _is_users(home)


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
