"""Defaults change between releases, so what a constructor was not given can come from a run."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lightning_rl.settings.recording import (
    as_setting,
    explaining_arguments,
    init_parameters,
    is_ours,
    is_placeholder,
)
from lightning_rl.settings.trust import require_trusted

_KEY = "_construction"


class _Open(NamedTuple):
    """An argument that was left to its default."""

    name: str
    default: Any
    # False where a subclass has an argument of the same name, and does not hand it on.
    is_outermost: bool


@dataclass
class _Construction:
    """How an object was made, through the constructors of all its bases."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    stored: Mapping[str, Any] = field(default_factory=dict)
    defaults: Mapping[str, Any] = field(default_factory=dict)
    named: set[str] = field(default_factory=set)
    left_open: list[_Open] = field(default_factory=list)
    attributes: set[str] | None = None

    def replacement(self, argument: _Open) -> dict[str, Any]:
        """Return `{name: value}` if the stored run had another value than today's default."""
        name, default = argument.name, as_setting(argument.default)
        is_stored = argument.is_outermost and name in self.stored
        value = self.stored[name] if is_stored else self.defaults.get(name, default)
        is_plain = not (is_placeholder(value) or isinstance(argument.default, type))
        return {name: value} if is_plain and value != default else {}

    def replacements(self) -> list[dict[str, Any]]:
        return list(map(self.replacement, self.left_open))


def recording_arguments(init: Callable[..., None]) -> Callable[..., None]:
    """Wrap a constructor, so that `take_stored` can run it again."""
    parameters = list(inspect.signature(init).parameters.values())[1:]

    @functools.wraps(init)
    def record(self: Any, *args: Any, **kwargs: Any) -> None:
        construction = vars(self).setdefault(_KEY, _Construction(args, kwargs))
        construction.named.update(kwargs)
        replaced: dict[str, Any] = {}
        for position, x in enumerate(parameters):
            is_given = x.name in kwargs or (position < len(args) and x.kind is not x.KEYWORD_ONLY)
            if not is_given and x.default is not x.empty:
                argument = _Open(x.name, x.default, x.name not in construction.named)
                construction.left_open.append(argument)
                replaced |= construction.replacement(argument)
            construction.named.add(x.name)
        init(self, *args, **kwargs, **replaced)
        construction.attributes = set(vars(self))

    return record


def recording_settings(init: Callable[..., None]) -> Callable[..., None]:
    """`recording_arguments`, which also leaves the outermost arguments in `self.settings`."""
    recorded = recording_arguments(explaining_arguments(init))

    @functools.wraps(init)
    def record(self: Any, *args: Any, **kwargs: Any) -> None:
        if "settings" not in vars(self):
            parameters, defaults = init_parameters(type(self)), {}
            for name in kwargs.keys() & parameters.keys():  # A schedule may be given in part.
                if completed := getattr(parameters[name].default, "changed_by", None):
                    kwargs[name] = completed(kwargs[name])
            construction = vars(self).get(_KEY) or _Construction(args, kwargs)
            for name, x in parameters.items():
                if x.default is not x.empty:
                    defaults[name] = x.default
                    defaults |= construction.replacement(_Open(name, x.default, True))
            given = dict(zip(parameters, args, strict=False)) | kwargs
            self.settings = as_setting(defaults | given)
        recorded(self, *args, **kwargs)

    return record


def take_stored(
    target: Any, stored: Mapping[str, Any], defaults: Mapping[str, Any] | None = None
) -> None:
    """Give `target` the `stored` value of each argument that it was not given.

    `defaults` serve for the arguments of its bases that `stored` lacks. Where that changes any, the
    constructor runs again, in place, since the user holds the object.
    """
    if (before := vars(target).get(_KEY)) is None:
        return
    after = _Construction(before.args, before.kwargs, stored, defaults or {})
    replacements = [after.replacement(argument) for argument in before.left_open]
    if replacements == before.replacements():
        return
    require_trusted(replacements)
    state = dict(vars(target))
    vars(target).clear()
    vars(target)[_KEY] = after
    try:
        target.__init__(*after.args, **after.kwargs)
    except BaseException:
        vars(target).update(state)
        raise
    vars(target).update({name: x for name, x in state.items() if name not in before.attributes})


def given_names(target: Any) -> set[str]:
    return set(_given(target))


def remade(target: Any, changes: Mapping[str, Any]) -> Any:
    """Return a new object from the arguments that `target` was given, with `changes`."""
    arguments = _given(target) | dict(changes)
    twin = object.__new__(type(target))
    vars(twin)[_KEY] = _Construction((), arguments, defaults=vars(target)[_KEY].defaults)
    twin.__init__(**arguments)
    return twin


def _given(target: Any) -> dict[str, Any]:
    made = vars(target)[_KEY]
    return dict(zip(init_parameters(type(target)), made.args, strict=False)) | dict(made.kwargs)


def our_defaults(cls: type) -> dict[str, Any]:
    """Return today's defaults of the library's classes among `cls` and its bases."""
    return {
        name: as_setting(parameter.default)
        for base in filter(is_ours, reversed(cls.__mro__))
        for name, parameter in init_parameters(base).items()
        if parameter.default is not parameter.empty
    }
