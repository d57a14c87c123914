"""One run at a time in a process, since they would share its random generators."""

import threading

from lightning_rl.core.errors import UsageError

_ADVICE = "as they share the seed and the random generators. Give each a process, as `sweep` does."
_lock = threading.Lock()


class SoleRun:
    _holder: "SoleRun | None" = None

    def begin(self) -> None:
        self._thread, self._is_disturbed = threading.current_thread(), False
        with _lock:
            other = SoleRun._holder
            if other and other._thread.is_alive() and other._thread is not self._thread:
                other._is_disturbed = True
                raise UsageError(f"Two threads cannot train at once, {_ADVICE}")
            SoleRun._holder = self

    def check(self) -> None:
        """The other thread may have seeded the process before it was refused."""
        if self._is_disturbed:
            raise UsageError(f"Another thread has begun to train. Two cannot at once, {_ADVICE}")

    def end(self) -> None:
        with _lock:
            if SoleRun._holder is self:
                SoleRun._holder = None
