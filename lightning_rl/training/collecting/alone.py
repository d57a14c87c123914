"""The source for one environment in this process, whose step is cheaper than giving it rows."""

from collections.abc import Callable
from time import perf_counter
from typing import Any, cast

import numpy as np
import pytorch_lightning as pl
from gymnasium.spaces import Box

from lightning_rl.core.records import Actions, Steps
from lightning_rl.envs.reading.readers import BadOutput
from lightning_rl.envs.records import EnvFailure, Tick, View, failure_of, idle_tick
from lightning_rl.envs.runners.local import LocalRunner
from lightning_rl.training.actor import Actor
from lightning_rl.training.collecting.lockstep import Lockstep
from lightning_rl.training.collecting.turns import Turn
from lightning_rl.training.context import data_of
from lightning_rl.training.pace import Quota


class Alone(Lockstep):
    """Makes one call of the learner's `acting_alone` for a step, and arrays only once a round.

    It takes the same steps as a plain `Lockstep`, which it is where there is more to do in between.
    """

    def __init__(self, trainer: pl.Trainer) -> None:
        super().__init__(trainer)
        space, env = data_of(trainer).spaces.observation, self._env
        does_more = env.max_restarts or env.signals or self._watchers or self._counts_episodes
        is_floats = isinstance(space, Box) and space.dtype in (np.float32, np.float64)
        is_here = isinstance(self._runner, LocalRunner)
        self._is_free = is_here and is_floats and not does_more

    def collect(self, actor: Actor, quota: Quota) -> Steps:
        is_plain = self._is_free and self._runner.view.action_mask is None
        if not is_plain or (act := self._learner.acting_alone()) is None:
            return super().collect(actor, quota)
        rows: list[tuple[Any, ...]] = []
        try:
            self._play(cast(LocalRunner, self._runner), act, quota.ticks, rows)
        except EnvFailure as failure:
            failure.env = 0
            raise self._last_failure(failure) from failure
        finally:
            self._turns += [_as_turn(rows)] if rows else []
        with self._dataset.stopwatch.timing("storing"):
            return self._take_steps()

    def _play(
        self, runner: LocalRunner, act: Callable[..., int], ticks: int, rows: list[tuple[Any, ...]]
    ) -> None:
        (env,), count, steps = runner.copies, self._clock.count_steps, self._ranks.size
        obs, acting = runner.view.obs[0, ...], 0.0
        began = perf_counter()
        for _ in range(ticks):
            before = perf_counter()
            action = act(obs, not env.length)
            acting += perf_counter() - before
            shown, _, reward, terminated, truncated, episode, events = env.play(env.decode(action))
            env.follow((action,), episode is not None)
            try:
                next_obs = env.read_observation(shown)
            except BadOutput as error:
                raise failure_of(error, "step") from error
            rows.append((obs, action, reward, next_obs, terminated, truncated))
            count(steps)
            obs = next_obs if episode is None else env.obs
            if episode or events:
                ended, told = {0: episode} if episode else {}, [(0, x) for x in events]
                self._note(idle_tick(runner.view)._replace(episodes=ended, events=told), None)
        runner.look()
        self._dataset.stopwatch.add("environment", began + acting)
        self._dataset.stopwatch.add("acting", perf_counter() - acting)


def _as_turn(rows: list[tuple[Any, ...]]) -> Turn:
    """Consecutive steps of one environment join like the rows of one step of several."""
    obs, action, reward, next_obs, terminated, truncated = map(np.array, zip(*rows, strict=True))
    tick = Tick(next_obs, None, reward, terminated, truncated, None, {}, ())
    return Turn(View(obs, None, None), Actions(action), tick)
