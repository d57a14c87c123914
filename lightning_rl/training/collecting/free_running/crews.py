"""Where the crews of a rank run: in this process, or beside it."""

import pickle
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Protocol

import torch

from lightning_rl.core.errors import RunError
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.records import EnvFailure
from lightning_rl.envs.workers.process import WorkerProcess
from lightning_rl.envs.workers.recipe import recipe_of
from lightning_rl.training.collecting.free_running.crew import Crew, Share


class Crews(Protocol):
    """Every crew takes every call, in the order of sending, and none waits for another."""

    def send(self, call: bytes) -> None:
        """`call` is the pickled arguments of `Crew.answer`."""

    def receive(self) -> list[Any]:
        """Return each crew's answer to the earliest call that is still open."""

    def close(self) -> None: ...


class CrewHere:
    """One crew with all the copies, which answers at once."""

    def __init__(self, config: EnvConfig, share: Share) -> None:
        self._crew, self._answers = Crew(config, share), deque[Any]()

    def send(self, call: bytes) -> None:
        with _as_in_a_worker():
            self._answers.append(self._crew.answer(*pickle.loads(call)))

    def receive(self) -> list[Any]:
        return [self._answers.popleft()]

    def close(self) -> None:
        self._crew.close()


@contextmanager
def _as_in_a_worker() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.set_num_threads(threads)


class CrewsBeside:
    """The crews act in one further process, and each steps its copies in a worker of its own.

    So they go on during the updates, and still no worker needs to load torch.
    """

    def __init__(self, config: EnvConfig, shares: Sequence[Share]) -> None:
        recipe = recipe_of(replace(config, workers=1), shares)
        self._process = WorkerProcess(program=f"{__package__}.acting_process")
        self._process.send(recipe, is_answered=False)

    def send(self, call: bytes) -> None:
        self._process.send(call, is_answered=False)

    def receive(self) -> list[Any]:
        try:
            return list(self._process.receive())
        except EnvFailure as death:
            raise RunError(f"Acting for the environments has failed: {death}") from death

    def close(self) -> None:
        self._process.close()
