"""Classes and functions named by dotted paths, as configs and checkpoints name them."""

import importlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from lightning_rl.core.errors import UsageError, describe, suggest
from lightning_rl.settings import checks, variables

T = TypeVar("T")
_INNER_PATH = re.compile(r"lightning_rl\.(?:\w+\.)+(\w+)")


def import_path(key: str, path: str) -> Any:
    """Return the object called `module.name`."""
    module_name, _, name = with_public_paths(str(path)).rpartition(".")
    if not module_name:
        raise UsageError(f"{key}={path!r} is not an import path. Write it as module.ClassName.")
    module = import_module(key, module_name)
    try:
        return getattr(module, name)
    except AttributeError:
        names = [known for known in dir(module) if not known.startswith("_")]
        raise UsageError(
            f"{key}={path!r}: {module_name} has no '{name}'. {suggest(name, names)}"
        ) from None


def import_module(key: str, name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise UsageError(
            f"{key}: cannot import '{name}': {error}. Install it, run from its folder, or put "
            "that folder on PYTHONPATH."
        ) from error
    except Exception as error:
        raise UsageError(f"{key}: importing '{name}' raised {describe(error)}") from error


def import_class(key: str, path: str | type, base: type[T] | tuple[type[T], ...]) -> type[T]:
    """`base` is the class that it must derive from, or several that will do."""
    found = import_path(key, path) if isinstance(path, str) else path
    if not (isinstance(found, type) and issubclass(found, base)):
        named = path_of(base[0] if isinstance(base, tuple) else base)
        raise UsageError(f"{key}={path!r} is not a subclass of {named}. Name one that is.")
    return found


def public_objects() -> list[Any]:
    package = importlib.import_module("lightning_rl")
    return [getattr(package, name) for name in package.__all__]


def path_of(target: Any) -> str:
    """Return the path of a class or function."""
    module = getattr(target, "__module__", None) or type(target).__module__
    name = getattr(target, "__qualname__", f"<{type(target).__name__}>")
    return str(with_public_paths(f"{module}.{name}"))


def with_public_paths(settings: Any) -> Any:
    """Turn each `lightning_rl.a.b.Name` into `lightning_rl.Name`, which never moves, if it can."""
    if type(settings) is dict:
        return {key: with_public_paths(x) for key, x in settings.items()}
    if type(settings) is list:
        return list(map(with_public_paths, settings))
    found = _INNER_PATH.fullmatch(settings) if isinstance(settings, str) else None
    is_public = found and found[1] in importlib.import_module("lightning_rl").__all__
    return f"lightning_rl.{found[1]}" if found and is_public else settings


@dataclass(frozen=True)
class ClassSpec(Generic[T]):
    """A class, and the arguments it gets after those that the library supplies."""

    cls: type[T]
    init_args: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def parse(cls, key: str, value: Any, base: type[T] | tuple[type[T], ...]) -> "ClassSpec[T]":
        """Read a class, a path, or `{class_path: ..., init_args: {...}}`."""
        if not isinstance(value, dict):
            value = {"class_path": value}
        checks.known_keys(f"{key}.", value, ("class_path", "init_args"))
        init_args = value.get("init_args") or {}
        if "class_path" not in value or not isinstance(init_args, dict):
            raise UsageError(
                f"{key}={value!r} is not a class. Write it as "
                "{class_path: module.ClassName, init_args: {name: value}}."
            )
        return cls(import_class(f"{key}.class_path", value["class_path"], base), init_args)

    def build(self, key: str, *supplied: Any) -> T:
        arguments = variables.revealed(f"{key}.init_args", self.init_args)
        try:
            return self.cls(*supplied, **_with_tuples(self.cls, arguments))
        except Exception as error:
            name = path_of(self.cls).rpartition(".")[2]
            raise UsageError(
                f"{key}: {name} with init_args={variables.as_written(self.init_args)} "
                f"raised {describe(error)}"
            ) from error


def _with_tuples(cls: type, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """YAML has only lists, and some classes insist on the tuples that they declare."""
    declared = getattr(cls.__init__, "__annotations__", {})  # type: ignore[misc]
    return {
        name: tuple(x) if type(x) is list and str(declared.get(name)).startswith("tuple") else x
        for name, x in arguments.items()
    }
