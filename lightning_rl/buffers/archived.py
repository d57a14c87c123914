"""Buffers whose state is a header and some large arrays."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import IO, Any

import numpy as np
import torch

from lightning_rl.buffers.base import Buffer
from lightning_rl.buffers.saving import archive
from lightning_rl.buffers.saving.chunks import History
from lightning_rl.settings.defaults import recording_arguments

Contents = tuple[dict[str, Any], dict[str, np.ndarray], dict[str, History]]


class ArchivedBuffer(Buffer):
    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "__init__" in vars(cls):
            cls.__init__ = recording_arguments(cls.__init__)  # type: ignore[method-assign]

    @abstractmethod
    def contents(self) -> Contents:
        """Return the header, views of the arrays, and the histories of those that have one."""

    @abstractmethod
    def restore(self, header: Mapping[str, Any], fill: archive.Fill) -> None:
        """Make the arrays that `header` describes, and have `fill` load each by its name."""

    def state_dict(self) -> dict[str, Any]:
        """Return a copy of the whole state, as tensors and plain data."""
        header, arrays, _ = self.contents()
        copies = {name: torch.from_numpy(array.copy()) for name, array in arrays.items()}
        return {"header": header, "arrays": copies}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.restore(state["header"], lambda name, to: np.copyto(to, state["arrays"][name].numpy()))

    def save(self, file: IO[bytes]) -> None:
        archive.write(file, *self.contents())

    def load(self, file: IO[bytes]) -> None:
        with archive.reading(file) as (header, fill):
            self.restore(header, fill)
