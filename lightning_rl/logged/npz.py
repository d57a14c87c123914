"""NumPy's `.npz` files."""

import math
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path

import numpy as np

from lightning_rl.core.errors import UsageError, describe
from lightning_rl.logged.columns import Columns, is_field, require_room
from lightning_rl.system.files import write_output


def read_npz(path: Path, readers: int, signals: Collection[str] = ()) -> Columns:
    """Other arrays than those of steps and `signals` are named, for messages, but not read."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = {x.removesuffix(".npy"): x for x in archive.namelist()}
            wanted = {name: x for name, x in members.items() if is_field(name) or name in signals}
            require_room(sum(_size(archive, member) for member in wanted.values()), readers)
            return dict.fromkeys(members, np.zeros(0)) | {
                name: np.lib.format.read_array(archive.open(member), allow_pickle=False)
                for name, member in wanted.items()
            }
    except UsageError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(f"It cannot be read as a .npz file: {describe(error)}") from error


def write_npz(path: Path, columns: Columns) -> None:
    write_output(path, lambda file: np.savez_compressed(file, allow_pickle=False, **columns))


def _size(archive: zipfile.ZipFile, member: str) -> int:
    with archive.open(member) as file:
        is_first = np.lib.format.read_magic(file) == (1, 0)
        formats = np.lib.format
        read = formats.read_array_header_1_0 if is_first else formats.read_array_header_2_0
        shape, _, dtype = read(file)
    if dtype.hasobject:
        raise UsageError(
            f"{member.removesuffix('.npy')} holds Python objects, and opening them could run code. "
            "Save arrays of numbers, with a Dict's leaves as observations.KEY."
        )
    return math.prod(shape) * dtype.itemsize
