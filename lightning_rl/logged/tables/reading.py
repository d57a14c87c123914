"""From a table's files to a `Table`. What is ambiguous is refused, by its line and value."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from lightning_rl.core.errors import UsageError
from lightning_rl.logged.columns import require_room
from lightning_rl.logged.tables.cells import Cells
from lightning_rl.logged.tables.files import open_sheets
from lightning_rl.logged.tables.names import Label
from lightning_rl.logged.tables.order import Order, find_order
from lightning_rl.logged.tables.settings import KEY, TableSettings
from lightning_rl.logged.tables.table import Series, Table
from lightning_rl.logged.tables.times import read_times

_MOST_UNDECLARED_LABELS = 100
# For each row beside its numbers: its time, its place in the order, its episode and its flags.
_BYTES_PER_ROW = 32
_SOUNDS_LIKE_TIME = re.compile(r"time|date|stamp|step|^ts?$", re.IGNORECASE)


class Reader:
    """Reads one column at a time, so that only that is held in its file's wider form.

    Args:
        signals: Further columns of numbers.
        labels: Those of a trained policy, by column; None for a column of numbers.
        readers: How many processes of this machine do so at once.
    """

    def __init__(
        self,
        given: Any,
        settings: TableSettings,
        *,
        signals: Sequence[str],
        labels: Mapping[str, list[Label] | None],
        readers: int,
    ) -> None:
        self._settings, self._signals, self._labels = settings, signals, labels
        self._sheets = open_sheets(given, settings)
        names = [*settings.names, *signals]
        places = [[sheet.find(name) for name in names] for sheet in self._sheets]
        self._unnamed_times = [] if settings.time else self._times_among_others(places[0])
        self._require_room(readers)
        places[0] += self._unnamed_times
        for sheet, columns in zip(self._sheets, places, strict=True):
            sheet.load(columns)
        self._file_rows = [sheet.rows for sheet in self._sheets]
        if not sum(self._file_rows):
            raise UsageError("It has no rows.")

    def read(self) -> Table:
        settings = self._settings
        seen = list(map(self._input, settings.observations))
        done = list(map(self._input, settings.actions))
        earned = list(map(self._numbers, (settings.reward, *self._signals)))
        flags = [self._flags(name) for name in (settings.terminated, settings.truncated) if name]
        order, notes = self._order([x.values for x in (*seen, *done, *earned, *flags)])
        for group in (seen, done, earned, flags):
            for k, series in enumerate(group):
                group[k] = series._replace(values=order.apply(series.values))
        is_set = {x.name: x.values == 1 for x in flags}
        never = np.zeros(len(order.is_last), bool)
        terminated = is_set.get(settings.terminated or "", never)
        is_last = order.is_last | terminated | is_set.get(settings.truncated or "", never)
        has_gap = order.has_gap & ~is_last
        goes_on = ~is_last & ~has_gap

        # A row that leads nowhere is only the next observation of the one before it.
        is_seen = self._filled(seen, ~never, order)
        is_step = self._filled([*done, *earned], goes_on | terminated, order)
        is_step &= self._filled(flags, goes_on | ~np.isnan(earned[0].values), order)
        skipped = int(np.count_nonzero(~(is_step & is_seen)))
        is_step &= is_seen & (terminated | (goes_on & np.append(is_seen[1:], False)))
        if not is_step.any():
            raise UsageError(
                f"No row is followed by another of its episode. Check {KEY}.episode and {KEY}.time."
            )
        is_cut = is_step & ~terminated & ~np.append(is_step[1:], False)
        begins = np.append(True, (is_last if settings.episode else ~goes_on)[:-1])
        episodes = np.cumsum(begins, dtype=np.int32)[is_step]
        episodes = np.cumsum(np.append(False, episodes[1:] != episodes[:-1]), dtype=np.int32)
        steps = np.flatnonzero(is_step)
        notes = [
            f"{sum(self._file_rows):,} rows give {len(steps):,} steps in {episodes[-1] + 1:,} "
            "episode(s).",
            *notes,
            f"Endings: {terminated.sum():,} terminated, {(is_last & ~terminated).sum():,} cut at "
            f"an episode's last row, {has_gap.sum():,} cut at a gap.",
            *[f"{skipped:,} row(s) with a missing value are left out, and cut too."]
            * bool(skipped),
        ]
        ended = terminated[steps], is_cut[steps]
        return Table(seen, done, earned[0], earned[1:], steps, *ended, episodes, notes)

    def _require_room(self, readers: int) -> None:
        settings = self._settings
        numbers = 3 * len(settings.observations) + 2 * (
            len(settings.actions) + len(self._signals) + 1
        )
        per_row = 4 * numbers + _BYTES_PER_ROW
        require_room(sum(x.rows * per_row + x.text_bytes // 2 for x in self._sheets), readers)

    def _place(self, row: int) -> str:
        ends = np.cumsum(self._file_rows)
        k = int(np.searchsorted(ends, row, side="right"))
        return self._sheets[k].place(int(row - ends[k] + self._file_rows[k]))

    def _cells(self, name: str) -> Cells:
        pa.default_memory_pool().release_unused()  # What the column before this one took.
        return Cells(name, [x.column(x.find(name)) for x in self._sheets], self._place)

    def _unit(self, name: str) -> str:
        units = {unit: x.name for x in self._sheets if (unit := x.units[x.find(name)])}
        if len(units) > 1:
            found = " and ".join(f"{unit} in {file}" for unit, file in units.items())
            raise UsageError(f"{name!r} is in {found}. Convert it to one unit.")
        return next(iter(units), "")

    def _decimal(self, has_commas: bool) -> str | None:
        """Return the table's decimal mark, for a column whose own cells do not show it."""
        if (settings := self._settings).decimal:
            return settings.decimal
        names = [*settings.observations, *settings.actions, settings.reward, *self._signals]
        shown = {self._cells(name).decimal_shown() for name in names} - {None}
        if not (shown or has_commas) and all(x.separator in ("", ",") for x in self._sheets):
            return "point"
        return shown.pop() if len(shown) == 1 else None

    def _numbers(self, name: str, cells: Cells | None = None) -> Series:
        cells = cells or self._cells(name)
        values = cells.flags() if cells.is_true_or_false else cells.numbers(self._decimal)
        return Series(name, self._unit(name), values)

    def _flags(self, name: str) -> Series:
        return Series(name, "", self._cells(name).flags())

    def _input(self, name: str) -> Series:
        cells, declared = self._cells(name), self._settings.categories
        known = self._labels.get(name, declared.get(name))
        is_declared = name in declared or known is not None
        if not is_declared and (name in self._labels or cells.has_numbers):
            return self._numbers(name, cells)
        if not is_declared and len(cells.texts) > _MOST_UNDECLARED_LABELS:
            raise cells.refusal(
                0,
                f", one of {len(cells.texts):,} different texts. If they are labels, name the "
                f"column in {KEY}.categories.",
            )
        labels, places = cells.labels(known, is_declared=is_declared)
        return Series(name, "", places, labels, is_ordered=known is not None)

    def _filled(self, columns: list[Series], is_needed: np.ndarray, order: Order) -> np.ndarray:
        """Return [rows]: whether a row lacks none of the values that are needed of it."""
        is_filled = np.ones(len(is_needed), bool)
        for series in columns:
            lacks = np.isnan(series.values) & is_needed
            if lacks.all() or (lacks.any() and not self._settings.skip_missing):
                raise self._cells(series.name).refusal(
                    order.original(int(lacks.argmax())),
                    f", which counts as missing ({lacks.sum():,} of its cells do). To leave such "
                    f"rows out and cut their episodes there, set {KEY}.skip_missing to true. If it "
                    f"is a label, name the column in {KEY}.categories.",
                )
            is_filled &= ~lacks
        return is_filled

    def _order(self, columns: list[np.ndarray]) -> tuple[Order, list[str]]:
        settings, times, unit = self._settings, None, ""
        episodes = np.zeros(sum(self._file_rows), np.int32)
        if settings.episode:
            episodes = self._cells(settings.episode).ranks()
            if episodes.min() < 0:
                raise self._cells(settings.episode).refusal(episodes.argmin(), ". Fill it in.")
        if settings.time:
            times, unit = self._times(self._cells(settings.time))
        else:
            self._refuse_newest_first()
        order = find_order(
            episodes,
            times,
            file_rows=self._file_rows,
            columns=columns,
            longest_step=settings.longest_step,
            place=self._place,
        )
        note = f"Rows are taken in their own order, as {KEY}.time is not set."
        if order.period is not None:
            note = (
                f"Rows are sorted by {settings.time!r}, and usually {order.period:g}{unit} apart."
            )
        return order, [note, *[f"{order.repeats:,} row(s) repeat another."] * bool(order.repeats)]

    def _times(self, cells: Cells) -> tuple[np.ndarray, str]:
        times, are_seconds = read_times(cells, self._settings.date_format, self._decimal)
        if (lacks := np.isnan(times)).any():
            raise cells.refusal(
                lacks.argmax(),
                f", which is no time in the form of the others. Mend or delete the row, or set "
                f"{KEY}.date_format, such as %d/%m/%Y.",
            )
        return times, " s" * are_seconds

    def _times_among_others(self, used: list[int]) -> list[int]:
        headers = enumerate(self._sheets[0].headers)
        return [k for k, header in headers if k not in used and _SOUNDS_LIKE_TIME.search(header)]

    def _refuse_newest_first(self) -> None:
        """Read backwards, a table would give every action the wrong effect."""
        sheet, directions = self._sheets[0], {}
        for k in self._unnamed_times if sheet.rows > 1 else ():
            with suppress(UsageError):
                cells = Cells(sheet.headers[k], [sheet.column(k)[:100]], sheet.place)
                directions[cells.name] = np.sign(np.diff(self._times(cells)[0])).mean()
        if directions and max(directions.values()) <= 0 and min(directions.values()) < -0.5:
            raise UsageError(
                f"Its column {min(directions, key=directions.__getitem__)!r} runs backwards, so "
                f"the newest row seems to come first. Name the column of times as {KEY}.time."
            )
