"""Files that are written whole or not at all."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO

from lightning_rl.core.errors import RunError, UsageError, is_command_line

TEMPORARY_SUFFIX = ".tmp"
_PIECE_BYTES = 1 << 20


@contextmanager
def replacing(path: Path, temporary: Path) -> Iterator[None]:
    """The block writes `temporary`, which takes the place of `path` once it is on the disk."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
        sync_folder(path.parent)
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_atomically(path: Path, write: Callable[[IO[bytes]], object]) -> None:
    temporary = path.with_name(path.name + TEMPORARY_SUFFIX)
    with naming_write_failure(path), replacing(path, temporary), temporary.open("wb") as file:
        write(file)


def require_new(path: Path, *, overwrite: bool) -> None:
    """Refuse an output that would replace what may be the only copy of something."""
    if not overwrite and os.path.lexists(path):
        how = "--overwrite" if is_command_line.get() else "overwrite=True"
        raise UsageError(f"{path} exists already. Choose another name, or replace it with {how}.")


def write_output(path: Path, write: Callable[[IO[bytes]], object]) -> None:
    """`write_atomically`, for a file that the user has asked for by name."""
    # No run's lock covers it, so two processes may be writing it at once.
    temporary = path.with_name(f"{path.name}.{os.getpid()}{TEMPORARY_SUFFIX}")
    with naming_bad_output(path), replacing(path, temporary), temporary.open("wb") as file:
        write(file)


@contextmanager
def replacing_folder(path: Path, scratch: Path) -> Iterator[Path]:
    """The block fills a new, hidden folder in `scratch`, which then takes the place of `path`."""
    with naming_bad_output(path), TemporaryDirectory(TEMPORARY_SUFFIX, ".", scratch) as hidden:
        new, old = Path(hidden, "new"), Path(hidden, "old")
        new.mkdir()
        yield new
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            path.rename(old)
        try:
            new.rename(path)
        except BaseException:
            with suppress(FileNotFoundError):
                old.rename(path)
            raise


def require_disk_room(folder: Path, nbytes: int) -> None:
    """Raise what writing that much would. Free space alone tells nothing of quotas."""
    with TemporaryFile(dir=folder) as file:
        for start in range(0, nbytes, _PIECE_BYTES):
            file.write(bytes(min(_PIECE_BYTES, nbytes - start)))


@contextmanager
def naming_bad_output(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        kind = RunError if error.errno == errno.ENOSPC else UsageError
        raise kind(f"Cannot write {path}: {error}. Choose another place.") from error


@contextmanager
def naming_unreadable() -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise UsageError(
            f"Cannot open {error.filename}: {error.strerror}. Check its permissions, and those of "
            "its folder."
        ) from error


@contextmanager
def naming_write_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        if isinstance(error, RunError):
            raise
        raise RunError(
            f"Could not write {path}: {cause}. Earlier checkpoints are whole; make room or fix "
            "the folder, then resume."
        ) from error


def sync_folder(folder: Path) -> None:
    """Make a rename survive a power cut, where the file system allows it."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
