"""Files that a run adds lines to, and that a resume cuts back to where its checkpoint left them."""

import csv
import json
import os
from collections.abc import Sequence
from pathlib import Path

from lightning_rl.files import naming_write_failure
from lightning_rl.text import as_csv
from lightning_rl.training.listener import EpisodeEnd, GameEvent

_COLUMNS = ("step", "return", "length")


class Journal:
    """Opens the file and cuts it back to `size` bytes."""

    def __init__(self, path: Path, size: int) -> None:
        self._path = path
        with naming_write_failure(path):
            self._file = path.open("a+b", buffering=0)
            self._file.seek(0)
            self.size = self._file.truncate(self._file.read(size).rfind(b"\n") + 1)

    def sync(self) -> None:
        with naming_write_failure(self._path):
            os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()

    def _write(self, text: str) -> int:
        data, written = text.encode(), 0
        with naming_write_failure(self._path):
            while written < len(data):  # A nearly full disk takes a part, and fails at the rest.
                written += self._file.write(data[written:])
        return written


class EpisodesCsv(Journal):
    """A row for each episode. `size` stays 0 until the first, which completes the header."""

    def __init__(self, path: Path, size: int) -> None:
        super().__init__(path, size)
        if not self.size:
            self._write(as_csv([_COLUMNS]))
        with path.open(encoding="utf-8", newline="") as file:
            self._extras = next(csv.reader(file))[len(_COLUMNS) :]

    def append(self, episodes: Sequence[EpisodeEnd]) -> None:
        if not self.size:
            self._file.truncate(0)
            self._extras = list(episodes[0].episode.extras)
            self.size += self._write(as_csv([(*_COLUMNS, *self._extras)]))
        rows = [(step, e.total, e.length, *map(e.extras.get, self._extras)) for step, e in episodes]
        self.size += self._write(as_csv(rows))


class EventLines(Journal):
    """A JSON object for each event that an environment reported."""

    def append(self, events: Sequence[GameEvent]) -> None:
        lines = [json.dumps({"step": x.step, "env": x.env} | x.fields) + "\n" for x in events]
        self.size += self._write("".join(lines))
