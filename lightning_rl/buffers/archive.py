"""A buffer's file: a zip of `header.pt` and one member of raw bytes an array.

Arrays pass through in small pieces, so neither saving nor loading holds a second copy, and the
zip's CRC-32 covers every byte of them.
"""

import io
import zipfile
from collections.abc import Iterator, Mapping
from typing import IO, Any

import numpy as np
import torch

_PIECE_BYTES = 4 << 20


def write(file: IO[bytes], header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        serialised = io.BytesIO()
        torch.save(header, serialised)
        archive.writestr("header.pt", serialised.getvalue())
        for name, array in arrays.items():
            with archive.open(name, "w", force_zip64=True) as member:
                for piece in _pieces(array):
                    member.write(piece.tobytes())


def read_header(archive: zipfile.ZipFile) -> dict[str, Any]:
    header: dict[str, Any] = torch.load(io.BytesIO(archive.read("header.pt")), weights_only=True)
    return header


def read_into(archive: zipfile.ZipFile, name: str, array: np.ndarray) -> None:
    if name not in archive.namelist() or archive.getinfo(name).file_size != array.nbytes:
        raise zipfile.BadZipFile(f"'{name}' is missing or has the wrong size")
    with archive.open(name) as member:
        for piece in _pieces(array):
            piece[...] = np.frombuffer(member.read(piece.nbytes), piece.dtype).reshape(piece.shape)


def _pieces(array: np.ndarray) -> Iterator[np.ndarray]:
    rows = max(1, _PIECE_BYTES // max(1, array[:1].nbytes))
    return (array[start : start + rows] for start in range(0, len(array), rows))
