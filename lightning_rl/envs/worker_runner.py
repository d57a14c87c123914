"""The `Runner` whose environments live in worker processes."""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import IO, Any, cast

import cloudpickle
import gymnasium as gym
import numpy as np

from lightning_rl import nested
from lightning_rl.envs import global_generators
from lightning_rl.envs.adapters import ADAPTERS
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.records import EnvFailure, LostEpisode, Tick, View
from lightning_rl.envs.shared_arrays import SharedArrays
from lightning_rl.errors import UsageError, describe

_SECONDS_TO_CLOSE = 5


class WorkerRunner:
    """Gives the same steps as a `LocalRunner` with the same seeds."""

    view: View
    has_idle_rows = False

    def __init__(self, config: EnvConfig, seeds: Sequence[int]) -> None:
        bounds = [len(seeds) * worker // config.workers for worker in range(config.workers + 1)]
        self._workers: list[_Worker] = []
        try:
            for start, stop in pairwise(bounds):
                self._workers.append(_Worker(slice(start, stop)))
            for worker in self._workers:
                worker.send(_recipe(config, seeds[worker.envs]))
            for worker in self._workers:
                worker.shared = SharedArrays.open(worker.receive())
                worker.send(None)
        except BaseException:
            self.close()
            raise

    def start(self) -> None:
        self._call("start")

    def step(self, action: np.ndarray) -> Tick:
        for worker in self._workers:
            worker.send(("step", [action[worker.envs]]))
        ticks, views = zip(*(x.shared.unpack(*x.receive()) for x in self._workers), strict=True)
        # Joining copies the arrays out of the shared memory.
        self.view = View(*nested.join(views, np.concatenate))
        placed = [(x.envs.start, tick) for x, tick in zip(self._workers, ticks, strict=True)]
        return Tick._make(
            (
                *nested.join([tick[:-2] for tick in ticks], np.concatenate),
                {first + row: x for first, tick in placed for row, x in tick.episodes.items()},
                [(first + row, x) for first, tick in placed for row, x in tick.events],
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

    def _call(self, method: str, *per_env: Sequence[Any]) -> list[Any]:
        for worker in self._workers:
            worker.send((method, [values[worker.envs] for values in per_env]))
        replies = [worker.receive() for worker in self._workers]
        self.view = View(*nested.join([view for _, view in replies], np.concatenate))
        return [result for results, _ in replies for result in results or ()]


def _recipe(config: EnvConfig, seeds: Sequence[int]) -> bytes:
    """A worker does not run the user's script, so it is sent what that script registered."""
    spec = gym.registry.get(config.name)
    try:
        recipe: bytes = cloudpickle.dumps((config, seeds, spec, ADAPTERS))
    except Exception as error:
        raise UsageError(
            f"data.env.workers={config.workers}, but the environment cannot be sent to a worker: "
            f"{describe(error)}. Set it to 0, or name the environment by its import path."
        ) from error
    return recipe


class _Worker:
    """A child process that answers on its standard output, and exits when its input closes."""

    shared: SharedArrays

    def __init__(self, envs: slice) -> None:
        self.envs = envs
        self._process = subprocess.Popen(
            [sys.executable, "-m", "lightning_rl.envs.worker_main"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            start_new_session=True,  # Ctrl-C is for the trainer, which needs its workers to save.
        )
        self._requests = cast("IO[bytes]", self._process.stdin)
        self._replies = cast("IO[bytes]", self._process.stdout)

    def send(self, message: Any) -> None:
        with suppress(BrokenPipeError):  # `receive` reports the death.
            pickle.dump(message, self._requests, pickle.HIGHEST_PROTOCOL)
            self._requests.flush()

    def receive(self) -> Any:
        try:
            reply = pickle.load(self._replies)
        except (EOFError, pickle.UnpicklingError):
            code = self._process.wait()
            how = (
                f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
            )
            reply = EnvFailure(f"its worker process died: it {how}.")
        if isinstance(reply, EnvFailure):
            reply.env = self.envs.start + (reply.env or 0)
        if isinstance(reply, Exception):
            raise reply
        return reply

    def close(self) -> None:
        with suppress(OSError):
            self._requests.close()
        self._replies.close()
        try:
            self._process.wait(_SECONDS_TO_CLOSE)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        if hasattr(os, "killpg"):  # Whatever its environments started and left behind.
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
