"""From a column of dates, times of day or counts to numbers: seconds, unless they are counts."""

import itertools

import numpy as np
import pandas as pd
import pyarrow as pa

from lightning_rl.logged.tables.cells import Cells, Decimal
from lightning_rl.logged.tables.settings import KEY

_DAYS = ("%d/%m/", "%m/%d/", "%d-%m-", "%m-%d-", "%d.%m.", "%d. %m. ")
_NAMED_DAYS = ("%d-%b-", "%d %b ", "%d %B ", "%b %d, ", "%B %d, ", "%b %d ", "%B %d ", "%d/%b/")
_DATE_FORMATS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%y-%m-%d"),
    *map("".join, itertools.product(_DAYS + _NAMED_DAYS, ("%Y", "%y"))),
)
_DATE_AND_CLOCK = r"^(.*?)(?:(?:^|T|,?\s+)(\d{1,2}:\d\d.*))?$"
_EPOCH = pd.Timestamp("1970-01-01", tz="UTC")


def read_times(cells: Cells, date_format: str | None, decimal: Decimal) -> tuple[np.ndarray, bool]:
    """Return the times, with NaN for what is none, and whether they are seconds."""
    if pa.types.is_timestamp(kind := cells.array.type) or pa.types.is_duration(kind):
        per_second = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[kind.unit]
        return cells.array.cast(pa.int64()).to_numpy() / per_second, True
    if date_format is None and cells.is_mostly_numbers:
        return cells.numbers(decimal, np.float64), False
    texts = cells.texts.to_pandas()
    if date_format is None or (seconds := _seconds(texts, date_format)).isna().all():
        seconds = _seconds(texts, "ISO8601")
    if seconds.isna().any():
        seconds = seconds.fillna(_spelled_times(cells, texts[seconds.isna()], date_format))
    return seconds.to_numpy()[cells.codes], True


def _spelled_times(cells: Cells, texts: pd.Series, date_format: str | None) -> pd.Series:
    """One format must fit all dates, or else 01/02 and 13/02 could be read in different ways."""
    parts = texts.str.extract(_DATE_AND_CLOCK)
    dates, clocks = parts[0], parts[1].fillna("00:00").str.replace(",", ".")
    within_day = _seconds("1970-01-01 " + clocks.str.replace("\u202f", " "), "mixed")
    if (dates == "").all():
        return within_day.where(texts != "")
    different = pd.Series(dates.unique())
    readings = {
        x: _seconds(different, x) for x in ([date_format] if date_format else _DATE_FORMATS)
    }
    most = max(x.count() for x in readings.values())
    (first, days), *others = [(name, x) for name, x in readings.items() if x.count() == most]
    for name, other in others:
        if (days - other).nunique() > 1:  # Or else the order and the gaps are the same.
            is_meant = cells.texts.to_pandas().str.startswith(different[(days != other).idxmax()])
            raise cells.refusal(
                cells.first_row(is_meant.to_numpy()),
                f", and all its dates can be read as {first} or as {name}. Set {KEY}.date_format "
                "to the right one.",
            )
    return dates.map(dict(zip(different, days, strict=True))) + within_day


def _seconds(texts: pd.Series, form: str) -> pd.Series:
    times = pd.to_datetime(texts, format=form, errors="coerce", utc=True)
    return (times - _EPOCH).dt.total_seconds()
