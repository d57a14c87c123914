"""Steps several environments as one."""

import random
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, Protocol

import numpy as np

from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.records import EnvFailure, Step, View
from lightning_rl.envs.restorable import LostEpisode, RestorableEnv


class Runner(Protocol):
    """Every list has one entry an environment. An episode's end starts the next at once."""

    @property
    def views(self) -> list[View]: ...

    def start(self) -> None: ...

    def step(self, actions: Sequence[Any]) -> list[Step]: ...

    def render(self) -> Any:
        """Return what the first environment renders."""

    def state_dict(self) -> list[dict[str, Any]]: ...

    def load_state_dict(self, states: Sequence[dict[str, Any]]) -> list[LostEpisode | None]: ...

    def close(self) -> None: ...


class LocalRunner:
    """A `Runner` in this process, with one environment a seed.

    Many environments draw from NumPy's or Python's global generator, so it seeds and saves those.
    """

    def __init__(self, config: EnvConfig, seeds: Sequence[int]) -> None:
        self._first_seed = seeds[0]
        self._envs: list[RestorableEnv] = []
        with ExitStack() as opened:
            for seed in seeds:
                self._envs.append(RestorableEnv(config, seed))
                opened.callback(self._envs[-1].close)
            self._opened = opened.pop_all()

    @property
    def views(self) -> list[View]:
        return [env.view for env in self._envs]

    def start(self) -> None:
        seed_global_generators(self._first_seed)
        for position, env in enumerate(self._envs):
            try:
                env.start_episode()
            except EnvFailure as failure:
                failure.env = position
                raise

    def step(self, actions: Sequence[Any]) -> list[Step]:
        steps: list[Step] = []
        try:
            for env, action in zip(self._envs, actions, strict=True):
                steps.append(env.advance(action))
        except EnvFailure as failure:
            failure.env = len(steps)
            raise
        return steps

    def render(self) -> Any:
        return self._envs[0].env.render()

    def state_dict(self) -> list[dict[str, Any]]:
        version, words, gauss = random.getstate()
        python_state = (version, np.array(words), gauss)  # An array is far quicker to save.
        shared = {"global_generators": (np.random.get_state(), python_state)}
        return [env.state_dict() | shared for env in self._envs]

    def load_state_dict(self, states: Sequence[dict[str, Any]]) -> list[LostEpisode | None]:
        lost = [env.load_state_dict(state) for env, state in zip(self._envs, states, strict=True)]
        numpy_state, (version, words, gauss) = states[0]["global_generators"]
        np.random.set_state(numpy_state)
        random.setstate((version, tuple(map(int, words)), gauss))
        return lost

    def close(self) -> None:
        self._opened.close()


def seed_global_generators(seed: int) -> None:
    np.random.seed(seed % 2**32)
    random.seed(seed)
