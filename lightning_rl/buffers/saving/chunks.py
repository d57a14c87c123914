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

from lightning_rl.system.files import sync_folder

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
    version: tuple[int, int] | None
    path: Path
    checksum: int


class Ledger:
    """The chunks of one buffer's latest save, or of the save that it was loaded from."""

    def __init__(self) -> None:
        self._earlier: dict[str, _Saved] = {}
        self._saved: dict[str, _Saved] = {}

    @contextmanager
    def keeping(self) -> Iterator[None]:
        """Within this block one file is saved, which puts chunks beside it, or loaded."""
        self._earlier, self._saved = self._saved, {}
        outside = _ledger.set(self)
        try:
            yield
        finally:
            _ledger.reset(outside)

    def note(self, path: Path, checksum: int) -> None:
        self._saved[path.name] = _Saved(None, path, checksum)

    def write(
        self, folder: Path, name: str, array: np.ndarray, history: History | None
    ) -> list[Entry]:
        folder.mkdir(exist_ok=True)
        rows, entries = max(1, _CHUNK_BYTES // array[:1].nbytes), []
        for position, start in enumerate(range(0, len(array), rows)):
            chunk = np.ascontiguousarray(array[start : start + rows])
            path = folder / f"{name}.{position}"
            version = None
            if history is not None:
                version = history.origin, history.newest_in(start, start + len(chunk), len(array))
            self._saved[path.name] = saved = self._link_or_write(path, version, chunk)
            entries.append((path.name, saved.checksum))
        return entries

    def _link_or_write(
        self, path: Path, version: tuple[int, int] | None, chunk: np.ndarray
    ) -> _Saved:
        """A `version` tells without reading that a chunk is unchanged. Else its bytes do."""
        earlier = self._earlier.get(path.name)
        is_known = earlier is not None and version is not None and earlier.version == version
        checksum = earlier.checksum if earlier and is_known else zlib.crc32(chunk.data)
        if earlier and earlier.checksum == checksum:
            with suppress(OSError):  # The file is gone, or the file system has no hard links.
                if is_known or earlier.path.read_bytes() == chunk.tobytes():
                    os.link(earlier.path, path)
                    return _Saved(version, path, checksum)
        with path.open("xb") as file:
            file.write(chunk.data)
            file.flush()
            os.fsync(file.fileno())
        return _Saved(version, path, checksum)


_ledger: ContextVar[Ledger | None] = ContextVar("ledger", default=None)


def write_beside(
    file: IO[bytes], arrays: Mapping[str, np.ndarray], histories: Mapping[str, History]
) -> dict[str, list[Entry]]:
    """Within `Ledger.keeping`, write the large arrays. Return their chunks."""
    if (ledger := _ledger.get()) is None or not hasattr(file, "name"):
        return {}
    folder = _folder_of(file)
    chunked = {
        name: ledger.write(folder, name.replace("/", "."), array, histories.get(name))
        for name, array in arrays.items()
        if array.nbytes >= _SMALLEST_CHUNKED_BYTES
    }
    sync_folder(folder)
    return chunked


def read_beside(file: IO[bytes], entries: list[Entry], array: np.ndarray) -> None:
    folder, rest = _folder_of(file), array
    for name, checksum in entries:
        data = _checked_bytes(path := folder / Path(name).name, checksum)
        rows = np.frombuffer(data, array.dtype).reshape(-1, *array.shape[1:])
        rest[: len(rows)] = rows
        rest = rest[len(rows) :]
        if (ledger := _ledger.get()) is not None:
            ledger.note(path, checksum)
    if len(rest):
        raise BadZipFile(f"the parts in {folder} are too short")


def check_beside(file: IO[bytes], entries: list[Entry]) -> None:
    for name, checksum in entries:
        _checked_bytes(_folder_of(file) / Path(name).name, checksum)


def _checked_bytes(path: Path, checksum: int) -> bytes:
    if not path.is_file():
        raise BadZipFile(f"its part {path} is missing")
    if zlib.crc32(data := path.read_bytes()) != checksum:
        raise BadZipFile(f"wrong checksum in {path}")
    return data


def _folder_of(file: IO[bytes]) -> Path:
    """`rank0.replay` has `rank0.chunks`, under its temporary name too."""
    path = Path(getattr(file, "name", "replay"))
    return path.with_name(f"{path.name.partition('.')[0]}.chunks")
