"""Episodes that are played side by side in workers, while this process chooses the actions."""

import pickle
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from functools import partial
from itertools import count, pairwise
from typing import IO, Any

import numpy as np

from lightning_rl.core.errors import RunError, UsageError, describe
from lightning_rl.core.nested import map_leaves
from lightning_rl.core.state_codec import is_same
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.playing import Game, allow_restart, play_episodes
from lightning_rl.envs.records import EnvFailure, Episode, View
from lightning_rl.envs.runner import open_for_playing
from lightning_rl.envs.runners.local import Copies
from lightning_rl.envs.workers.main import Reply, run_worker
from lightning_rl.envs.workers.process import WorkerProcess
from lightning_rl.envs.workers.recipe import follow_recipe, recipe_of

NewPlayer = Callable[[int], Callable[[View], np.ndarray]]
_TRIAL_STEPS = 2


class SideBySide:
    """`play_episodes`, by `workers` that are kept until `close`. Each takes a fixed run of seeds.

    A batched simulator plays side by side anyway, and so stays in this process. Unless the user
    `insists`, so does an environment whose episodes depend on those before them.
    """

    def __init__(self, workers: int, *, insists: bool) -> None:
        self._size, self._insists = workers, insists
        self._processes: dict[int, WorkerProcess] = {}
        self._is_apt: bool | None = None

    def __call__(
        self, config: EnvConfig, new_player: NewPlayer, seeds: Iterable[int], cap: int | None
    ) -> list[Episode]:
        seeds = list(seeds)
        if seeds and self._is_apt is None:
            self._is_apt = self._suits(config, new_player, seeds[0])
        if not (seeds and self._is_apt):
            return play_episodes(config, new_player, seeds, cap)
        size = min(self._size, len(seeds))
        bounds = pairwise(len(seeds) * worker // size for worker in range(size + 1))
        recipes = [recipe_of(config, seeds[first:stop], cap) for first, stop in bounds]
        with ThreadPoolExecutor(size) as listeners:
            try:
                return self._serve(config, new_player, recipes, listeners)
            except BaseException:
                for process in self._processes.values():
                    process.kill()  # A listener waits until its worker answers or ends.
                self.close()
                raise

    def close(self) -> None:
        while self._processes:
            self._processes.popitem()[1].close()

    def _suits(self, config: EnvConfig, new_player: NewPlayer, seed: int) -> bool:
        with closing(open_for_playing(config, 1)) as runner, suppress(EnvFailure):
            if not isinstance(runner, Copies):
                return False
            opening = partial(_opening, runner, new_player, seed)
            return self._insists or is_same(opening(), opening())
        return False

    def _serve(
        self,
        config: EnvConfig,
        new_player: NewPlayer,
        recipes: list[bytes],
        listeners: ThreadPoolExecutor,
    ) -> list[Episode]:
        awaited: dict[Future[Any], int] = {}
        players, played, restarts = {}, {}, count(1)

        def tell(worker: int, message: Any) -> None:
            if worker not in self._processes:
                self._processes[worker] = WorkerProcess(program=__name__)
            self._processes[worker].send(message)
            awaited[listeners.submit(self._processes[worker].receive)] = worker

        for worker, recipe in enumerate(recipes):
            tell(worker, recipe)
        while awaited:
            for answer in wait(awaited, return_when=FIRST_COMPLETED).done:
                worker = awaited.pop(answer)
                try:
                    message = answer.result()
                except EnvFailure as death:
                    self._processes.pop(worker).close()
                    failure = EnvFailure(f"The evaluation environment failed: {death}")
                    allow_restart(failure, next(restarts), config)
                    tell(worker, recipes[worker])
                    continue
                if isinstance(message, list):
                    played[worker] = message
                    continue
                new_seed, view = message
                if new_seed is not None:
                    players[worker] = new_player(new_seed)
                tell(worker, players[worker](view))
        return [episode for worker in sorted(played) for episode in played[worker]]


def _opening(runner: Copies[Any], new_player: NewPlayer, seed: int) -> list[Any]:
    """Return what the first steps of an episode show."""
    game, act, shown = Game(runner, range(seed, seed + 1), _TRIAL_STEPS), new_player(seed), []
    with game.played():
        while not game.is_over:
            shown.append(map_leaves(np.copy, runner.view))
            shown.append(map_leaves(np.copy, game.step(act(runner.view))[:3]))
    return shown


class _Asking:
    """A worker's player. With its first view it sends its seed, for a new player over there."""

    def __init__(self, requests: IO[bytes], reply: Reply, seed: int) -> None:
        self._requests, self._reply = requests, reply
        self._seed: int | None = seed

    def __call__(self, view: View) -> Any:
        self._reply((self._seed, view))
        self._seed = None
        return pickle.load(self._requests)


def serve(requests: IO[bytes], reply: Reply) -> None:
    with suppress(EOFError, BrokenPipeError):
        while True:
            recipe = pickle.load(requests)
            try:
                config, seeds, cap = follow_recipe(recipe)
                reply(play_episodes(config, partial(_Asking, requests, reply), seeds, cap))
            except (UsageError, RunError) as error:
                reply(error)
            except Exception as error:
                reply(RunError(f"An evaluation worker raised {describe(error)}"))


if __name__ == "__main__":
    run_worker(serve)
