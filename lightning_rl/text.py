"""Text for people and spreadsheets: printed lines, tables and CSV."""

import csv
import io
import os
import sys
from collections.abc import Iterable, Sequence

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def say(text: str) -> None:
    """Print a line. A reader that has left, as `| head` does, is no reason to lose a run."""
    try:
        print(text, flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def as_csv(rows: Iterable[Sequence[object]]) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe, and so stays text."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [f"'{x}" if isinstance(x, str) and x.startswith(_FORMULA_STARTS) else x for x in row]
        for row in rows
    )
    return text.getvalue()


def aligned(rows: Sequence[Sequence[object]]) -> str:
    """Return columns padded with spaces."""
    cells = [[f"{x:.5g}" if isinstance(x, float) else str(x) for x in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
