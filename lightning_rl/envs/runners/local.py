"""Copies of a single environment, stepped one after another in this process."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np
from gymnasium.spaces import Discrete
from gymnasium.vector import VectorEnv

from lightning_rl.core import nested
from lightning_rl.core.actions import action_decoder, is_mixed
from lightning_rl.core.errors import UsageError
from lightning_rl.envs.building.make import close_env, make_copy
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.curriculum.messages import Answer, Message
from lightning_rl.envs.reading.readers import BadOutput, blame_row
from lightning_rl.envs.records import (
    EnvFailure,
    Episode,
    LostEpisode,
    Tick,
    View,
    failure_of,
    stack_views,
)
from lightning_rl.envs.runners.batched import VectorRunner
from lightning_rl.envs.runners.checked_env import CheckedEnv
from lightning_rl.envs.runners.restarts import rebuilt
from lightning_rl.envs.runners.restorable import RestorableEnv
from lightning_rl.envs.state import global_generators

Copy = TypeVar("Copy", bound=CheckedEnv)
# With one environment, the constructors of named tuples would be a tenth of a step.
_new = tuple.__new__


class Copies(Generic[Copy]):
    """A copy whose episode has ended stays there until `reset`, as playing needs."""

    view: View
    has_idle_rows = False

    def __init__(self, envs: Sequence[Copy]) -> None:
        self.copies, self.env, self.size = list(envs), envs[0].env, len(envs)
        self._config = envs[0].config
        self._decode = action_decoder(
            self.env.action_space, self._config.action_range, batched=True
        )
        self._never = np.zeros(self.size, bool)
        self._never.flags.writeable = False
        self._is_mixed = is_mixed(self.env.action_space)
        self._takes_integers = isinstance(space := self.env.action_space, Discrete)
        self._takes_indices = isinstance(space, Discrete) and not space.start

    def reset(self, seed: int) -> None:
        for row, env in enumerate(self.copies):
            env.reset(seed + row)
        self.look()

    def step(self, action: np.ndarray) -> Tick:
        steps: list[tuple[Any, ...]] = []
        try:
            self._play(action, steps)
        except EnvFailure as failure:
            failure.env = len(steps)
            raise
        # `strict` would double the cost of this, at every step.
        obs, masks, reward, terminated, truncated, episodes, events = zip(*steps)  # noqa: B905
        next_obs, mask = self._checked(obs), None if masks[0] is None else np.array(masks)
        rewards = np.array(np.broadcast_arrays(*reward) if self.has_idle_rows else reward)
        self.view = _new(View, (next_obs, mask, np.zeros(self.size, bool)))
        signals = np.array([env.signals for env in self.copies]) if self._config.signals else None
        if not (self.has_idle_rows or True in terminated or any(episodes) or any(events)):
            no = self._never
            return _new(Tick, (next_obs, mask, rewards, no, no, None, {}, (), {}, (), signals))
        return Tick(
            *(next_obs, mask, rewards, np.array(terminated), np.array(truncated), None),
            {row: x for row, x in enumerate(episodes) if x},
            [(row, x) for row, some in enumerate(events) for x in some] if any(events) else (),
            signals=signals,
        )

    def look(self) -> None:
        """Bring `view` up to date with the copies."""
        self.view = stack_views([env.view for env in self.copies])

    def episode(self, row: int) -> Episode:
        """Return a row's episode so far."""
        return self.copies[row].episode(finished=False)

    def render(self) -> Any:
        return self.copies[0].env.render()

    def close(self) -> None:
        for env in self.copies:
            env.close()

    def _play(self, action: np.ndarray, steps: list[tuple[Any, ...]]) -> None:
        steps.extend(map(CheckedEnv.play, self.copies, self._members(action)))

    def _members(self, action: np.ndarray) -> Any:
        if self._takes_indices and action.dtype.kind == "i" and action.ndim == 1:
            return action.tolist()
        if self._is_mixed:
            return map(self.copies[0].decode, action)
        members = self._decode(action)
        return members.tolist() if self._takes_integers else map(np.asarray, members)

    def _checked(self, obs: Sequence[nested.Tree]) -> nested.Tree:
        first = self.copies[0]
        if first.has_parts:
            return nested.join(obs)
        try:
            try:
                return first.read_observation(obs, (self.size,))
            except (BadOutput, ValueError):
                blame_row(first.read_observation, enumerate(obs))
                raise
        except BadOutput as error:
            raise failure_of(error, "step") from error


class LocalRunner(Copies[RestorableEnv]):
    """A `Runner` with one copy for each seed.

    Args:
        first: A copy that has been made already.
        first_number: That of the first copy, among those of all workers and ranks.
    """

    def __init__(
        self, config: EnvConfig, seeds: Sequence[int], first: Any = None, first_number: int = 0
    ) -> None:
        self._first_seed, self._first_number = seeds[0], first_number
        self.has_idle_rows = config.max_restarts > 0
        self._lost: dict[int, Episode] = {}
        self._failures: list[EnvFailure] = []
        envs: list[RestorableEnv] = []
        with ExitStack() as opened:
            for number, seed in enumerate(seeds, first_number):
                env = make_copy(config, number) if envs or first is None else first
                envs.append(RestorableEnv(config, seed, env))
                opened.callback(envs[-1].close)
            super().__init__(envs)
            opened.pop_all()

    def start(self) -> None:
        global_generators.seed(self._first_seed)
        for row, env in enumerate(self.copies):
            try:
                env.start_episode()
            except EnvFailure as failure:
                failure.env = row
                raise
        self.look()

    def step(self, action: np.ndarray) -> Tick:
        if self.has_idle_rows:
            self._lost, self._failures = {}, []
        tick = Copies.step(self, action)
        if tick.episodes or self._lost:
            rows = [*tick.episodes, *self._lost]
            fresh = [(self.copies[row].obs, self.copies[row].mask, True) for row in rows]
            self.view = View(*nested.with_rows(self.view, rows, nested.join(fresh)))
        if not self.has_idle_rows:
            return tick
        valid = np.ones(self.size, bool)
        valid[list(self._lost)] = False
        return tick._replace(valid=valid, lost=self._lost, restarts=self._failures)

    def tell(self, message: Message) -> list[Answer]:
        return [env.tell(message) for env in self.copies]

    def state_dict(self) -> list[dict[str, Any]]:
        states = [env.state_dict() | {global_generators.KEY: None} for env in self.copies]
        states[0][global_generators.KEY] = global_generators.save()
        return states

    def load_state_dict(self, states: Sequence[dict[str, Any]]) -> list[LostEpisode | None]:
        lost = [env.load_state_dict(state) for env, state in zip(self.copies, states, strict=True)]
        global_generators.load(states[0][global_generators.KEY])
        self.look()
        return lost

    def _play(self, action: np.ndarray, steps: list[tuple[Any, ...]]) -> None:
        members = self._members(action)
        is_plain = self._takes_indices and type(members) is list
        chosen = zip(members) if is_plain else action.reshape(self.size, -1).tolist()
        if self.has_idle_rows:
            steps.extend(map(self._play_or_restart, range(self.size), chosen, members))
            return
        for env, numbers, member in zip(self.copies, chosen, members):  # noqa: B905
            step = env.play(member)
            env.follow(numbers, step[5] is not None)
            steps.append(step)

    def _play_or_restart(self, row: int, numbers: Any, member: Any) -> tuple[Any, ...]:
        env, step = self.copies[row], None
        so_far = env.episode(finished=False)
        try:
            step = env.checked_play(member)
            env.follow(numbers, step.episode is not None)
        except EnvFailure as failure:
            failure.env = row
            self._failures.append(failure)
            env.close()
            signals = env.signals
            build = partial(self._successor, row)
            self.copies[row] = env = rebuilt(build, self._failures, self._config.max_restarts)
            env.signals = signals
        if step is not None:  # Only the reset after it can have failed.
            return step
        self._lost[row] = so_far
        return env.obs, env.mask, 0.0, False, False, None, ()

    def _successor(self, row: int) -> RestorableEnv:
        env = RestorableEnv(self._config, 0, make_copy(self._config, self._first_number + row))
        with ExitStack() as opened:
            opened.callback(env.close)
            env.take_over_from(self.copies[row])
            env.start_episode()
            opened.pop_all()
        return env


def open_here(
    config: EnvConfig, seeds: Sequence[int], first_number: int
) -> LocalRunner | VectorRunner:
    """Make a row for each seed in this process, which is the trainer's or a worker's."""
    env = make_copy(config, first_number)
    if not isinstance(env, VectorEnv):
        return LocalRunner(config, seeds, env, first_number)
    if env.num_envs != len(seeds):
        close_env(env)
        raise UsageError(
            f"Each of data.env.workers makes a simulator of its own, but {config.name} gave "
            f"{env.num_envs} rows for a share of {len(seeds)}. Let it take num_envs, and set "
            "data.env.vectorized; or use at most one worker."
        )
    return VectorRunner(config, env, seeds[0], first_number)
