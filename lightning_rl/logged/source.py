"""Where a run's logged steps come from."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from lightning_rl.buffers.batch import Steps
from lightning_rl.errors import UsageError
from lightning_rl.logged.checking import as_steps
from lightning_rl.logged.columns import Columns, flattened
from lightning_rl.logged.minari_datasets import open_minari, read_minari
from lightning_rl.logged.npz import read_npz
from lightning_rl.spaces import Spaces

# What a run's settings say of arrays that were given from Python.
_ARRAYS = "(arrays)"


def is_npz(name: str) -> bool:
    return name.lower().endswith(".npz")


class Source:
    """A `.npz` file, a Minari dataset's id or folder, or a mapping of arrays."""

    def __init__(self, given: Any) -> None:
        if not isinstance(given, str | os.PathLike | Mapping):
            raise UsageError(
                f"data.dataset is a {type(given).__name__}. Give a .npz file, a Minari id, or a "
                "dict of arrays."
            )
        self._arrays = given if isinstance(given, Mapping) else None
        self.name = _ARRAYS if isinstance(given, Mapping) else os.fspath(given)

    def own_spaces(self) -> tuple[Any, Any]:
        """Return the observation and action spaces, which only Minari's datasets state."""
        if self.name == _ARRAYS or is_npz(self.name):
            return None, None
        with self._naming():
            dataset = open_minari(self.name)
        return dataset.observation_space, dataset.action_space

    def read(self, spaces: Spaces, readers: int = 1) -> Steps:
        """`readers` is how many processes of this machine do so at once."""
        with self._naming():
            return as_steps(self._columns(readers), spaces)

    def _columns(self, readers: int) -> Columns:
        if self._arrays is not None:
            return {name: _as_array(name, x) for name, x in flattened(self._arrays)}
        if self.name == _ARRAYS:
            raise UsageError("The run was given arrays from Python, and needs them again.")
        if is_npz(self.name):
            return read_npz(Path(self.name).expanduser(), readers)
        return read_minari(self.name, readers)

    @contextmanager
    def _naming(self) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            raise UsageError(f"data.dataset={self.name} is refused. {error}") from error


def _as_array(name: str, rows: Any) -> np.ndarray:
    try:
        return np.asarray(rows)
    except ValueError as error:
        odd = next((k for k, row in enumerate(rows) if np.shape(row) != np.shape(rows[0])), 0)
        raise UsageError(f"In row {odd}, {name} has another shape than in row 0.") from error
