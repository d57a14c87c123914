"""Column names and labels, which people spell in more than one way."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

Label = bool | int | float | str
_WITH_UNIT = re.compile(r"(.+?)\s*[\[(]\s*(?!\d+[\])])([^\[\]]+?)\s*[\])]")


def split_unit(header: str) -> tuple[str, str]:
    """Return the name and the unit of a header such as `flow [m3/h]` or `Flow (m3/h)`."""
    found = _WITH_UNIT.fullmatch(header.strip())
    return (found[1], found[2]) if found else (header, "")


def matches(name: str, headers: Sequence[str]) -> list[int]:
    """Return the places of `name`: as it is, or else in any letter case, or else with a unit."""
    for form in (str, _folded, lambda x: _folded(split_unit(x)[0])):
        wanted = name if form is str else _folded(name)
        if places := [k for k, header in enumerate(headers) if form(header) == wanted]:
            return places
    return []


def as_label(value: Any) -> Label:
    """Return the same label for a value and for its text, as for 2.0 and "2"."""
    text = str(value).strip()
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if re.fullmatch(r"-?(0|[1-9]\d*)(\.0+)?", text):
        return int(text.partition(".")[0])
    return float(text) if re.fullmatch(r"-?(0|[1-9]\d*)\.\d*[1-9]", text) else text


def label_key(value: Any) -> str:
    return " ".join(_caseless(str(as_label(value))).split())


def _folded(name: str) -> str:
    return re.sub(r"[\s_]+", " ", _caseless(name)).strip(' "')


def _caseless(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()
