"""Whole episodes of a fixed policy, on an environment of their own."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from itertools import groupby, zip_longest
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from lightning_rl.core.errors import RunError, notices
from lightning_rl.core.nested import map_leaves
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.reading.batched import layers
from lightning_rl.envs.records import EnvFailure, Episode, Tick, View
from lightning_rl.envs.runner import open_for_playing
from lightning_rl.envs.runners.batched import VectorRunner
from lightning_rl.envs.runners.local import Copies
from lightning_rl.envs.state import global_generators

# For environments with no time limit. It is the 30 minutes of the usual Atari protocol.
DEFAULT_MAX_EPISODE_STEPS = 27_000
_PENALTY = 10


class Move(NamedTuple):
    """One tick of a game, and its `episodes` as they stand after it."""

    view: View
    action: np.ndarray
    tick: Tick
    episodes: list[Episode]


def play_episodes(
    config: EnvConfig,
    new_player: Callable[[int], Callable[[View], np.ndarray]],
    seeds: Iterable[int],
    max_episode_steps: int | None = None,
    *,
    record: Callable[[list[Move]], None] | None = None,
) -> list[Episode]:
    """Play one episode a seed. One that reaches `max_episode_steps` is cut off, unfinished.

    A batched simulator plays consecutive seeds at once, and each row's first episode counts. To
    count whichever end first would favour the short ones. Each such game has a `new_player` for its
    first seed, and `record` is given its moves. A game whose environment fails is played again.
    """
    seeds, episodes, restarts = list(seeds), [], 0
    with ExitStack() as opened:
        runner = opened.enter_context(closing(open_for_playing(config, len(seeds))))
        waiting = deque(_consecutive(seeds, runner.size))
        while waiting:
            game, act = Game(runner, waiting[0], max_episode_steps), new_player(waiting[0][0])
            moves = []
            try:
                with game.played():
                    while not game.is_over:
                        view = runner.view
                        # An encoder may work in place.
                        action = act(view if record is None else View(*map_leaves(np.copy, view)))
                        tick = game.step(action)
                        if record is not None:
                            moves.append(Move(view, action, tick, game.episodes()))
            except EnvFailure as failure:
                allow_restart(failure, restarts := restarts + 1, config)
                opened.close()
                runner = opened.enter_context(closing(open_for_playing(config, len(seeds))))
                continue
            waiting.popleft()
            episodes += game.episodes()
            if record is not None:
                record(moves)
    return episodes


def allow_restart(failure: EnvFailure, number: int, config: EnvConfig) -> None:
    """Raise, unless `config` allows this many restarts."""
    if number > config.max_restarts:
        raise RunError(f"{failure}{failure.advice(config.max_restarts)}") from failure
    notices.warning("%s That episode is played again.", failure)


def _consecutive(seeds: Sequence[int], longest: int) -> Iterator[range]:
    for _, group in groupby(enumerate(seeds), lambda pair: pair[1] - pair[0]):
        run = [int(seed) for _, seed in group]
        yield from (range(x, min(x + longest, run[-1] + 1)) for x in run[::longest])


class Game:
    """The episodes of `seeds`, on the first rows of a runner."""

    def __init__(self, runner: Copies[Any] | VectorRunner, seeds: range, cap: int | None) -> None:
        self._runner, self._seeds = runner, seeds
        self._cap = cap or (np.inf if has_time_limit(runner.env) else DEFAULT_MAX_EPISODE_STEPS)
        self._ended: dict[int, Episode] = {}
        self.steps = 0

    @contextmanager
    def played(self) -> Iterator[None]:
        """Start the episodes. Within this block the global generators follow their seed too."""
        with global_generators.apart(self._seeds[0]):
            try:
                self._runner.reset(self._seeds[0])
                yield
            except EnvFailure as failure:
                failure.args = (
                    f"The evaluation environment failed at step {self.steps + 1} of the episode "
                    f"with seed {self._seeds[0] + (failure.env or 0)}: {failure}",
                )
                raise

    @property
    def is_over(self) -> bool:
        return len(self._ended) == len(self._seeds) or self.steps >= self._cap

    def step(self, action: np.ndarray) -> Tick:
        ended = (tick := self._runner.step(action)).episodes
        self.steps += 1
        if ended:
            self._ended = {
                row: x for row, x in ended.items() if row < len(self._seeds)
            } | self._ended
        return tick

    def episodes(self) -> list[Episode]:
        if not self.steps:  # The runner may still show the game before.
            return [Episode(0.0, 0, finished=False) for _ in self._seeds]
        return [
            self._ended.get(row) or self._runner.episode(row) for row in range(len(self._seeds))
        ]


def has_time_limit(env: Any) -> bool:
    if isinstance(env, gym.vector.VectorEnv):
        return bool(getattr(env.spec, "max_episode_steps", None))
    return any(isinstance(layer, gym.wrappers.TimeLimit) for layer in layers(env))


@dataclass(frozen=True)
class Score:
    """The `episodes` of a policy's best actions, or of its draws if it is not `deterministic`."""

    episodes: Sequence[Episode]
    deterministic: bool = True
    limits: Mapping[str, float] = field(default_factory=dict)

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
    def standard_error(self) -> float:
        """That of `mean_return`."""
        return float(self.std_return / np.sqrt(len(self.episodes)))

    def mean_cost(self, name: str) -> float:
        return float(np.mean([episode.cost(name) for episode in self.episodes]))

    @property
    def excess(self) -> float:
        """By what shares the mean costs pass their `limits`, added up. It is 0 within them."""
        costs = ((self.mean_cost(name), limit) for name, limit in self.limits.items())
        return sum((x - limit) / (abs(limit) or x) for x, limit in costs if x > limit)

    @property
    def merit(self) -> float:
        """What a search maximises: the mean return, of which an excess of a tenth takes all."""
        size = abs(self.mean_return) + self.standard_error
        return self.mean_return - _PENALTY * self.excess * size

    @property
    def headline(self) -> float:
        """The one number that shows progress."""
        return self.mean_return

    @property
    def unfinished(self) -> int:
        return sum(not episode.finished for episode in self.episodes)

    @property
    def objectives(self) -> dict[str, float]:
        """The mean of each objective, as `return_0`, `return_1`, ...; empty for a plain reward."""
        columns = zip_longest(*(episode.objectives for episode in self.episodes), fillvalue=0.0)
        means = map(np.mean, columns)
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
