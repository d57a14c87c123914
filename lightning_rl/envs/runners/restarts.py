"""Rebuilding what has failed, as `data.env.max_restarts` allows."""

import time
from collections.abc import Callable
from typing import TypeVar

from lightning_rl.core.errors import UsageError
from lightning_rl.envs.records import EnvFailure

T = TypeVar("T")
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 10.0


def rebuilt(build: Callable[[], T], failures: list[EnvFailure], max_restarts: int) -> T:
    """Call `build` until it works, adding to `failures` each time that it does not.

    The pauses grow, since whatever the simulator needs may take a while to come back.
    """
    row, pause = failures[-1].env, _FIRST_PAUSE_SECONDS
    while len(failures) <= max_restarts:
        try:
            return build()
        except (EnvFailure, UsageError) as error:
            failures.append(EnvFailure(f"it could not be rebuilt: {error}"))
            failures[-1].env = row
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
    raise failures[-1]
