"""Files that a run adds lines to, and that a resume cuts back to where its checkpoint left them."""

import itertools
import json
import os
import re
import shutil
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple

from lightning_rl.core.errors import UsageError, concealed, notices
from lightning_rl.system.files import naming_unreadable, naming_write_failure, write_atomically
from lightning_rl.system.text import as_csv, read_lines
from lightning_rl.training.listener import EpisodeEnd, GameEvent

_COLUMNS = ("step", "return", "length")


class Extent(NamedTuple):
    """How far a file was written, and the CRC-32 of that much if it is known."""

    size: int = 0
    checksum: int | None = 0

    def grown(self, data: bytes) -> "Extent":
        return Extent(self.size + len(data), zlib.crc32(data, self.checksum or 0))

    def matches(self, data: bytes) -> bool:
        size, checksum = Extent().grown(data)
        return size == self.size and self.checksum in (None, checksum)


class Journal:
    """Opens the file, and cuts it back to the `extent` that it had at `step`.

    If it was changed since, that is said, a copy is kept, and only lines after `step` are cut.
    """

    step_of_line: ClassVar[str]

    def __init__(self, path: Path, extent: Extent, step: int) -> None:
        self._path = path
        with naming_unreadable():
            lines = read_lines(path) if extent.size and path.exists() else []
        data = "".join(f"{line}\n" for line in lines).encode()[: extent.size]
        if extent.size and not (extent.matches(data) and data.endswith(b"\n")):
            data = self._salvaged(lines, step)
        self.extent = Extent().grown(data)
        if not (path.exists() and path.read_bytes() == data):
            write_atomically(path, lambda file: file.write(data))
        with naming_write_failure(path):
            self._file = path.open("ab", buffering=0)

    def sync(self) -> None:
        with naming_write_failure(self._path):
            os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()

    def _salvaged(self, lines: list[str], step: int) -> bytes:
        kept = f" It is kept as it was in {keep_changed(self._path).name}." if lines else ""
        notices.warning(
            "%s is not as the run left it, and lacks or has changed some of its lines up to step "
            "%d.%s",
            *(self._path, step, kept),
        )
        steps = (re.match(self.step_of_line, line) for line in lines)
        lines = [
            x for x, found in zip(lines, steps, strict=True) if not found or int(found[1]) <= step
        ]
        return "".join(f"{line}\n" for line in lines if line).encode()

    def _write(self, text: str) -> None:
        data, written = text.encode(), 0
        with naming_write_failure(self._path):
            while written < len(data):  # A nearly full disk takes a part, and fails at the rest.
                written += self._file.write(data[written:])
        self.extent = self.extent.grown(data)


class EpisodesCsv(Journal):
    """A row for each episode. `extent` stays empty until the first, which completes the header."""

    step_of_line = r'"?(\d{1,18})"?,'

    def __init__(self, path: Path, extent: Extent, step: int) -> None:
        super().__init__(path, extent, step)
        with path.open(encoding="utf-8") as file:
            self._extras = _names_in(file.readline())[len(_COLUMNS) :]
        if not self.extent.size:
            self._write(as_csv([_COLUMNS]))
            self.extent = Extent()

    def append(self, episodes: Sequence[EpisodeEnd]) -> None:
        if not self.extent.size:
            self._file.truncate(0)
            self._extras = list(episodes[0].episode.extras)
            self._write(as_csv([(*_COLUMNS, *self._extras)]))
        rows = [(step, e.total, e.length, *map(e.extras.get, self._extras)) for step, e in episodes]
        self._write(as_csv(rows))

    def _salvaged(self, lines: list[str], step: int) -> bytes:
        if lines and tuple(_names_in(lines[0])[: len(_COLUMNS)]) != _COLUMNS:
            raise UsageError(
                f"{self._path} no longer starts with {','.join(_COLUMNS)}, so rows cannot be "
                "added. Put that header back, with commas between all cells, or move the file away."
            )
        return super()._salvaged(lines, step)


class EventLines(Journal):
    """A JSON object for each event that an environment reported."""

    step_of_line = r'\{"step": ?(\d{1,18}),'

    def append(self, events: Sequence[GameEvent]) -> None:
        lines = [json.dumps({"step": x.step, "env": x.env} | x.fields) + "\n" for x in events]
        self._write(concealed("".join(lines)))


def keep_changed(path: Path) -> Path:
    """Copy a file that someone else has changed, before the run writes over it."""
    names = (path.with_stem(f"{path.stem}.changed{n or ''}") for n in itertools.count())
    copy = next(name for name in names if not name.exists())
    with naming_write_failure(copy):
        shutil.copyfile(path, copy)
    return copy


def _names_in(header: str) -> list[str]:
    return [name.strip('"') for name in header.strip().split(",")]
