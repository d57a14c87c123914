"""From a column's cells to numbers, flags or labels. What is missing becomes NaN, or -1."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, SupportsInt

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lightning_rl.core.errors import UsageError
from lightning_rl.logged.tables.names import Label, as_label, label_key
from lightning_rl.logged.tables.settings import KEY

# What historians, spreadsheets and databases write for no value. In a column of numbers any word
# is; these are so among labels too.
MISSING = {
    *(
        "",
        "-",
        "?",
        "na",
        "n/a",
        "#n/a",
        "nan",
        "<na>",
        "null",
        "\\n",
        "#value!",
        "#div/0!",
        "#ref!",
    ),
    *("bad", "bad input", "no data", "i/o timeout", "comm fail", "scan off", "pt created"),
}
_FLAGS = dict.fromkeys(["1", "true", "yes", "t", "y"], 1)
_FLAGS |= dict.fromkeys(["0", "false", "no", "f", "n"], 0)
# Gives the table's decimal mark if that is known, for a column that has commas or has none.
Decimal = Callable[[bool], str | None]
_MARKS = {"point": (".", ","), "comma": (",", ".")}
_STARTS_AS_NUMBER = r"^[-+(\x{2212}<>~=']*\s*[$€£¥]?\s*-?[.,]?\d"


def _number_pattern(decimal: str) -> str:
    mark, group = _MARKS[decimal]
    whole = rf"(\d+|[1-9]\d{{0,2}}([{group}]\d{{3}})+)"
    return rf"^[-+]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?$"


class Cells:
    """One column of all a table's rows. Text is read once for each different cell.

    Args:
        place: Says where a row is, for messages.
    """

    def __init__(self, name: str, parts: Sequence[Any], place: Callable[[int], str]) -> None:
        self.name, self._place = name, place
        for kind in (x.type for x in parts if pa.types.is_nested(x.type)):
            raise UsageError(f"{name!r} holds {kind}. Give each value a column of its own.")
        kinds = {x.type for x in parts}
        common = pa.float64() if all(map(_is_numeric, kinds)) else pa.large_string()
        if len(kinds) > 1 or pa.types.is_dictionary(parts[0].type):
            parts = [x.cast(common, safe=False) for x in parts]
        self.array = pa.chunked_array([chunk for x in parts for chunk in x.chunks], parts[0].type)
        self.is_numeric = _is_numeric(self.array.type)

    def refusal(self, row: SupportsInt, why: str) -> UsageError:
        value = self.array[int(row)].as_py()
        shown = "is empty" if value is None or not str(value).strip() else f"is {value!r:.60}"
        return UsageError(f"In {self._place(int(row))}, {self.name!r} {shown}{why}")

    def first_row(self, is_text: np.ndarray) -> int:
        """Return the first row that holds one of the flagged `texts`."""
        return int(is_text[self.codes].argmax())

    @property
    def texts(self) -> pa.Array:
        """The different cells, as text."""
        return self._encoded[0]

    @property
    def codes(self) -> np.ndarray:
        """Each row's place among `texts`."""
        return self._encoded[1]

    @cached_property
    def _encoded(self) -> tuple[pa.Array, np.ndarray]:
        different = pc.unique(self.array)
        texts = pc.utf8_trim_whitespace(different.cast(pa.large_string()).fill_null(""))
        return texts, pc.index_in(self.array, different).to_numpy()

    @cached_property
    def _digits(self) -> pa.Array:
        """`texts` with a plain minus, and without spaces or apostrophes between thousands."""
        text = pc.replace_substring(self.texts, "\u2212", "-")
        return pc.replace_substring_regex(text, r"[ '\x{2019}\x{a0}\x{202f}](\d{3})\b", r"\1")

    @cached_property
    def _fits(self) -> dict[str, np.ndarray]:
        """For each decimal mark, the `texts` that are numbers with it."""
        return {name: _flagged(self._digits, _number_pattern(name)) for name in _MARKS}

    @property
    def has_numbers(self) -> bool:
        if self.is_numeric:
            return True
        is_word = ~_flagged(self.texts, _STARTS_AS_NUMBER)
        return any(x.any() for x in self._fits.values()) or is_word.mean() < 0.5

    @property
    def is_mostly_numbers(self) -> bool:
        return self.is_numeric or any(x.mean() > 0.5 for x in self._fits.values())

    @property
    def is_true_or_false(self) -> bool:
        return not self.has_numbers and bool(_flagged(self.texts, "(?i)^(true|false)$").any())

    def decimal_shown(self) -> str | None:
        """Return the decimal mark, if cells such as 0,5 or 12.25 leave no doubt."""
        if self.is_numeric:
            return None
        point, comma = self._fits.values()
        lead = int(point.sum()) - int(comma.sum())
        return "point" if lead > 0 else "comma" if lead < 0 or (point != comma).any() else None

    def numbers(self, decimal: Decimal, dtype: Any = np.float32) -> np.ndarray:
        """`decimal` is asked only where the column does not show its mark."""
        if self.is_numeric:
            values = self.array.to_numpy()
        else:
            values = self._parsed(self._decimal(decimal))[self.codes]
        with np.errstate(over="ignore"):
            numbers: np.ndarray = values.astype(dtype)
        numbers[np.isinf(numbers)] = np.nan
        numbers += 0  # -0 becomes 0, so that the fingerprint does not tell them apart.
        return numbers

    def _decimal(self, of_table: Decimal) -> str:
        is_open = self._fits["point"] & _flagged(self._digits, "[.,]")
        if (shown := self.decimal_shown()) or not is_open.any():
            return shown or "point"
        if decimal := of_table(bool(_flagged(self._digits, ",").any())):
            return decimal
        raise self.refusal(
            self.first_row(is_open),
            f", whose mark could be the decimal one or part thousands. Set {KEY}.decimal to point "
            "or comma.",
        )

    def _parsed(self, decimal: str) -> np.ndarray:
        (mark, group), fits = _MARKS[decimal], self._fits[decimal]
        if (is_odd := ~fits & _flagged(self.texts, _STARTS_AS_NUMBER)).any():
            raise self.refusal(
                self.first_row(is_odd),
                f", which is not a plain number with a decimal {decimal}. Write it as one, with "
                f"any unit in the header. If the column holds labels, name it in {KEY}.categories.",
            )
        plain = pc.replace_substring(pc.replace_substring(self._digits, group, ""), mark, ".")
        values = np.full(len(fits), np.nan)
        values[fits] = pc.utf8_ltrim(plain.filter(fits), "+").cast(pa.float64()).to_numpy()
        return values

    def flags(self) -> np.ndarray:
        keys = [label_key(x.replace(",", ".")) for x in self.texts.to_pylist()]
        if (is_odd := np.array([x not in _FLAGS and x not in MISSING for x in keys])).any():
            raise self.refusal(self.first_row(is_odd), ". Give 0 or 1, or true or false.")
        return self._by_row([_FLAGS.get(x, np.nan) for x in keys], np.float32)

    def labels(
        self, known: Sequence[Label] | None, *, is_declared: bool
    ) -> tuple[list[Label], np.ndarray]:
        """Return the labels, sorted unless they are `known`, and each row's place among them.

        In a column that `is_declared` to hold categories, a word such as "bad" is a label too.
        """
        texts, missing = self.texts.to_pylist(), {"", "nan"} if is_declared else MISSING
        keys = list(map(label_key, texts))
        if known is None:
            counts = np.bincount(self.codes, minlength=len(texts))
            by_use = sorted(zip(counts.tolist(), texts, keys, strict=True))
            spellings = {key: as_label(text) for _, text, key in by_use if key not in missing}
            known = sorted(spellings.values(), key=_label_order)
        places = {label_key(label): k for k, label in enumerate(known)}
        if (is_new := np.array([x not in places and x not in MISSING for x in keys])).any():
            raise self.refusal(self.first_row(is_new), f", which is none of {list(known)}.")
        return list(known), self._by_row([places.get(x, np.nan) for x in keys], np.float32)

    def ranks(self) -> np.ndarray:
        """Return each row's place among the sorted, different cells, or -1 for an empty one."""
        labels = [as_label(x) for x in self.texts.to_pylist()]
        ordered = sorted(set(labels) - {"", "nan"}, key=_label_order)
        places = {label: k for k, label in enumerate(ordered)}
        return self._by_row([places.get(x, -1) for x in labels], np.int32)

    def _by_row(self, of_texts: Sequence[float], dtype: Any) -> np.ndarray:
        return np.asarray(np.array(of_texts, dtype)[self.codes])


def _label_order(label: Label) -> tuple[Any, ...]:
    return (1, label.casefold(), label) if isinstance(label, str) else (0, label)


def _is_numeric(kind: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    return any(test(kind) for test in tests)


def _flagged(texts: pa.Array, pattern: str) -> np.ndarray:
    flags: np.ndarray = pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)
    return flags
