"""Text for people and spreadsheets: printed lines, tables, CSV and JSON."""

import csv
import io
import json
import os
import re
import shlex
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def say(text: str) -> None:
    """Print a line. A reader that has left, as `| head` does, is no reason to lose a run."""
    try:
        print(text, flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def shell_line(words: Sequence[str]) -> str:
    """Return a command to paste, quoted for this system's shell."""
    if sys.platform == "win32":  # cmd knows no single quotes.
        return " ".join(x if re.fullmatch(r"[\w.:/\\-]+", x) else f'"{x}"' for x in words)
    return shlex.join(words)


def read_lines(path: Path) -> list[str]:
    """Read a text file in whichever encoding and line ending an editor has left it."""
    raw = path.read_bytes()
    text = raw.decode(json.detect_encoding(raw), errors="replace")
    return [line.removesuffix("\n") for line in io.StringIO(text, newline=None)]


def as_csv(rows: Iterable[Sequence[object]]) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe, and so stays text."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [f"'{x}" if isinstance(x, str) and x.startswith(_FORMULA_STARTS) else x for x in row]
        for row in rows
    )
    return text.getvalue()


def as_json_data(value: Any) -> Any:
    """Return a copy that JSON can hold. It has no NaN or infinity, so those become null."""
    text = json.dumps(
        value, default=lambda x: x.tolist() if hasattr(x, "tolist") else str(x), skipkeys=True
    )
    return json.loads(text, parse_constant=lambda _: None)


def aligned(rows: Sequence[Sequence[object]]) -> str:
    """Return columns padded with spaces."""
    cells = [[f"{x:.5g}" if isinstance(x, float) else str(x) for x in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
