"""A buffer's file: a zip of `header.pt` and one member of raw bytes an array.

Arrays pass through in small pieces, so neither saving nor loading holds a second copy, and a CRC-32
covers every byte of them. In a run's folder, the large arrays lie beside the zip; see `chunks`.
"""

import io
import json
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
import torch

from lightning_rl.buffers.saving import chunks
from lightning_rl.buffers.saving.chunks import History

Fill = Callable[[str, np.ndarray], None]
_PIECE_BYTES = 4 << 20
_CHUNKS = "chunks.json"


def write(
    file: IO[bytes],
    header: Mapping[str, Any],
    arrays: Mapping[str, np.ndarray],
    histories: Mapping[str, History] | None = None,
) -> None:
    chunked = chunks.write_beside(file, arrays, histories or {})
    with zipfile.ZipFile(file, "w") as archive:
        serialised = io.BytesIO()
        torch.save(header, serialised)
        archive.writestr("header.pt", serialised.getvalue())
        if chunked:
            archive.writestr(_CHUNKS, json.dumps(chunked))
        for name, array in arrays.items():
            if name not in chunked:
                with archive.open(name, "w", force_zip64=True) as member:
                    for piece in _pieces(array):
                        member.write(piece.tobytes())


@contextmanager
def reading(file: IO[bytes]) -> Iterator[tuple[dict[str, Any], Fill]]:
    """Yield the header, and a function that fills an array by its name."""
    with zipfile.ZipFile(file) as archive:
        chunked = _chunks_of(archive)

        def fill(name: str, array: np.ndarray) -> None:
            if name in chunked:
                chunks.read_beside(file, chunked[name], array)
            else:
                read_into(archive, name, array)

        yield read_header(archive), fill


def check(file: IO[bytes]) -> None:
    """Raise `BadZipFile` unless the file and its chunks are whole, without loading them."""
    with zipfile.ZipFile(file) as archive:
        if member := archive.testzip():
            raise zipfile.BadZipFile(f"wrong checksum in {member}")
        for entries in _chunks_of(archive).values():
            chunks.check_beside(file, entries)


def _chunks_of(archive: zipfile.ZipFile) -> dict[str, list[chunks.Entry]]:
    return json.loads(archive.read(_CHUNKS)) if _CHUNKS in archive.namelist() else {}


def read_header(archive: zipfile.ZipFile) -> dict[str, Any]:
    header: dict[str, Any] = torch.load(io.BytesIO(archive.read("header.pt")), weights_only=True)
    return header


def read_into(archive: zipfile.ZipFile, name: str, array: np.ndarray) -> None:
    if name not in archive.NameToInfo or archive.getinfo(name).file_size != array.nbytes:
        raise zipfile.BadZipFile(f"'{name}' is missing or has the wrong size")
    with archive.open(name) as member:
        for piece in _pieces(array):
            piece[...] = np.frombuffer(member.read(piece.nbytes), piece.dtype).reshape(piece.shape)


def _pieces(array: np.ndarray) -> Iterator[np.ndarray]:
    rows = max(1, _PIECE_BYTES // max(1, array[:1].nbytes))
    return (array[start : start + rows] for start in range(0, len(array), rows))
