"""A time limit on a call into an environment."""

import signal
import threading
import traceback
from collections.abc import Callable
from typing import Any

from lightning_rl.core.errors import UsageError

_SECONDS_BETWEEN_ALARMS = 1


class Timeout(Exception):
    """Says how long the call had, and where it was."""


class _Alarm(BaseException):
    """An environment's own `except Exception` must not catch it."""


def limited(function: Callable[..., Any], seconds: float | None) -> Callable[..., Any]:
    """Python can interrupt its own code and any wait, but not a loop in compiled code."""
    if seconds is None:
        return function
    if not hasattr(signal, "setitimer"):
        raise UsageError("data.env.step_timeout is not possible on Windows. Leave it out.")
    if threading.current_thread() is not threading.main_thread():
        raise UsageError("data.env.step_timeout works only in the main thread. Train there.")

    def call(*args: Any, **kwargs: Any) -> Any:
        handler = signal.signal(signal.SIGALRM, _ring)
        try:
            try:
                signal.setitimer(signal.ITIMER_REAL, seconds, _SECONDS_BETWEEN_ALARMS)
                return function(*args, **kwargs)
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
        except _Alarm as alarm:
            frame = traceback.extract_tb(alarm.__traceback__)[-2]
            raise Timeout(
                f"took more than data.env.step_timeout={seconds:g} seconds "
                f"({frame.filename}:{frame.lineno}, in {frame.name})"
            ) from None
        finally:
            signal.signal(signal.SIGALRM, handler)

    return call


def _ring(*_: Any) -> None:
    raise _Alarm
