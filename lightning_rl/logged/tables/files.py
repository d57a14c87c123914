"""A table's files, or a DataFrame, as named columns of Arrow arrays."""

import csv
import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from lightning_rl.core.errors import UsageError, suggest
from lightning_rl.logged.tables.cells import MISSING
from lightning_rl.logged.tables.names import matches, split_unit
from lightning_rl.logged.tables.paths import PARQUET, table_files
from lightning_rl.logged.tables.settings import KEY, TableSettings

_SEPARATORS = ",;\t|"
# The header is looked for among this many lines.
_HEAD_LINES = 200


class Sheet(ABC):
    """Opening one reads only its head.

    Attributes:
        rows: how many it has; for a CSV file, about how many.
        text_bytes: the memory that its cells need before they are numbers.
    """

    headers: list[str]
    units: list[str]
    rows: int
    text_bytes = 0
    separator = ""

    def __init__(self, name: str) -> None:
        self.name = name

    def find(self, name: str) -> int:
        if len(places := matches(name, self.headers)) == 1:
            return places[0]
        if places:
            alike = [self.headers[k] for k in places]
            raise UsageError(f"{self.name} has several columns for {name!r}: {alike}. Rename one.")
        known = filter(None, self.headers)
        raise UsageError(f"{self.name} has no column {name!r}. {suggest(name, known)}")

    def load(self, columns: Sequence[int]) -> None:  # noqa: B027
        """Prepare for reading these, and make `rows` exact."""

    @abstractmethod
    def column(self, k: int) -> pa.ChunkedArray: ...

    def place(self, row: int) -> str:
        return f"row {row} (counted from 0) of {self.name}"

    def _take_headers(self, headers: Sequence[Any]) -> None:
        self.headers = list(map(str, headers))
        self.units = [split_unit(x)[1] for x in self.headers]


def open_sheets(given: Any, settings: TableSettings) -> list[Sheet]:
    if not isinstance(given, Path):
        return [_Frame(given)]
    return [
        _Parquet(path) if path.suffix.lower() in PARQUET else _Csv(path, settings)
        for path in table_files(given)
    ]


class _Frame(Sheet):
    def __init__(self, given: Any) -> None:
        super().__init__("the DataFrame")
        try:
            frame = pd.DataFrame(given)
        except (TypeError, ValueError) as error:
            raise UsageError(f"It is not a table, with one value in each cell: {error}") from error
        levels = [x for x in frame.index.names if x is not None and x not in frame.columns]
        self._frame, self.rows = frame.reset_index(levels) if levels else frame, len(frame)
        self._take_headers(list(self._frame.columns))

    def column(self, k: int) -> pa.ChunkedArray:
        values = self._frame.iloc[:, k]
        try:
            return pa.chunked_array(pa.table({"": values})[0])
        except pa.ArrowException:  # Numbers and text together.
            return pa.chunked_array(pa.table({"": values.astype("string")})[0])


class _Parquet(Sheet):
    def __init__(self, path: Path) -> None:
        super().__init__(path.name)
        self._path = path
        with self._opened() as file:
            self.rows = file.metadata.num_rows
            self._take_headers(file.schema_arrow.names)

    def column(self, k: int) -> pa.ChunkedArray:
        with self._opened() as file:
            return file.read([self.headers[k]], use_threads=False)[self.headers[k]]

    @contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile]:
        try:
            with self._path.open("rb") as file:
                yield pq.ParquetFile(file)
        except (OSError, pa.ArrowException) as error:
            raise UsageError(f"{self.name} cannot be read as Parquet: {error}") from error


class _Csv(Sheet):
    """Its header is the line that has most of the wanted names. A line of units may follow."""

    def __init__(self, path: Path, settings: TableSettings) -> None:
        super().__init__(path.name)
        self._path, self._encoding = path, settings.encoding
        with self._lines() as lines:
            head = list(itertools.islice(lines, _HEAD_LINES))
        self._find_header(head, settings.names)
        reward = self.find(settings.reward)
        first = list(itertools.islice(self._records(), 2))
        if len(first) == 2 and _are_units(first[0][1], first[1][1], reward):
            self._skipped, units = first.pop(0)
            pairs = zip(self.units, itertools.chain(units, itertools.repeat("")), strict=False)
            self.units = [own or below.strip(" []()") for own, below in pairs]
        if not first:
            raise UsageError(f"{self.name} has no rows below its header.")
        line, cells = first[0]
        self._width = len(cells)
        if any(x.strip() for x in [*cells[len(self.headers) :], *self.headers[len(cells) :]]):
            raise self._ragged(line, len(cells), len(self.headers))
        body, self.text_bytes = head[self._skipped :] or head, 2 * path.stat().st_size
        self.rows = path.stat().st_size * len(body) // sum(map(len, body))

    def load(self, columns: Sequence[int]) -> None:
        names = list(map(str, range(self._width)))
        kept = [names[k] for k in sorted(set(columns))]
        blank = re.compile(rf'[\s"{self.separator}]*')
        try:
            with self._path.open("rb") as file:
                reader = pyarrow.csv.open_csv(
                    file,
                    pyarrow.csv.ReadOptions(
                        use_threads=False,
                        skip_rows=self._skipped,
                        column_names=names,
                        encoding=self._encoding,
                    ),
                    pyarrow.csv.ParseOptions(
                        delimiter=self.separator,
                        newlines_in_values=True,
                        invalid_row_handler=lambda x: (
                            "skip" if blank.fullmatch(x.text) else "error"
                        ),
                    ),
                    pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
                )
                self._cells = pa.Table.from_batches([_filled(x).select(kept) for x in reader])
        except (ValueError, pa.ArrowException) as error:
            for line, cells in self._records():
                if len(cells) != self._width:
                    raise self._ragged(line, len(cells), self._width) from error
            raise UsageError(f"{self.name} cannot be read as CSV: {error}") from error
        self.rows = len(self._cells)

    def column(self, k: int) -> pa.ChunkedArray:
        return self._cells[str(k)]

    def place(self, row: int) -> str:
        line, _ = next(itertools.islice(self._records(), row, None))
        return f"line {line} of {self.name}"

    def _find_header(self, head: list[str], names: list[str]) -> None:
        best = (-1, 0)
        for number, line in enumerate(head, start=1):
            for separator in _SEPARATORS:
                cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator), [])
                found = sum(bool(matches(name, cells)) for name in names)
                if (found, len(cells)) > best:
                    best, self.separator, self._skipped = (found, len(cells)), separator, number
                    self._take_headers(cells)
                if found == len(names):
                    return
        if best[1] < 2:
            raise UsageError(
                f"{self.name} has no header with the columns {names}, between commas, semicolons, "
                "tabs or bars."
            )

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """Yield the line's number and the cells of each row that is not empty."""
        with self._lines() as lines:
            below = itertools.islice(lines, self._skipped, None)
            for cells in (reader := csv.reader(below, delimiter=self.separator)):
                if any(x.strip() for x in cells):
                    yield self._skipped + reader.line_num, cells

    @contextmanager
    def _lines(self) -> Iterator[Iterator[str]]:
        try:
            with self._path.open(encoding=self._encoding, newline="") as file:
                yield (line.removeprefix("\ufeff") for line in file)
        except UnicodeError as error:
            raise UsageError(
                f"{self.name} is not text in the encoding {self._encoding}. Save it as UTF-8, or "
                f"set {KEY}.encoding, such as cp1252 or utf-16."
            ) from error
        except (OSError, csv.Error) as error:
            raise UsageError(f"{self.name} cannot be read as CSV: {error}") from error

    def _ragged(self, line: int, cells: int, wanted: int) -> UsageError:
        return UsageError(
            f"Line {line} of {self.name} has {cells} cell(s), and not {wanted}. Mend or delete "
            f"it. A cell that holds {self.separator!r} needs quotes."
        )


def _are_units(cells: list[str], below: list[str], reward: int) -> bool:
    """A unit may hold a digit, as m3/h does, but a number or a date starts with one."""
    is_value = re.compile(r"\s*[-+.,]?\d(?!/[^\W\d])").match
    if any(is_value(x) or x.strip().casefold() in MISSING - {"", "-"} for x in cells):
        return False
    return reward < len(below) and bool(is_value(below[reward]))


def _filled(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Drop the rows whose cells are all empty."""
    is_empty = pa.scalar(True)
    for cells in batch.columns:
        is_empty = pc.and_(is_empty, pc.equal(pc.utf8_trim_whitespace(cells), ""))
        if not pc.any(is_empty).as_py():
            return batch
    return batch.filter(pc.invert(is_empty))
