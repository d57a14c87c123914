"""Files that are written whole or not at all."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from lightning_rl.errors import RunError, UsageError

TEMPORARY_SUFFIX = ".tmp"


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


def write_output(path: Path, write: Callable[[IO[bytes]], object]) -> None:
    """`write_atomically`, for a file that the user has asked for by name."""
    # No run's lock covers it, so two processes may be writing it at once.
    temporary = path.with_name(f"{path.name}.{os.getpid()}{TEMPORARY_SUFFIX}")
    with naming_bad_output(path), replacing(path, temporary), temporary.open("wb") as file:
        write(file)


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
