"""The program of a worker process: a `LocalRunner` that takes its calls from standard input."""

import os
import pickle
import signal
import sys
import threading
import time
from contextlib import ExitStack, suppress
from typing import IO, Any

import gymnasium as gym

from lightning_rl.envs.adapters import ADAPTERS
from lightning_rl.envs.checked import EnvFailure
from lightning_rl.envs.runner import LocalRunner
from lightning_rl.errors import RunError, UsageError, describe


def serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    def reply(message: Any) -> None:
        replies.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
        replies.flush()

    with ExitStack() as opened, suppress(EOFError, BrokenPipeError):
        try:
            config, seeds, spec, adapters = pickle.loads(pickle.load(requests))
            ADAPTERS.update(adapters)
            if spec is not None:
                gym.registry.setdefault(spec.id, spec)
            runner = LocalRunner(config, seeds)
            opened.callback(runner.close)
            reply(None)
            while True:
                method, arguments = pickle.load(requests)
                reply((getattr(runner, method)(*arguments), runner.views))
        except (UsageError, RunError) as error:
            reply(error)
        except Exception as error:
            reply(EnvFailure(f"its worker process raised {describe(error)}"))


def _exit_with_parent(parent: int) -> None:
    """A worker stuck inside a step would not notice its input closing."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def main() -> None:
    # A scheduler signals every process of a job, and the trainer still has to save.
    for name in ("SIGINT", "SIGTERM", "SIGUSR1"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, args=(os.getppid(),), daemon=True).start()
    # What the environment prints must not end up among the replies.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    serve(sys.stdin.buffer, replies)
    with suppress(BrokenPipeError):
        replies.close()


if __name__ == "__main__":
    main()
