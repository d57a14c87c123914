"""What a policy keeps of its table: each column's name, unit, labels and place in a space."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from lightning_rl.core.actions import action_parts, from_parts
from lightning_rl.core.errors import UsageError
from lightning_rl.core.nested import Tree
from lightning_rl.core.spaces import Names
from lightning_rl.logged.columns import flattened
from lightning_rl.logged.tables.names import Label, as_label, label_key, matches, split_unit


@dataclass(frozen=True)
class Column:
    """One column of observations or of actions.

    Attributes:
        leaf: its array's keys in the space, joined by dots.
        index: its place in that array, flattened.
        labels: for a category, what the space's values stand for, from `start` on.
    """

    name: str
    unit: str
    leaf: str
    index: int
    labels: list[Label] | None = None
    start: int = 0

    def read(self, row: Mapping[Any, Any]) -> tuple[Any, float]:
        """Return the row's cell and its value in the space, which is NaN if it has none."""
        keys = list(row.keys())
        if len(places := matches(self.name, list(map(str, keys)))) != 1:
            raise UsageError(f"The row needs one {self.name!r}, and has {keys}.")
        cell, unit = row[keys[places[0]]], split_unit(str(keys[places[0]]))[1]
        self.require_unit(unit)
        if self.labels is not None:
            known = list(map(label_key, self.labels))
            return cell, self.start + known.index(x) if (
                x := label_key(cell)
            ) in known else math.nan
        try:
            return cell, float(as_label(cell))
        except ValueError:
            return cell, math.nan

    def require_unit(self, unit: str) -> None:
        if unit and self.unit and unit.casefold() != self.unit.casefold():
            raise UsageError(
                f"{self.name!r} is given in {unit}, but the policy learned it in {self.unit}. "
                "Convert it."
            )

    def described(self) -> dict[str, Any]:
        """Return what a program that serves the policy needs to know of it."""
        labels = {"labels": self.labels, "first_value": self.start} if self.labels else {}
        return {"name": self.name, "index": self.index, "unit": self.unit, **labels}

    def written(self, value: Any) -> Any:
        """Return a value of the space as the table would have it."""
        return value.item() if self.labels is None else self.labels[int(value) - self.start]


@dataclass(frozen=True)
class Schema:
    """`settings` are the `data.columns` that the table was read with."""

    settings: dict[str, Any]
    observations: list[Column]
    actions: list[Column]

    def to_plain(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_plain(cls, plain: dict[str, Any] | None) -> "Schema | None":
        if plain is None:
            return None
        sides = ([Column(**x) for x in plain[side]] for side in ("observations", "actions"))
        return cls(plain["settings"], *sides)

    def names(self) -> Names:
        branches = {x.name: tuple(map(str, x.labels)) for x in self.actions if x.labels}
        observations = tuple(x.name for x in self.observations)
        return Names(tuple(branches.values()), tuple(branches), (), observations)

    def observation(self, row: Mapping[Any, Any], space: Any, *, lenient: bool = False) -> Tree:
        """A cell that is no finite number or known label is refused, or if `lenient` is NaN."""
        arrays = {leaf_name(x.path): np.zeros(x.space.shape) for x in action_parts(space)}
        for column in self.observations:
            cell, value = column.read(row)
            if not (lenient or math.isfinite(value)):
                wanted = f"one of {column.labels}" if column.labels else "a finite number"
                raise UsageError(
                    f"The policy cannot act on this: {column.name!r} is {cell!r}, and not {wanted}."
                )
            arrays[column.leaf].flat[column.index] = value
        return from_parts(space, iter(arrays.values()))

    def action_row(self, action: Tree) -> dict[str, Any]:
        arrays = dict(flattened(action))
        return {x.name: x.written(np.ravel(arrays[x.leaf])[x.index]) for x in self.actions}

    def require_same(self, other: "Schema") -> None:
        """Refuse a table whose columns the weights that were trained on this one would misread."""
        pairs = zip(
            self.observations + self.actions, other.observations + other.actions, strict=False
        )
        for then, now in pairs:
            then.require_unit(now.unit)
            keys = [list(map(label_key, x.labels or ())) for x in (then, now)]
            if not matches(then.name, [now.name]) or keys[0] != keys[1]:
                raise UsageError(
                    f"The weights were trained with {then.name!r} {then.labels or ''} where "
                    f"data.dataset has {now.name!r} {now.labels or ''}. Give the same columns in "
                    "the same order, and the same labels in data.columns.categories."
                )


def leaf_name(path: tuple[Any, ...]) -> str:
    return ".".join(map(str, path))
