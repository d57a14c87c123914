"""Steps that are kept for validation, and never trained on."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lightning_rl.buffers.reading.sequences import Sequences
from lightning_rl.core.errors import UsageError
from lightning_rl.settings import checks

PERIOD = 1000
DEFAULT_RANGES = ((750, 800), (950, 1000))
_KEY = "data.held_out"


def held_out_sampler(sampler: str) -> str:
    """Return the name under which a buffer offers the held-out twin of `sampler`."""
    return f"{sampler}.held_out"


def is_held_out(sampler: str) -> bool:
    return sampler.endswith(held_out_sampler(""))


def checked_ranges(value: Any) -> list[tuple[int, int]]:
    """Read true, false, or a list of [start, stop]."""
    if isinstance(value, bool):
        return list(DEFAULT_RANGES) if value else []
    if not isinstance(value, Sequence) or isinstance(value, str):
        raise UsageError(f"{_KEY}={value!r} is not allowed. Give true, false or [[750, 800], ...].")
    ranges = [checks.interval(_KEY, pair) for pair in value]
    checks.number(_KEY, max((stop for _, stop in ranges), default=0), high=PERIOD)
    return [(checks.count(_KEY, start, low=0), checks.count(_KEY, stop)) for start, stop in ranges]


class HeldOut:
    """Which of each 1,000 steps of an environment are held out, and which can be trained on.

    A step near a held-out one is neither, as its transition would show that one too.

    Args:
        ranges: The held-out steps, as pairs of start and stop.
        history_steps: How many earlier steps show in an observation.
        n_step: How many later ones a transition covers.
        sequences: With a memory, each drawn step stands for one of these.
    """

    def __init__(
        self,
        ranges: Sequence[tuple[int, int]],
        history_steps: int,
        n_step: int,
        sequences: Sequences | None = None,
    ) -> None:
        if sequences is not None:  # A held-out sequence reaches as far as a trained one.
            span = sequences.burn_in + sequences.length - 1
            history_steps, n_step = history_steps + span, n_step + span
        self.validates = np.zeros(PERIOD, bool)
        for start, stop in ranges:
            self.validates[start:stop] = True
        # One more than the history, since a step also made the frame that follows it.
        reach = range(-min(n_step, PERIOD), min(history_steps, PERIOD) + 2)
        self.trains = ~np.any([np.roll(self.validates, shift) for shift in reach], axis=0)
        if not self.trains.any():
            raise UsageError(
                f"{_KEY}={list(map(list, ranges))} leaves nothing to train on, as observations "
                f"reach {history_steps} steps back and transitions {n_step} ahead. Make its "
                "ranges shorter."
            )

    @property
    def share(self) -> float:
        return float(self.validates.mean())
