"""How long the learner and the workers wait for each other."""

from time import perf_counter

from lightning_rl.core.errors import notices

# A run is told when uneven steps have cost it this many seconds, and this share of its time.
_SECONDS_WORTH_SAYING, _SHARE_WORTH_SAYING = 5.0, 0.25


class Waits:
    """`advice` is what would cut the time that is lost to the slowest worker, if anything would."""

    def __init__(self, advice: str | None) -> None:
        self._advice = advice
        self._waited = self._worked = self._lost = self._elapsed = 0.0
        self._since: float | None = None

    def add(self, waited: float, worked: list[float]) -> None:
        """Count the seconds that the learner `waited` for work that took each worker so long."""
        if self._since is None:
            self._since = perf_counter() - waited
        mean = sum(worked) / len(worked)
        self._waited += waited
        self._worked += mean
        self._lost += min(waited, max(worked) - mean)

    def take(self) -> dict[str, float]:
        """Return the shares of the time since the last call."""
        if self._since is None:
            return {}
        since, self._since = self._since, perf_counter()
        seconds = self._since - since
        shares = {
            "speed/learner_waiting": min(self._waited / seconds, 1),
            "speed/workers_waiting": max(1 - self._worked / seconds, 0),
        }
        self._waited = self._worked = 0.0
        self._elapsed += seconds
        share = self._lost / self._elapsed
        if self._advice and self._lost > _SECONDS_WORTH_SAYING and share > _SHARE_WORTH_SAYING:
            notices.warning(
                "The run spends %.0f%% of its time waiting for the slowest worker. %s",
                *(100 * share, self._advice),
            )
            self._advice = None
        return shares
