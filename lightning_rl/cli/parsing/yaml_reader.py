"""Reads YAML as people write it, within limits."""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from lightning_rl.core.errors import UsageError

MAX_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_VALUES = 10_000  # With aliases and references expanded.

_LIKELY_CAUSES = {
    "\t": " It holds a tab: indent with spaces.",
    "\xa0": " It holds a no-break space, as text copied from a page may: use plain ones.",
    "```": " It holds a Markdown fence: remove the ``` lines.",
}
_TAG = "tag:yaml.org,2002:"
_DIGITS = r"\d+(_\d+)*"
_INT = re.compile(rf"[-+]?({_DIGITS}|0x[0-9a-fA-F]+)$")
_FLOAT = re.compile(
    rf"([-+]?({_DIGITS}\.?|({_DIGITS})?\.{_DIGITS})([eE][-+]?\d+)?"
    r"|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN))$"
)


def read_config(path: Path) -> dict[str, Any]:
    if path.suffix in (".zip", ".ckpt"):
        raise UsageError(
            f"{path} is a saved model, not a config. Ours go to --ckpt_path, and those of "
            "Stable-Baselines3 to rl.from_sb3."
        )
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    if len(raw) > MAX_BYTES:
        raise UsageError(f"{path} is larger than {MAX_BYTES:,} bytes, the limit for a config.")
    config = parse(_decode(raw, path), str(path))
    if not isinstance(config, dict):
        found = "is empty" if config is None else f"holds a {type(config).__name__}"
        raise UsageError(f"{path} {found}, but a config has keys such as model and data.")
    return config


def parse(text: str, source: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        place = f", line {mark.line + 1}" if mark and "\n" in text else ""
        problem = ", ".join(filter(None, (error.context, error.problem)))
        hint = "".join(advice for sign, advice in _LIKELY_CAUSES.items() if sign in text)
        raise UsageError(f"{source}{place}: {problem}.{hint}") from error
    except (yaml.YAMLError, ValueError) as error:
        raise UsageError(f"{source} is not valid YAML: {' '.join(str(error).split())}") from error


def as_number(text: str) -> int | float | None:
    """Return the number that `text` spells, if it is one."""
    number: int | float | None = (
        parse(text, text) if _INT.match(text) or _FLOAT.match(text) else None
    )
    return number


def _decode(raw: bytes, path: Path) -> str:
    try:
        return raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError as error:
        line = raw[: error.start].count(b"\n") + 1
        raise UsageError(
            f"{path}, line {line}: the encoding is neither UTF-8 nor UTF-16. Save it as UTF-8."
        ) from error


class _Loader(yaml.SafeLoader):
    """Numbers are decimal (010 is ten, 1e6 is whole), dates are text, and a key may not repeat."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [
            (tag, pattern)
            for tag, pattern in resolvers
            if tag[len(_TAG) :] in ("bool", "null", "merge")
        ]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }
    yaml_constructors = {  # noqa: RUF012
        tag: constructor
        for tag, constructor in yaml.SafeLoader.yaml_constructors.items()
        if tag is None or tag[len(_TAG) :] in ("bool", "null", "str", "seq", "map")
    }

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth = self._values = 0
        self._deepest = 0
        self._extents: dict[int, tuple[int, int]] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Count values and depth as they will be once aliases are expanded."""
        event, before, deepest_outside = self.peek_event(), self._values, self._deepest
        self._depth = self._deepest = self._depth + 1
        self._check_limits(event)
        node = super().compose_node(parent, index)
        if not isinstance(event, yaml.AliasEvent):
            self._values += 1
            self._extents[id(node)] = (self._values - before, self._deepest - self._depth)
            self._check_keys(node)
        elif id(node) in self._extents:
            values, height = self._extents[id(node)]
            self._values, self._deepest = self._values + values, self._depth + height
        else:
            raise _problem("an alias refers to the value that holds it", event)
        self._check_limits(event)
        self._depth, self._deepest = self._depth - 1, max(self._deepest, deepest_outside)
        return node

    def _check_limits(self, event: Any) -> None:
        if self._deepest > MAX_DEPTH:
            raise _problem(f"nesting is deeper than the limit of {MAX_DEPTH} levels", event)
        if self._values > MAX_VALUES:
            raise _problem(
                f"with aliases expanded, it passes the limit of {MAX_VALUES:,} values", event
            )

    @staticmethod
    def _check_keys(node: Any) -> None:
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise _problem(f"the key '{key.value}' is given twice; keep one", key)
                seen.add(key.value)


def _problem(text: str, place: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=text, problem_mark=place.start_mark)


def _construct_int(_: Any, node: yaml.ScalarNode) -> int:
    return int(node.value, 16 if "x" in node.value else 10)


def _construct_float(_: Any, node: yaml.ScalarNode) -> float:
    text = node.value.lower()
    value = float(text.replace(".inf", "inf").replace(".nan", "nan"))
    # Where no type is declared, as in an environment's kwargs, 1e3 must still work as a count.
    return int(value) if "." not in text and value.is_integer() and abs(value) < 2**53 else value


_Loader.add_implicit_resolver(f"{_TAG}int", _INT, list("-+0123456789"))
_Loader.add_implicit_resolver(f"{_TAG}float", _FLOAT, list("-+.0123456789"))
_Loader.add_constructor(f"{_TAG}int", _construct_int)
_Loader.add_constructor(f"{_TAG}float", _construct_float)
