"""A time limit on a call into an environment."""

import signal
import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from concurrent import futures
from functools import partial
from queue import SimpleQueue
from typing import Any

_SECONDS_BETWEEN_ALARMS = 1
_of_this_thread = threading.local()


class Timeout(Exception):
    """Says how long the call had, and where it was."""


class _Alarm(BaseException):
    """An environment's own `except Exception` must not catch it."""


def limited(function: Callable[..., Any], seconds: float | None) -> Callable[..., Any]:
    """Return `function`, made to raise `Timeout`. Only a main thread on Unix can set an alarm."""
    if seconds is None:
        return function

    def call(*args: Any, **kwargs: Any) -> Any:
        is_main = threading.current_thread() is threading.main_thread()
        run = _interrupting if is_main and hasattr(signal, "setitimer") else _abandoning
        return run(partial(function, *args, **kwargs), seconds)

    return call


def _interrupting(call: Callable[[], Any], seconds: float) -> Any:
    """Python can interrupt its own code and any wait, but not a loop in compiled code."""
    handler = signal.signal(signal.SIGALRM, _ring)
    try:
        try:
            signal.setitimer(signal.ITIMER_REAL, seconds, _SECONDS_BETWEEN_ALARMS)
            return call()
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except _Alarm as alarm:
        raise _timeout(seconds, traceback.extract_tb(alarm.__traceback__)[-2]) from None
    finally:
        signal.signal(signal.SIGALRM, handler)


def _ring(*_: Any) -> None:
    raise _Alarm


def _abandoning(call: Callable[[], Any], seconds: float) -> Any:
    """One helper makes all the calls, as a simulator may be tied to a thread, until it is stuck."""
    helper = vars(_of_this_thread).pop("helper", None) or _Helper()
    helper.calls.put((call, result := futures.Future[Any]()))
    if not futures.wait([result], seconds).done:
        place = traceback.extract_stack(sys._current_frames()[helper.thread.ident])[-1]
        helper.calls.put(None)
        raise _timeout(seconds, place)
    _of_this_thread.helper = helper
    return result.result()


class _Helper:
    """Unlike an executor's thread, one that is stuck does not keep the program from ending."""

    def __init__(self) -> None:
        self.calls = SimpleQueue[Any]()
        self.thread: Any = threading.Thread(target=_make_calls, args=(self.calls,), daemon=True)
        self.thread.start()
        weakref.finalize(self, self.calls.put, None)


def _make_calls(calls: SimpleQueue[Any]) -> None:
    for call, result in iter(calls.get, None):
        try:
            result.set_result(call())
        except BaseException as error:
            result.set_exception(error)


def _timeout(seconds: float, place: traceback.FrameSummary) -> Timeout:
    return Timeout(
        f"took more than data.env.step_timeout={seconds:g} seconds "
        f"({place.filename}:{place.lineno}, in {place.name})"
    )
