"""The errors that are shown to users as a message, with no traceback."""

import difflib
import logging
import traceback
from collections.abc import Iterable
from contextvars import ContextVar

# For what a user should know, but that stops nothing.
notices = logging.getLogger("lightning_rl")
is_command_line = ContextVar("is_command_line", default=False)


class UsageError(ValueError):
    """A wrong command, setting or file. The command line exits with 2.

    Examples:
        >>> try:
        ...     rl.DQN(gamma=2)
        ... except rl.UsageError as error:
        ...     print(error)
    """


class RunError(RuntimeError):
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
    return f"{type(error).__name__}: {error}{place}"
