"""Where a run's time goes."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

PARTS = ("environment", "acting", "storing", "sampling", "updating", "evaluating", "saving")


class Stopwatch:
    """Adds up this process's seconds in each of `PARTS`. The rest of its time is "other"."""

    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self._seconds, self._started = dict.fromkeys(PARTS, 0.0), perf_counter()

    def add(self, part: str, since: float) -> float:
        """Count the time from `since` as `part`, and return the time now."""
        now = perf_counter()
        self._seconds[part] += now - since
        return now

    @contextmanager
    def timing(self, part: str) -> Iterator[None]:
        since = perf_counter()
        yield
        self.add(part, since)

    def take(self) -> dict[str, float]:
        """Return the seconds since the last restart, by part, and restart."""
        seconds, total = self._seconds, perf_counter() - self._started
        self.restart()
        return seconds | {"other": total - sum(seconds.values())}
