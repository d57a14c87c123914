"""The `Runner` whose environments live in worker processes."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np

from lightning_rl.core import nested
from lightning_rl.core.errors import UsageError, describe, notices
from lightning_rl.core.seeds import spawn_seed
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.records import (
    EnvFailure,
    Episode,
    LostEpisode,
    Tick,
    View,
    idle_tick,
    with_like_rewards,
)
from lightning_rl.envs.runners.restarts import rebuilt
from lightning_rl.envs.state import global_generators
from lightning_rl.envs.state.adapters import ADAPTERS
from lightning_rl.envs.workers.process import WorkerProcess
from lightning_rl.envs.workers.shared_arrays import SharedArrays


class WorkerRunner:
    """Gives the same steps as a `LocalRunner` with the same seeds."""

    view: View

    def __init__(self, config: EnvConfig, seeds: Sequence[int], first_number: int = 0) -> None:
        self._config, self._seeds, self._first_number = config, list(seeds), first_number
        self.has_idle_rows = config.max_restarts > 0
        self._has_told_of_draws = False
        bounds = [len(seeds) * worker // config.workers for worker in range(config.workers + 1)]
        self._workers: list[WorkerProcess] = []
        try:
            for start, stop in pairwise(bounds):
                self._workers.append(WorkerProcess(slice(start, stop)))
            self._prepare(self._workers)
        except BaseException:
            self.close()
            raise

    def start(self) -> None:
        self._call("start")

    def step(self, action: np.ndarray) -> Tick:
        for worker in self._workers:
            worker.send(("step", [action[worker.envs]]))
        ticks, views = zip(*map(self._step_of, range(len(self._workers))), strict=True)
        # Joining copies the arrays out of the shared memory.
        self.view = View(*nested.join(views, np.concatenate))
        placed = [(x.envs.start, tick) for x, tick in zip(self._workers, ticks, strict=True)]
        if self.has_idle_rows:
            rewards = with_like_rewards([tick.reward for tick in ticks])
            ticks = tuple(x._replace(reward=y) for x, y in zip(ticks, rewards, strict=True))
        return Tick._make(
            (
                *nested.join([tick[:6] for tick in ticks], np.concatenate),
                {first + row: x for first, tick in placed for row, x in tick.episodes.items()},
                [(first + row, x) for first, tick in placed for row, x in tick.events],
                {first + row: x for first, tick in placed for row, x in tick.lost.items()},
                [failure for tick in ticks for failure in tick.restarts],
            )
        )

    def render(self) -> Any:
        self._workers[0].send(("render", []))
        return self._workers[0].receive()[0]

    def state_dict(self) -> list[dict[str, Any]]:
        return self._call("state_dict")

    def load_state_dict(self, states: Sequence[dict[str, Any]]) -> list[LostEpisode | None]:
        # Each process saved its global generators with its first row, and the split may be new.
        key, latest = global_generators.KEY, None
        filled = [state | {key: (latest := state[key] or latest)} for state in states]
        return self._call("load_state_dict", filled)

    def close(self) -> None:
        while self._workers:
            self._workers.pop().close()

    def _prepare(self, workers: Sequence[WorkerProcess]) -> None:
        for worker in workers:
            first_number = self._first_number + worker.envs.start
            worker.send(_recipe(self._config, self._seeds[worker.envs], first_number))
        for worker in workers:
            worker.shared = SharedArrays.open(worker.receive())
            worker.send(None, is_answered=False)

    def _step_of(self, position: int) -> tuple[Tick, View]:
        worker, timeout = self._workers[position], self._config.step_timeout
        try:
            tick, view, worker.episodes = worker.shared.unpack(*worker.receive(timeout))
        except EnvFailure as failure:
            failures = [failure]
            view = rebuilt(partial(self._replace, position), failures, self._config.max_restarts)
            lost = dict(enumerate(worker.episodes))
            lost |= dict.fromkeys(range(len(lost), len(view.episode_start)), Episode(0.0, 0))
            return idle_tick(view)._replace(lost=lost, restarts=failures), view
        for restart in tick.restarts:
            restart.env += worker.envs.start
        return tick, view

    def _replace(self, position: int) -> View:
        envs = self._workers[position].envs
        self._workers[position].close()
        self._seeds[envs] = [spawn_seed(seed, "restart") for seed in self._seeds[envs]]
        self._workers[position] = worker = WorkerProcess(envs)
        self._prepare([worker])
        worker.send(("start", []))
        view: View = worker.receive(self._config.step_timeout)[1]
        return view

    def _call(self, method: str, *per_env: Sequence[Any]) -> list[Any]:
        if any(worker.is_waited_for for worker in self._workers):
            raise EnvFailure("its worker process has not finished the step that failed.")
        for worker in self._workers:
            worker.send((method, [values[worker.envs] for values in per_env]))
        results, views, draws = zip(*(worker.receive() for worker in self._workers), strict=True)
        self.view = View(*nested.join(views, np.concatenate))
        if any(draws) and not self._has_told_of_draws:
            self._has_told_of_draws = True
            notices.warning(
                "%s draws from a global generator now and then, so the run depends on "
                "data.env.workers. Let it draw from its own np_random.",
                self._config.name,
            )
        return [result for of_worker in results for result in of_worker or ()]


def _recipe(config: EnvConfig, seeds: Sequence[int], first_number: int) -> bytes:
    """A worker does not run the user's script, so it is sent what that script registered."""
    spec = gym.registry.get(config.name)
    try:
        recipe: bytes = cloudpickle.dumps((config, seeds, first_number, spec, ADAPTERS))
    except Exception as error:
        raise UsageError(
            f"data.env.workers={config.workers}, but the environment cannot be sent to a worker: "
            f"{describe(error)}. Set it to 0, or name the environment by its import path."
        ) from error
    return recipe
