"""Where a run's logged steps come from."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from lightning_rl.core.actions import action_decoder
from lightning_rl.core.errors import UsageError
from lightning_rl.core.records import Steps
from lightning_rl.core.spaces import Spaces, as_space, leaf_spaces, padded, space_to_plain
from lightning_rl.logged.checking import as_steps, require_same_bounds, signals_of
from lightning_rl.logged.columns import SIGNALS, Columns, fingerprint_of, flattened
from lightning_rl.logged.minari_datasets import open_minari, read_minari, readable_part
from lightning_rl.logged.npz import read_npz
from lightning_rl.logged.tables.paths import looks_like_table
from lightning_rl.logged.tables.schema import Schema
from lightning_rl.logged.tables.source import TableLogs

# What a run's settings say of arrays that were given from Python.
_ARRAYS = "(arrays)"


def is_npz(name: str) -> bool:
    return name.lower().endswith(".npz")


class Logs:
    """A `.npz` file, a Minari dataset's id or folder, a mapping of arrays, or a table.

    Args:
        columns: A table's `data.columns`.
        like: The table that a policy learned from. This one is then read in the same way.
    """

    def __init__(self, given: Any, columns: Any = None, *, like: Schema | None = None) -> None:
        is_named, is_frame = isinstance(given, str | os.PathLike), hasattr(given, "iloc")
        if not (is_named or is_frame or isinstance(given, Mapping)):
            raise UsageError(
                f"data.dataset is a {type(given).__name__}. Give a .npz file, a Minari id, a "
                "dict of arrays, a CSV or Parquet file, or a DataFrame."
            )
        self._arrays = None if is_named else given
        self.name = os.fspath(given) if is_named else _ARRAYS
        path = Path(self.name).expanduser()
        self.table: TableLogs | None = None
        if is_frame or columns is not None or looks_like_table(path):
            source = self._arrays if self.name == _ARRAYS else path
            self.table = TableLogs(source, columns, like)
        self.columns = None if self.table is None else self.table.given_settings
        # The names of further columns or arrays, which `read` gives as the extra field SIGNALS.
        self.signals: tuple[str, ...] = ()
        self._fingerprint: str | None = None

    def spaces(self, observation: Any, action: Any) -> tuple[Any, Any]:
        """For a run with no environment, return the spaces that were given, or else its own."""
        if self.table is not None:
            with self._naming():
                observation, action = self.table.spaces(observation, action, self.signals)
        if (observation is None or action is None) and (dataset := self._minari()) is not None:
            action = dataset.action_space if action is None else action
            if observation is None:
                with self._naming():
                    _require_readable(observation := dataset.observation_space)
        if observation is None or action is None:
            raise UsageError(
                "data.env.id is not set. Give it, or both data.observation_space and "
                "data.action_space."
            )
        observation = as_space("data.observation_space", observation)
        action = as_space("data.action_space", action)
        leaf_spaces(padded(observation))
        action_decoder(action)
        return observation, action

    def is_same_as(self, name: str, fingerprint: str | None) -> bool:
        """Whether it is what a run learned from. Other contents under that `name` are refused.

        The name alone counts where the run has no fingerprint, or the dataset is gone.
        """
        is_same_name = Path(self.name).expanduser().resolve() == Path(name).expanduser().resolve()
        try:
            is_same = is_same_name if fingerprint is None else self.fingerprint() == fingerprint
        except UsageError:
            if self.table is not None and self.table.is_there:  # It could be read before.
                raise
            return is_same_name
        if is_same_name and not is_same:
            raise UsageError(
                f"data.dataset={self.name} holds other steps than the run has learned from. Put "
                "those back, and any data.columns, or start a new run, which can take these "
                "weights with model.warm_start."
            )
        return is_same

    def fingerprint(self) -> str:
        """Return a digest of the steps as they were last read, whatever the dataset is called."""
        if self._fingerprint is None:
            with self._naming():
                if self.table is not None:
                    self._fingerprint = self.table.read(self.signals, readers=1).fingerprint()
                else:
                    self._fingerprint = fingerprint_of(self._columns(readers=1), self.signals)
        return self._fingerprint

    def read(self, spaces: Spaces, readers: int = 1, *, mask_key: str | None = None) -> Steps:
        """`readers` is how many processes of this machine do so at once."""
        dataset = self._minari()
        with self._naming():
            if dataset is not None:
                require_same_bounds(dataset.action_space, spaces.action)
            if self.table is not None:
                table = self.table.read(self.signals, readers)
                self._fingerprint, extras = table.fingerprint(), table.extras()
                columns = self.table.columns(table, spaces)
                del table  # Checking the arrays needs room too.
            else:
                columns = self._columns(readers)
                self._fingerprint = fingerprint_of(columns, self.signals)
                extras = {SIGNALS: signals_of(columns, self.signals)} if self.signals else {}
            steps = as_steps(columns, spaces, mask_key)
        steps.extras |= extras
        return steps

    def _minari(self) -> Any:
        """Only Minari's datasets state their spaces. Return None for any other."""
        if self.table is not None or self.name == _ARRAYS or is_npz(self.name):
            return None
        with self._naming():
            return open_minari(self.name)

    def _columns(self, readers: int) -> Columns:
        if self._arrays is not None:
            return {name: _as_array(name, x) for name, x in flattened(self._arrays)}
        if self.name == _ARRAYS:
            raise UsageError("The run was given arrays from Python, and needs them again.")
        if is_npz(self.name):
            return read_npz(Path(self.name).expanduser(), readers, self.signals)
        return read_minari(self.name, readers)

    @contextmanager
    def _naming(self) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            raise UsageError(f"data.dataset={self.name} is refused. {error}") from error


def _require_readable(observation_space: Any) -> None:
    if (part := readable_part(observation_space)) not in (None, observation_space):
        raise UsageError(
            f"No algorithm can read all of its observations, {observation_space}. To learn from "
            f"the numbers among them, set data.observation_space to "
            f"'{json.dumps(space_to_plain(part))}'."
        )


def _as_array(name: str, rows: Any) -> np.ndarray:
    try:
        return np.asarray(rows)
    except ValueError as error:
        odd = next((k for k, row in enumerate(rows) if np.shape(row) != np.shape(rows[0])), 0)
        raise UsageError(f"In row {odd}, {name} has another shape than in row 0.") from error
