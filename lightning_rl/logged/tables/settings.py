"""`data.columns`: what a table's columns mean, and how it was saved."""

import codecs
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from lightning_rl.core.errors import UsageError, suggest
from lightning_rl.logged.tables.names import Label, as_label, label_key
from lightning_rl.settings import checks

KEY = "data.columns"
_REQUIRED = ("observations", "actions", "reward")
_SINGLE = ("reward", "episode", "time", "terminated", "truncated")


@dataclass
class TableSettings:
    """A row holds what was seen, what was then done, and what that earned.

    Attributes:
        categories: columns that hold categories whatever they look like, each with its labels in
            order or with None.
        skip_missing: whether a row with a missing value is left out, and not refused.
        longest_step: rows further apart in `time` have a gap between them.
    """

    observations: list[str]
    actions: list[str]
    reward: str
    episode: str | None = None
    time: str | None = None
    terminated: str | None = None
    truncated: str | None = None
    categories: dict[str, list[Label] | None] = field(default_factory=dict)
    skip_missing: bool = False
    longest_step: float | None = None
    decimal: str | None = None
    date_format: str | None = None
    encoding: str = "utf-8"

    @classmethod
    def checked(cls, given: Any) -> "TableSettings":
        if not isinstance(given, Mapping):
            raise UsageError(f"{KEY}={given!r} is not allowed. Give keys with values.")
        checks.known_keys(f"{KEY}.", given, [x.name for x in fields(cls)])
        for key in _REQUIRED:
            if given.get(key) is None or not _names(key, given[key]):
                raise UsageError(f"{KEY}.{key} is not set. Name its column of the table.")
        settings = cls(**{key: x for key, x in given.items() if x is not None})
        settings._check_names()
        settings._check_form()
        return settings

    @property
    def names(self) -> list[str]:
        single = [getattr(self, key) for key in _SINGLE]
        return [*self.observations, *self.actions, *filter(None, single)]

    def _check_names(self) -> None:
        self.observations = _names("observations", self.observations)
        self.actions = _names("actions", self.actions)
        for key in _SINGLE:
            if (given := getattr(self, key)) is not None:
                if len(names := _names(key, given)) != 1:
                    raise UsageError(f"{KEY}.{key}={given!r} is not allowed. Name one column.")
                setattr(self, key, names[0])
        inputs = [*self.observations, *self.actions]
        if twice := [name for name in inputs if [*inputs, self.reward].count(name) > 1]:
            raise UsageError(
                f"{KEY} names {twice[0]!r} twice among observations, actions and reward. An "
                "observation is known before the action, and the reward only after it."
            )
        listed = self.categories if isinstance(self.categories, Mapping) else {}
        names = _names("categories", list(listed) if listed is self.categories else self.categories)
        self.categories = {name: _labels(name, listed.get(name)) for name in names}
        for name in self.categories.keys() - set(inputs):
            raise UsageError(
                f"{KEY}.categories names {name!r}, which is neither an observation nor an action. "
                f"{suggest(name, inputs)}"
            )

    def _check_form(self) -> None:
        checks.flag(f"{KEY}.skip_missing", self.skip_missing)
        checks.limit(f"{KEY}.longest_step", self.longest_step)
        if self.decimal is not None:
            checks.choice(f"{KEY}.decimal", self.decimal, ("point", "comma"))
        if self.date_format is not None and "%" not in str(self.date_format):
            raise UsageError(
                f"{KEY}.date_format={self.date_format!r} is not allowed. Give one such as %d/%m/%Y."
            )
        try:
            codecs.lookup(self.encoding)
        except (LookupError, TypeError):
            raise UsageError(
                f"{KEY}.encoding={self.encoding!r} is not known. Give one such as cp1252 or utf-16."
            ) from None


def _names(key: str, given: Any) -> list[str]:
    """A header such as 101 arrives from YAML as a number."""
    items = [given] if isinstance(given, str | int) else given
    is_listed = hasattr(items, "__iter__") and not isinstance(items, Mapping | set)
    return checks.names(
        f"{KEY}.{key}", [str(x) if type(x) is int else x for x in items] if is_listed else given
    )


def _labels(name: str, given: Any) -> list[Label] | None:
    if given is None:
        return None
    if not isinstance(given, list | tuple) or len(set(map(label_key, given))) < max(len(given), 1):
        raise UsageError(
            f"{KEY}.categories.{name}={given!r} is not allowed. Give a list of different labels."
        )
    return list(map(as_label, given))
