"""Constructor arguments as plain data, and what may differ between a run and its resume."""

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import PurePath
from typing import Any, TypeVar, cast

import numpy as np

from lightning_rl.core.errors import UsageError
from lightning_rl.settings import variables
from lightning_rl.settings.class_paths import path_of, with_public_paths
from lightning_rl.settings.sb3_hints import instead_of

F = TypeVar("F", bound=Callable[..., None])
_NO_POLICY_ARGUMENT = (
    "An algorithm takes neither a policy's name nor an environment, as Stable-Baselines3's do. "
    "Write rl.train('ppo', env), or rl.Trainer().fit(rl.PPO(), datamodule=rl.RLDataModule(env))."
)
_PLACEHOLDER = re.compile(r"<\w+ object>|[\w.]+\.<\w+>[\w.<>]*")


def init_parameters(cls: type) -> dict[str, inspect.Parameter]:
    """Return the named arguments of `cls`, and of each base that it hands `**kwargs` to."""
    found: dict[str, inspect.Parameter] = {}
    for base in cls.__mro__[:-1]:
        if "__init__" not in vars(base):
            continue
        parameters = _parameters_of(vars(base)["__init__"])
        for parameter in parameters:
            if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
                found.setdefault(parameter.name, parameter)
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            break
    return found


@functools.lru_cache(256)  # A run asks dozens of times.
def _parameters_of(method: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        signature = inspect.signature(method, eval_str=True)
    except NameError:  # An annotation that exists only for type checkers.
        signature = inspect.signature(method)
    return list(signature.parameters.values())[1:]


def is_ours(cls: type) -> bool:
    return cls.__module__.startswith("lightning_rl.")


def explaining_arguments(init: F) -> F:
    """Wrap a constructor so that an argument which it lacks gets the name to use."""

    @functools.wraps(init)
    def explain(self: Any, *args: Any, **kwargs: Any) -> None:
        try:
            init(self, *args, **kwargs)
        except TypeError as error:
            unknown = re.search(r"__init__.*unexpected keyword argument '(\w+)'", str(error))
            if unknown and unknown[1] in kwargs:
                raise UnknownArgument(_not_an_argument(type(self), unknown[1])) from None
            if args and isinstance(args[0], str) and args[0].endswith("Policy"):
                raise UnknownArgument(_NO_POLICY_ARGUMENT) from None
            raise

    return cast(F, explain)


class UnknownArgument(UsageError, TypeError):
    """It is a `TypeError` too, as for any other call."""


def _not_an_argument(cls: type, name: str) -> str:
    return f"{cls.__name__} has no argument '{name}'. {instead_of(name, init_parameters(cls))}"


def settings_of(source: object, cls: type | None = None) -> dict[str, Any]:
    """Return the settings of an object that keeps each argument under the argument's name."""
    names = init_parameters(cls or type(source))
    return {name: as_setting(getattr(source, name)) for name in names}


def as_setting(value: Any) -> Any:
    """Return `value` as YAML can hold it. What has no such form becomes `<ItsType object>`."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if value is None or type(value) in (bool, int, float, str):
        return with_public_paths(value)
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, Mapping):
        return {key: as_setting(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [as_setting(item) for item in value]
    if isinstance(value, type):
        return path_of(value)
    if dataclasses.is_dataclass(value):
        return {key: as_setting(item) for key, item in vars(value).items() if item is not None}
    return f"<{type(value).__name__} object>"


def is_placeholder(setting: Any) -> bool:
    return isinstance(setting, str) and bool(_PLACEHOLDER.fullmatch(setting))


def refuse_placeholders(key: str, setting: Any) -> None:
    """Refuse a saved setting that stands for a Python object, since it cannot be rebuilt."""
    if isinstance(setting, dict | list):
        for name, item in setting.items() if isinstance(setting, dict) else enumerate(setting):
            refuse_placeholders(f"{key}.{name}", item)
    elif is_placeholder(setting):
        raise UsageError(
            f"{key}={setting} stands for a Python object that files cannot hold. Build it in "
            "Python as the run did, or use plain values and top-level classes and functions."
        )


def refuse_changes(
    prefix: str,
    saved: Mapping[str, Any],
    current: Mapping[str, Any],
    adjustable: Collection[str] = (),
) -> None:
    """Refuse to resume with a changed setting that could not take effect.

    A setting that only one side has is new to a later release, where its default is the old way.
    """
    changes = [
        change
        for name in saved
        if name in current and name not in adjustable
        for change in changes_between(f"{prefix}{name}", saved[name], current[name])
    ]
    if changes:
        raise UsageError(
            f"A run cannot resume with these changes: {'; '.join(changes)}. Undo them, or start "
            "a new run, which can take this one's weights with model.warm_start."
        )


def is_kept_in(saved: Any, current: Any) -> bool:
    """Whether `current` has every setting of `saved` unchanged. A later release adds others."""
    if _are_sections(saved, current):
        return all(name in current and is_kept_in(x, current[name]) for name, x in saved.items())
    return variables.agree(saved, current)


def changes_between(key: str, saved: Any, current: Any) -> Iterator[str]:
    if _are_sections(saved, current):
        for name in sorted(saved.keys() | current.keys(), key=str):
            yield from changes_between(f"{key}.{name}", saved.get(name), current.get(name))
    elif not variables.agree(saved, current):
        yield "{} was {!r} and is now {!r}".format(key, *variables.as_written([saved, current]))


def _are_sections(*settings: Any) -> bool:
    return all(isinstance(x, dict) and not variables.is_reference(x) for x in settings)
