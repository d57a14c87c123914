"""The errors that are shown to users as a message, with no traceback."""

import difflib
import logging
import os
import re
import traceback
from collections.abc import Iterable
from contextvars import ContextVar

# For what a user should know, but that stops nothing.
notices = logging.getLogger("lightning_rl")
is_command_line = ContextVar("is_command_line", default=False)
# Shorter text may be in a message or a state by chance, and not as a variable's value.
SHORTEST_UNIQUE, _SHORTEST_SECRET = 8, 4
_variables_by_value: dict[str, str] = {}


def conceal(variable: str) -> None:
    """Keep the value of an environment variable out of messages."""
    value = os.environ.get(variable, "")
    _variables_by_value.update(dict.fromkeys([value, repr(value)[1:-1]], variable))


def concealed(text: str, shortest: int = SHORTEST_UNIQUE) -> str:
    """Return `text` with `${NAME}` for each such value, so that a command in it still works."""
    values = sorted((x for x in _variables_by_value if len(x) >= shortest), key=len, reverse=True)
    pattern = "|".join(map(re.escape, values))
    return re.sub(pattern, lambda x: f"${{{_variables_by_value[x[0]]}}}", text) if values else text


class _Concealing(Exception):
    def __str__(self) -> str:
        return concealed(super().__str__())


class UsageError(_Concealing, ValueError):
    """A wrong command, setting or file. The command line exits with 2.

    Examples:
        >>> try:
        ...     rl.DQN(gamma=2)
        ... except rl.UsageError as error:
        ...     print(error)
    """


class RunError(_Concealing, RuntimeError):
    """A failure during a run. The command line exits with 1.

    Examples:
        >>> def train(model, data):
        ...     try:
        ...         rl.Trainer(run_dir="runs/a").fit(model, datamodule=data)
        ...     except rl.RunError as error:
        ...         print(f"The last checkpoint is whole, but the run failed: {error}")
    """

    # Whether every rank has raised it at the same point, so that they can still save together.
    is_shared = False


def spelled(name: str, value: str | None = None) -> str:
    """Return an argument as a flag of the command line, or else as in Python."""
    if is_command_line.get():
        return f"--{name} {value}" if value else f"--{name}"
    return f"{name}={value!r}" if value else name


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence that names the nearest known word, or all of them if none is near."""
    known = sorted(known)
    if nearest := difflib.get_close_matches(word, known, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(known)}." if known else "Remove it."


def describe(error: BaseException) -> str:
    """Return someone else's exception as one line, with the place that raised it."""
    frames = traceback.extract_tb(error.__traceback__)
    place = f" ({frames[-1].filename}:{frames[-1].lineno}, in {frames[-1].name})" if frames else ""
    return f"{type(error).__name__}: {concealed(str(error), _SHORTEST_SECRET)}{place}"
