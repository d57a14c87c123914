"""`episodes.csv`: a row for each finished training episode."""

import csv
import io
import os
from collections.abc import Sequence
from pathlib import Path

from lightning_rl.training.checkpoint_file import naming_write_failure
from lightning_rl.training.listener import EpisodeEnd

_COLUMNS = ("step", "return", "length")


class EpisodesCsv:
    """Opens the file and cuts it back to `size` bytes, which is where a checkpoint left it.

    `size` stays 0 until the first episode, whose objectives complete the header.
    """

    def __init__(self, path: Path, size: int) -> None:
        self._path = path
        with naming_write_failure(path):
            self._file = path.open("a+b", buffering=0)
            self._file.seek(0)
            self.size = self._file.truncate(self._file.read(size).rfind(b"\n") + 1)
        if not self.size:
            self._write([_COLUMNS])

    def append(self, episodes: Sequence[EpisodeEnd]) -> None:
        if not self.size:
            self._file.truncate(0)
            objectives = range(len(episodes[0].episode.objectives))
            self.size += self._write([(*_COLUMNS, *(f"return_{i}" for i in objectives))])
        self.size += self._write([(step, e.total, e.length, *e.objectives) for step, e in episodes])

    def sync(self) -> None:
        with naming_write_failure(self._path):
            os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()

    def _write(self, rows: Sequence[Sequence[object]]) -> int:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(rows)
        data, written = text.getvalue().encode(), 0
        with naming_write_failure(self._path):
            while written < len(data):  # A nearly full disk takes a part, and fails at the rest.
                written += self._file.write(data[written:])
        return written
