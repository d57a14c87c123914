"""Buffers whose state is a header and some large arrays."""

import io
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


def contents_of(buffer: Buffer) -> Contents:
    """Return those of any buffer, for one that saves it as a part of itself."""
    if isinstance(buffer, ArchivedBuffer):
        return buffer.contents()
    buffer.save(file := io.BytesIO())
    saved = np.frombuffer(file.getbuffer(), np.uint8)
    return {"bytes": len(saved)}, {"replay": saved}, {}


def restore_into(buffer: Buffer, header: Mapping[str, Any], fill: archive.Fill) -> None:
    """Load what `contents_of` gave."""
    if isinstance(buffer, ArchivedBuffer):
        buffer.restore(header, fill)
    else:
        fill("replay", saved := np.empty(header["bytes"], np.uint8))
        buffer.load(io.BytesIO(saved.data))
