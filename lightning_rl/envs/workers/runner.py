"""The `Runner` whose environments live in worker processes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from time import perf_counter
from typing import Any

import numpy as np

from lightning_rl.core import nested
from lightning_rl.core.errors import RunError, notices
from lightning_rl.core.seeds import spawn_seed
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.curriculum.messages import SET, Answer, Briefing, Message, Order
from lightning_rl.envs.records import (
    EnvFailure,
    Episode,
    LostEpisode,
    Tick,
    View,
    idle_tick,
    joined_signals,
    with_like_rewards,
)
from lightning_rl.envs.runners.batched import require_same_split
from lightning_rl.envs.runners.restarts import rebuilt
from lightning_rl.envs.state import global_generators
from lightning_rl.envs.workers.process import SharedArrays, WorkerProcess
from lightning_rl.envs.workers.recipe import recipe_of


@dataclass
class _Worker:
    """`episodes` are those of its `rows` as far as they have got, in case it dies.

    `seconds` is how long its latest step took it.
    """

    rows: slice
    process: WorkerProcess
    shared: SharedArrays = field(init=False)
    episodes: Sequence[Episode] = ()
    seconds: float = 0.0


class WorkerRunner:
    """Each worker runs some of the rows: copies, or a batched simulator of its own.

    Copies give the same steps as in a `LocalRunner` with the same seeds.

    Attributes:
        on_wait: is told how long each step was waited for, and how long it took each worker.
    """

    view: View
    has_idle_rows: bool
    on_wait: Callable[[float, list[float]], None] | None = None

    def __init__(self, config: EnvConfig, seeds: Sequence[int], first_number: int = 0) -> None:
        self._config, self._seeds, self._first_number = config, list(seeds), first_number
        self._has_told_of_draws = self._is_batched = False
        self._briefing = Briefing()
        bounds = [len(seeds) * worker // config.workers for worker in range(config.workers + 1)]
        self._workers: list[_Worker] = []
        try:
            for start, stop in pairwise(bounds):
                self._workers.append(self._new_worker(slice(start, stop)))
            self._prepare(self._workers)
        except BaseException:
            self.close()
            raise

    def start(self) -> None:
        self._call("start")

    def step(self, action: np.ndarray) -> Tick:
        began = perf_counter()
        for worker in self._workers:
            worker.process.send(("step", [action[worker.rows]]))
        ticks, views = zip(*map(self._step_of, range(len(self._workers))), strict=True)
        if self.on_wait is not None:
            self.on_wait(perf_counter() - began, [worker.seconds for worker in self._workers])
        # Joining copies the arrays out of the shared memory.
        self.view = View(*nested.join(views, np.concatenate))
        placed = [(x.rows.start, tick) for x, tick in zip(self._workers, ticks, strict=True)]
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
                joined_signals(ticks, self._config.signals),
            )
        )

    def render(self) -> Any:
        self._workers[0].process.send(("render", []))
        return self._receive(self._workers[0])[0]

    def tell(self, message: Message) -> list[Answer]:
        for worker in self._workers:
            worker.process.send(("tell", [message]))
        answers = [x for worker in self._workers for x in self._answers_of(worker, message)]
        self._briefing.note(message, answers)
        return answers

    def state_dict(self) -> list[dict[str, Any]]:
        return self._call("state_dict")

    def load_state_dict(self, states: Sequence[dict[str, Any]]) -> list[LostEpisode | None]:
        if self._is_batched:
            require_same_split(states, len(self._workers))
            return self._call("load_state_dict", [[state] for state in states])
        filled = global_generators.for_any_split(states)
        return self._call("load_state_dict", [filled[worker.rows] for worker in self._workers])

    def close(self) -> None:
        while self._workers:
            self._workers.pop().process.close()

    def _new_worker(self, rows: slice) -> _Worker:
        return _Worker(rows, WorkerProcess(rows.stop - rows.start, self._config.step_timeout))

    def _prepare(self, workers: Sequence[_Worker]) -> None:
        for worker in workers:
            seeds = self._seeds[worker.rows]
            own = replace(self._config, num_envs=len(seeds), workers=0)
            worker.process.send(recipe_of(own, seeds, self._first_number + worker.rows.start))
        for worker in workers:
            path, self.has_idle_rows, self._is_batched = self._receive(worker)
            worker.shared = SharedArrays.open(path)
            worker.process.send(None, is_answered=False)

    def _receive(self, worker: _Worker, *, is_timed: bool = False) -> Any:
        try:
            return worker.process.receive(is_timed=is_timed)
        except EnvFailure as failure:
            self._place(failure, worker)
            raise

    def _place(self, failure: EnvFailure, worker: _Worker) -> None:
        """Count its row among all, unless it is that of a whole batched simulator."""
        if failure.env is not None or not self._is_batched:
            failure.env = worker.rows.start + (failure.env or 0)

    def _answers_of(self, worker: _Worker, message: Message) -> list[Answer]:
        """The next step finds a dead worker again, and its replacement is told what it missed."""
        try:
            return list(self._receive(worker, is_timed=True))
        except EnvFailure as failure:
            if isinstance(message, Order) and message.verb != SET:
                return [Answer(error=RunError(f"{message} got no answer, as {failure}"))]
            return [Answer(is_change=True)]

    def _step_of(self, position: int) -> tuple[Tick, View]:
        worker = self._workers[position]
        try:
            packed = self._receive(worker, is_timed=True)
        except EnvFailure as failure:
            failures = [failure]
            view = rebuilt(partial(self._replace, position), failures, self._config.max_restarts)
            lost = dict(enumerate(worker.episodes or [Episode(0.0, 0)] * len(view.episode_start)))
            return idle_tick(view)._replace(lost=lost, restarts=failures), view
        tick, view, worker.episodes, worker.seconds = worker.shared.unpack(*packed)
        for restart in tick.restarts:
            self._place(restart, worker)
        return tick, view

    def _replace(self, position: int) -> View:
        rows = self._workers[position].rows
        self._workers[position].process.close()
        self._seeds[rows] = [spawn_seed(seed, "restart") for seed in self._seeds[rows]]
        self._workers[position] = worker = self._new_worker(rows)
        self._prepare([worker])
        for message in self._briefing.messages():
            worker.process.send(("tell", [message]))
            self._receive(worker, is_timed=True)
        worker.process.send(("start", []))
        view: View = self._receive(worker, is_timed=True)[1]
        return view

    def _call(self, method: str, *per_worker: Sequence[Any]) -> list[Any]:
        if any(worker.process.is_waited_for for worker in self._workers):
            raise EnvFailure("its worker process has not finished the step that failed.")
        for worker, *arguments in zip(self._workers, *per_worker, strict=True):
            worker.process.send((method, arguments))
        results, views, draws = zip(*map(self._receive, self._workers), strict=True)
        self.view = View(*nested.join(views, np.concatenate))
        if any(draws) and not self._has_told_of_draws:
            self._has_told_of_draws = True
            notices.warning(
                "%s draws from a global generator now and then, so the run depends on "
                "data.env.workers. Let it draw from its own np_random.",
                self._config.name,
            )
        return [result for of_worker in results for result in of_worker or ()]
