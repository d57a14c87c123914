"""Random play that shows whether an environment follows its seed and resumes exactly."""

import copy
import time
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np

from lightning_rl.core import state_codec
from lightning_rl.core.actions import uniform_actions
from lightning_rl.core.seeds import spawn_seed
from lightning_rl.core.spaces import Spaces
from lightning_rl.envs.agents.seats import Seats
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.records import Tick
from lightning_rl.envs.runner import Runner, open_runner


@dataclass
class Trial:
    """Holds the `ticks` that it has played, and the `seconds` that the environment took."""

    config: EnvConfig
    spaces: Spaces
    seed: int = 0
    ticks: list[Tick] = field(default_factory=list)
    seconds: float = 0.0

    def __post_init__(self) -> None:
        rows = self.spaces.batch_size or 1
        self.config = replace(self.config, num_envs=rows, workers=0, max_restarts=0)
        self.seats = Seats(self.spaces.agents) if self.spaces.agents else None

    def play(self, *, episodes: int, steps: range, seconds: float) -> None:
        """Play `steps.start` ticks, and on until `episodes` end; never past `steps.stop`."""
        ended, deadline = 0, time.monotonic() + seconds
        with closing(self._open(self.seed)) as runner:
            runner.start()
            while len(self.ticks) < (steps.stop if ended < episodes else steps.start):
                action, started = self._action(runner, len(self.ticks)), time.perf_counter()
                self.ticks.append(runner.step(action))
                self.seconds += time.perf_counter() - started
                ended += len(self.ticks[-1].episodes)
                if time.monotonic() > deadline:
                    break

    def repeat(self, stops: Iterable[int]) -> tuple[int | None, dict[int, Any]]:
        """Play again. Return the first step that differs, and the state after each of `stops`."""
        states, stops = {}, set(stops)
        with closing(self._open(self.seed)) as runner:
            runner.start()
            for step in range(len(self.ticks)):
                if step in stops:
                    states[step] = _through_a_checkpoint(runner.state_dict())
                if not self._is_same_step(runner, step):
                    return step + 1, states
        return None, states

    def resume(self, stop: int, state: Any, steps: int) -> tuple[str | None, int | None]:
        """Return why the resume says that it is not exact, and else the first step that differs."""
        with closing(self._open(self.seed + 1)) as runner:
            if lost := next(filter(None, runner.load_state_dict(state)), None):
                return lost.reason, None
            later = range(stop, min(stop + steps, len(self.ticks)))
            return None, next((x + 1 for x in later if not self._is_same_step(runner, x)), None)

    def stops(self, episodes: int, each: int) -> list[int]:
        """Return `each` points in each of the first `episodes`, from its start to its last step."""
        ends = [step for step, tick in enumerate(self.ticks, 1) if 0 in tick.episodes]
        bounds = [0, *ends, len(self.ticks)][: episodes + 1]
        points = (np.linspace(x, max(x, y - 1), each) for x, y in pairwise(bounds))
        return sorted({int(x) for some in points for x in some if x < len(self.ticks)})

    def _open(self, seed: int) -> Runner:
        return open_runner(self.config, [spawn_seed(seed, x) for x in range(self.config.num_envs)])

    def _action(self, runner: Runner, step: int) -> np.ndarray:
        rng, space = np.random.default_rng([self.seed, step]), self.spaces.action
        if self.seats is None:
            return uniform_actions(rng, space, self.config.num_envs, runner.view.action_mask)
        mask = self.seats.turn(runner.view.obs).view.action_mask
        return self.seats.table_actions(uniform_actions(rng, space, self.seats.count, mask))

    def _is_same_step(self, runner: Runner, step: int) -> bool:
        found = runner.step(self._action(runner, step))
        return state_codec.is_same(*(_compared(tick) for tick in (found, self.ticks[step])))


def _compared(tick: Tick) -> Any:
    return tick[:6], [(x.total, x.length) for x in tick.episodes.values()]


def _through_a_checkpoint(state: Any) -> Any:
    return state_codec.decode(
        state_codec.encode(state, "the environment's state", copy.deepcopy), {}
    )
