"""Memory that a worker shares with the trainer, so that its arrays need not cross a pipe."""

import mmap
import os
import pickle
from typing import IO, Any

_ALIGNMENT = 64
# A small array crosses the pipe with the message at no cost.
_SMALLEST_SHARED_BYTES = 512


class SharedArrays:
    """Maps a file. Arrays that `unpack` returns lie in it, until the next `pack`."""

    def __init__(self, file: IO[bytes]) -> None:
        self._memory = memoryview(mmap.mmap(file.fileno(), 0))

    @classmethod
    def create(cls, file: IO[bytes], size: int) -> "SharedArrays":
        file.write(bytes(size))  # A full disk is an error now, and would be a crash later.
        file.flush()
        return cls(file)

    @classmethod
    def open(cls, path: str) -> "SharedArrays":
        """Windows lets a temporary file be opened again only as one."""
        with os.fdopen(os.open(path, os.O_RDWR | getattr(os, "O_TEMPORARY", 0)), "rb+") as file:
            return cls(file)

    def pack(self, message: Any) -> tuple[bytes, list[tuple[int, int]]]:
        """Return the pickled `message` without the arrays that fit here, and where those lie."""
        spans: list[tuple[int, int]] = []

        def stays_in_message(buffer: pickle.PickleBuffer) -> bool:
            data, start = buffer.raw(), -(-spans[-1][1] // _ALIGNMENT) * _ALIGNMENT if spans else 0
            if not _SMALLEST_SHARED_BYTES <= len(data) <= len(self._memory) - start:
                return True
            self._memory[start : start + len(data)] = data
            spans.append((start, start + len(data)))
            return False

        return pickle.dumps(message, 5, buffer_callback=stays_in_message), spans

    def unpack(self, message: bytes, spans: list[tuple[int, int]]) -> Any:
        return pickle.loads(message, buffers=[self._memory[start:stop] for start, stop in spans])
