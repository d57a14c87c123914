"""Large arrays as files of a few megabytes, so that a save writes only those that have changed.

The others are hard links to the save before. So each save's folder is whole by itself.
"""

import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import IO, NamedTuple
from zipfile import BadZipFile

import numpy as np

from lightning_rl.files import sync_folder

_CHUNK_BYTES, _SMALLEST_CHUNKED_BYTES = 4 << 20, 16 << 10
# A chunk's file name and its CRC-32.
Entry = tuple[str, int]


class History(NamedTuple):
    """How an array is filled: row by row, and from the start again once it is full.

    Attributes:
        rows: how many have ever been written.
        origin: a number that is new whenever the array has changed in any other way.
    """

    rows: int
    origin: int

    def newest_in(self, start: int, stop: int, length: int) -> int:
        """Return the number of the newest row that lies from `start` to `stop`."""
        head = (self.rows - 1) % length
        return self.rows - 1 - (0 if start <= head < stop else (head - stop + 1) % length)


class _Saved(NamedTuple):
    version: tuple[int, int]
    path: Path
    checksum: int


class Ledger:
    """What the latest save of one buffer has written."""

    def __init__(self) -> None:
        self._earlier: dict[str, _Saved] = {}
        self._saved: dict[str, _Saved] = {}

    @contextmanager
    def saving(self) -> Iterator[None]:
        """Within this block, a buffer that is saved to a file puts chunks beside it."""
        self._earlier, self._saved = self._saved, {}
        outside = _ledger.set(self)
        try:
            yield
        finally:
            _ledger.reset(outside)

    def write(self, folder: Path, name: str, array: np.ndarray, history: History) -> list[Entry]:
        folder.mkdir(exist_ok=True)
        rows, entries = max(1, _CHUNK_BYTES // array[:1].nbytes), []
        for position, start in enumerate(range(0, len(array), rows)):
            chunk, path = array[start : start + rows], folder / f"{name}.{position}"
            version = history.origin, history.newest_in(start, start + len(chunk), len(array))
            self._saved[path.name] = saved = self._link_or_write(path, version, chunk)
            entries.append((path.name, saved.checksum))
        return entries

    def _link_or_write(self, path: Path, version: tuple[int, int], chunk: np.ndarray) -> _Saved:
        if (earlier := self._earlier.get(path.name)) and earlier.version == version:
            with suppress(OSError):  # The file is gone, or the file system has no hard links.
                os.link(earlier.path, path)
                return earlier._replace(path=path)
        with path.open("xb") as file:
            file.write(chunk.data)
            file.flush()
            os.fsync(file.fileno())
        return _Saved(version, path, zlib.crc32(chunk.data))


_ledger: ContextVar[Ledger | None] = ContextVar("ledger", default=None)


def write_beside(
    file: IO[bytes], arrays: Mapping[str, np.ndarray], histories: Mapping[str, History]
) -> dict[str, list[Entry]]:
    """Within `Ledger.saving`, write the large arrays that have a history. Return their chunks."""
    if (ledger := _ledger.get()) is None or not hasattr(file, "name"):
        return {}
    folder = _folder_of(file)
    chunked = {
        name: ledger.write(folder, name.replace("/", "."), arrays[name], history)
        for name, history in histories.items()
        if arrays[name].nbytes >= _SMALLEST_CHUNKED_BYTES
    }
    sync_folder(folder)
    return chunked


def read_beside(file: IO[bytes], entries: list[Entry], array: np.ndarray) -> None:
    folder, rest = _folder_of(file), array.reshape(-1).view(np.uint8)
    for name, checksum in entries:
        if not (path := folder / Path(name).name).is_file():
            raise BadZipFile(f"its part {path} is missing")
        with path.open("rb") as chunk:
            size = chunk.readinto(rest.data)
        if zlib.crc32(rest[:size].data) != checksum:
            raise BadZipFile(f"wrong checksum in {path}")
        rest = rest[size:]
    if len(rest):
        raise BadZipFile(f"the parts in {folder} are too short")


def _folder_of(file: IO[bytes]) -> Path:
    """`rank0.replay` has `rank0.chunks`, under its temporary name too."""
    path = Path(getattr(file, "name", "replay"))
    return path.with_name(f"{path.name.partition('.')[0]}.chunks")
