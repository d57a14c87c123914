"""The program behind `CrewsBeside`. Each crew has a thread, which mostly waits for its worker."""

import pickle
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import IO, Any

import torch

from lightning_rl.core.errors import RunError, describe
from lightning_rl.envs.workers.main import Reply, run_worker
from lightning_rl.envs.workers.recipe import follow_recipe
from lightning_rl.training.collecting.free_running.crew import Crew


def serve(requests: IO[bytes], reply: Reply) -> None:
    def reply_when_done(answers: list[Future[Any]]) -> None:
        results = [answer.result() for answer in answers]
        try:
            reply(results)
        except Exception as error:
            reply(RunError(f"The collected steps cannot be sent: {describe(error)}"))

    torch.set_num_threads(1)
    threads: dict[Crew, ThreadPoolExecutor] = {}
    replier = ThreadPoolExecutor(1)
    try:
        config, shares = follow_recipe(pickle.load(requests))
        threads = {Crew(config, share): ThreadPoolExecutor(1) for share in shares}
        while True:
            call = pickle.loads(pickle.load(requests))
            answers = [thread.submit(crew.answer, *call) for crew, thread in threads.items()]
            replier.submit(reply_when_done, answers)
    except EOFError:
        pass
    except Exception as error:
        replier.submit(reply, RunError(f"The process that acts raised {describe(error)}"))
    for crew, thread in threads.items():
        crew.is_dismissed = True
        thread.submit(crew.close)
    for thread in (*threads.values(), replier):
        thread.shutdown()


if __name__ == "__main__":
    with suppress(BrokenPipeError):
        run_worker(serve)
