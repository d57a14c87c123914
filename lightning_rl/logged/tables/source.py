"""A table as a run's logs."""

import importlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from lightning_rl.core.actions import action_parts
from lightning_rl.core.errors import UsageError
from lightning_rl.core.spaces import Spaces
from lightning_rl.logged import columns as fields
from lightning_rl.logged.tables.layout import arrays_of, inferred_space, laid_out
from lightning_rl.logged.tables.schema import Column, Schema, leaf_name
from lightning_rl.logged.tables.settings import KEY, TableSettings
from lightning_rl.logged.tables.table import Series, Table
from lightning_rl.system.text import aligned

# Other logs of the same plant pass a policy's bounds a little. This is a share of their width.
_TOLERATED_EXCESS = 0.05


class TableLogs:
    """`given` is a path or a DataFrame. A table that is `like` a policy's is read as that was.

    Attributes:
        given_settings: those of `columns`, as a config can hold them.
        schema, account: its layout in the spaces, and what was inferred, once it has been read.
    """

    def __init__(self, given: Any, columns: Any, like: Schema | None) -> None:
        if like is not None and isinstance(columns, Mapping | None):
            columns = like.settings | {"categories": None} | dict(columns or {})
        if columns is None:
            raise UsageError(
                f"data.dataset is a table, so name its columns: {KEY}.observations (as in [a, b]), "
                f"{KEY}.actions and {KEY}.reward, and if it has them {KEY}.time and {KEY}.episode."
            )
        self._given, self._like, self.settings = given, like, TableSettings.checked(columns)
        self.given_settings = {key: x for key, x in asdict(self.settings).items() if key in columns}
        self.schema: Schema | None = None
        self.account = ""
        self._has_env = True
        # What was read for the spaces, until its steps are taken.
        self._kept: Table | None = None

    @property
    def is_there(self) -> bool:
        return self._given.exists() if isinstance(self._given, Path) else self._given is not None

    def spaces(self, observation: Any, action: Any, signals: Sequence[str]) -> tuple[Any, Any]:
        """For a run with no environment, return each space that was given, or else the table's."""
        self._has_env = False
        if observation is None or action is None:
            table = self._kept = self.read(signals, readers=1)
            observation = inferred_space(table.observations) if observation is None else observation
            action = inferred_space(table.actions, table.steps) if action is None else action
        return observation, action

    def read(self, signals: Sequence[str], readers: int) -> Table:
        table, self._kept = self._kept, None
        if table is not None and [x.name for x in table.signals] == list(signals):
            return table
        if self._given is None:
            raise UsageError("The run was given a DataFrame from Python, and needs it again.")
        try:
            reading = importlib.import_module("lightning_rl.logged.tables.reading")
        except ImportError as error:
            raise UsageError(
                f"A table needs the 'tables' extra ({error}). Install it: "
                "pip install pandas pyarrow"
            ) from error
        labels = {name: column.labels for name, column in self._policys_columns().items()}
        reader = reading.Reader(
            self._given, self.settings, signals=signals, labels=labels, readers=readers
        )
        read: Table = reader.read()
        return read

    def columns(self, table: Table, spaces: Spaces) -> fields.Columns:
        """Return the steps' arrays."""
        rows, schema = table.steps, self._schema(table, spaces)
        seen = (table.observations, schema.observations, spaces.observation)
        actions = arrays_of(fields.ACTIONS, table.actions, schema.actions, spaces.action, rows)
        notes = self._keep_in_bounds(actions, schema.actions, spaces.action)
        self.schema, self.account = schema, _account(table, schema, notes)
        return {
            **arrays_of(fields.OBSERVATIONS, *seen, rows),
            **arrays_of(fields.NEXT_OBSERVATIONS, *seen, rows + ~table.terminated),
            **actions,
            fields.REWARDS: table.reward.values[rows],
            fields.TERMINATIONS: table.terminated,
            fields.TRUNCATIONS: table.truncated,
        }

    def _policys_columns(self) -> dict[str, Column]:
        """Return them by this table's names, which may be others."""
        if self._like is None:
            return {}
        for role in ("observations", "actions"):
            own, names = getattr(self._like, role), getattr(self.settings, role)
            known = [x.name for x in own]
            if len(names) != len(own) or (names != known and set(names) == set(known)):
                raise UsageError(
                    f"{KEY}.{role}={names} must stand for the policy's {known}, in order."
                )
        names = self.settings.observations + self.settings.actions
        return dict(zip(names, self._like.observations + self._like.actions, strict=True))

    def _schema(self, table: Table, spaces: Spaces) -> Schema:
        if self._like is not None:
            known = self._policys_columns()
            for series in (*table.observations, *table.actions):
                known[series.name].require_unit(series.unit)
            return self._like
        rows, may_order = table.steps, not self._has_env
        return Schema(
            asdict(self.settings),
            laid_out(
                "observations", table.observations, spaces.observation, rows, may_order=may_order
            ),
            laid_out("actions", table.actions, spaces.action, rows, may_order=may_order),
        )

    def _keep_in_bounds(
        self, arrays: fields.Columns, layout: list[Column], space: Any
    ) -> list[str]:
        notes = []
        for path, part, _ in action_parts(space):
            for column in (
                x for x in layout if x.leaf == leaf_name(path) and isinstance(part, Box)
            ):
                values = arrays[leaf_name((fields.ACTIONS, *path))]
                values = values.reshape(len(values), -1)[:, column.index]
                low, high = part.low.flat[column.index], part.high.flat[column.index]
                excess = max(low - values.min(), values.max() - high)
                if excess > (0 if self._like is None else _TOLERATED_EXCESS * (high - low)):
                    raise UsageError(
                        f"{column.name!r} goes from {values.min():g} to {values.max():g}, but the "
                        f"action space only from {low:g} to {high:g}."
                    )
                if excess > 0:
                    values.clip(low, high, out=values)
                    notes.append(f"{column.name!r} is clipped to the policy's {low:g} to {high:g}.")
        return notes


def _account(table: Table, schema: Schema, notes: list[str]) -> str:
    def line(role: str, series: Series, labels: list[Any] | None = None) -> tuple[str, ...]:
        span = f"{np.nanmin(series.values):.5g} to {np.nanmax(series.values):.5g} {series.unit}"
        return f"  {role}", series.name, f"categories {labels}" if labels else span

    inputs = [
        line(role, series, column.labels)
        for role in ("observation", "action")
        for series, column in zip(*(getattr(x, f"{role}s") for x in (table, schema)), strict=True)
    ]
    outcomes = [line("reward", table.reward), *(line("signal", x) for x in table.signals)]
    return "\n".join([*table.notes, *notes, aligned([*inputs, *outcomes])])
