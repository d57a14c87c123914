"""Whole episodes of a fixed policy, on an environment of their own."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from lightning_rl.envs.checked_env import CheckedEnv
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.make import layers
from lightning_rl.envs.records import EnvFailure, Episode, View
from lightning_rl.errors import RunError

# For environments with no time limit. It is the 30 minutes of the usual Atari protocol.
DEFAULT_MAX_EPISODE_STEPS = 27_000


def play_episodes(
    config: EnvConfig,
    act: Callable[[View], Any],
    seeds: Iterable[int],
    max_episode_steps: int | None = None,
) -> list[Episode]:
    """Play one episode a seed. One that reaches `max_episode_steps` is cut off, unfinished."""
    episodes = []
    with closing(CheckedEnv(config.for_playing())) as env:
        cap = episode_cap(env, max_episode_steps)
        for seed in seeds:
            with naming_step(env, seed):
                env.reset(seed)
                episode = None
                while episode is None and env.length < cap:
                    episode = env.step(act(env.view)).episode
            episodes.append(episode or env.episode(finished=False))
    return episodes


def episode_cap(env: CheckedEnv, max_episode_steps: int | None) -> float:
    limited = any(isinstance(layer, gym.wrappers.TimeLimit) for layer in layers(env.env))
    return max_episode_steps or (np.inf if limited else DEFAULT_MAX_EPISODE_STEPS)


@contextmanager
def naming_step(env: CheckedEnv, seed: int) -> Iterator[None]:
    try:
        yield
    except EnvFailure as failure:
        raise RunError(
            f"The evaluation environment failed at step {env.length + 1} of the episode with "
            f"seed {seed}: {failure}"
        ) from failure


@dataclass(frozen=True)
class Score:
    episodes: Sequence[Episode]

    @property
    def returns(self) -> list[float]:
        return [episode.total for episode in self.episodes]

    @property
    def lengths(self) -> list[int]:
        return [episode.length for episode in self.episodes]

    @property
    def mean_return(self) -> float:
        return float(np.mean(self.returns))

    @property
    def std_return(self) -> float:
        return float(np.std(self.returns))

    @property
    def unfinished(self) -> int:
        return sum(not episode.finished for episode in self.episodes)

    @property
    def objectives(self) -> dict[str, float]:
        """The mean of each objective, as `return_0`, `return_1`, ...; empty for a plain reward."""
        means = np.mean([episode.objectives for episode in self.episodes], axis=0)
        return {f"return_{i}": float(mean) for i, mean in enumerate(means)}

    @property
    def details(self) -> dict[str, float]:
        """The mean of each reward component and metric, over the episodes that report it."""
        reports = [episode.details for episode in self.episodes]
        names = dict.fromkeys(name for report in reports for name in report)
        return {name: float(np.mean([x[name] for x in reports if name in x])) for name in names}

    def metrics(self, prefix: str) -> dict[str, float]:
        values = {
            "return": self.mean_return,
            "return_std": self.std_return,
            "length": float(np.mean(self.lengths)),
            "unfinished": float(self.unfinished),
        }
        return {
            f"{prefix}/{name}": value
            for name, value in (values | self.objectives | self.details).items()
        }
