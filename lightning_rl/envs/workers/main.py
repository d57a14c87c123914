"""The program of a worker process: a runner that takes its calls from standard input."""

import os
import pickle
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import IO, Any

from lightning_rl.core import nested
from lightning_rl.core.actions import discrete_counts
from lightning_rl.core.errors import RunError, UsageError, describe
from lightning_rl.core.spaces import example_observation, padded
from lightning_rl.envs.reading.batched import row_space
from lightning_rl.envs.records import EnvFailure
from lightning_rl.envs.runners.batched import VectorRunner
from lightning_rl.envs.runners.local import open_here
from lightning_rl.envs.state import global_generators
from lightning_rl.envs.workers.process import SharedArrays
from lightning_rl.envs.workers.recipe import follow_recipe

Reply = Callable[[Any], None]


def serve(requests: IO[bytes], reply: Reply) -> None:
    with ExitStack() as opened, suppress(EOFError, BrokenPipeError):
        try:
            config, seeds, first_number = follow_recipe(pickle.load(requests))
            runner = open_here(config, seeds, first_number)
            opened.callback(runner.close)
            # The file has a name only until the trainer has opened it, so no kill leaves it behind.
            with tempfile.NamedTemporaryFile(prefix="lightning-rl-") as file:
                room = _bytes_of_a_step(runner.env, runner.size, config.max_entities)
                shared = SharedArrays.create(file, room)
                reply((file.name, runner.has_idle_rows, isinstance(runner, VectorRunner)))
                pickle.load(requests)
            draws = b""
            while True:
                method, arguments = pickle.load(requests)
                began = time.perf_counter()
                result = getattr(runner, method)(*arguments)
                if method == "step":
                    # If this process dies, the trainer must know how far its episodes had got.
                    rows = range(runner.size if config.max_restarts else 0)
                    episodes, seconds = list(map(runner.episode, rows)), time.perf_counter() - began
                    reply(shared.pack((result, runner.view, episodes, seconds)))
                    continue
                if method == "tell":
                    reply(result)
                    continue
                if method in ("start", "load_state_dict"):
                    draws = global_generators.fingerprint()
                reply((result, runner.view, global_generators.fingerprint() != draws))
        except (UsageError, RunError) as error:
            reply(error)
        except Exception as error:
            reply(EnvFailure(f"its worker process raised {describe(error)}"))


def _bytes_of_a_step(env: Any, rows: int, max_entities: int) -> int:
    """Room for the observations and masks from before and after any resets, and the numbers."""
    obs = nested.leaves(example_observation(padded(row_space(env, "observation"), max_entities)))
    row = sum(leaf.nbytes for leaf in obs) + sum(discrete_counts(row_space(env, "action")))
    return 2 * rows * (row + 64) + 128 * len(obs)


def _exit_with_parent(parent: int) -> None:
    """A worker stuck inside a step would not notice its input closing."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def _detach_fork(replies: int) -> None:
    """An environment's helper must not hold the pipe open, which would hide this worker's death."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), replies)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def run_worker(serve: Callable[[IO[bytes], Reply], None]) -> None:
    """Be the other end of a `WorkerProcess`."""
    # A scheduler signals every process of a job, and the trainer still has to save. Unlike SIG_IGN,
    # a handler is not inherited by a simulator that the environment starts.
    for name in ("SIGINT", "SIGTERM", "SIGUSR1"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda *_: None)
    threading.Thread(target=_exit_with_parent, args=(os.getppid(),), daemon=True).start()
    # What the environment prints must not end up among the replies.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=partial(_detach_fork, replies.fileno()))

    def reply(message: Any) -> None:
        replies.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
        replies.flush()

    serve(sys.stdin.buffer, reply)
    with suppress(BrokenPipeError):
        replies.close()


if __name__ == "__main__":
    run_worker(serve)
