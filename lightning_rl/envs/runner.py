"""Several environments as one, whose inputs and outputs are columns with a row for each."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
from gymnasium.vector import VectorEnv

from lightning_rl.envs.building.make import make_env
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.curriculum.messages import Answer, Message
from lightning_rl.envs.records import LostEpisode, Tick, View
from lightning_rl.envs.runners.batched import VectorRunner
from lightning_rl.envs.runners.checked_env import CheckedEnv
from lightning_rl.envs.runners.local import Copies, open_here
from lightning_rl.envs.workers.runner import WorkerRunner


class Runner(Protocol):
    """An episode's end starts the next one: at once, or with an idle row in the next tick."""

    view: View
    has_idle_rows: bool

    def start(self) -> None: ...

    def step(self, action: np.ndarray) -> Tick:
        """Take the algorithm's actions [N, ...]; see `action_decoder`."""

    def render(self) -> Any:
        """Return what the first environment renders."""

    def tell(self, message: Message) -> list[Answer]:
        """Pass it on to the environments, and to any that take their place later."""

    def state_dict(self) -> list[dict[str, Any]]: ...

    def load_state_dict(self, states: Sequence[dict[str, Any]]) -> list[LostEpisode | None]:
        """Start from `states`, and return for each row the episode that is lost, if it is."""

    def close(self) -> None: ...


def open_runner(config: EnvConfig, seeds: Sequence[int], first_number: int = 0) -> Runner:
    """Make the environments to train on, one for each seed. See `make_copy` for their numbers."""
    return (WorkerRunner if config.workers else open_here)(config, seeds, first_number)


def open_for_playing(config: EnvConfig, episodes: int) -> Copies[CheckedEnv] | VectorRunner:
    """Make one environment, or a batched simulator with no more rows than `episodes` need."""
    rows = max(1, min(episodes, config.num_envs))
    config = replace(config.for_playing(), num_envs=rows, workers=0, max_restarts=0)
    env = make_env(config)
    if isinstance(env, VectorEnv):
        return VectorRunner(config, env)
    return Copies([CheckedEnv(config, env)])
