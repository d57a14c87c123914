"""Copies of a single environment, stepped one after another in this process."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, Generic, TypeVar

import numpy as np
from gymnasium.spaces import Discrete

from lightning_rl import nested
from lightning_rl.envs import global_generators
from lightning_rl.envs.checked_env import CheckedEnv
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.readers import BadOutput, blame_row
from lightning_rl.envs.records import (
    EnvFailure,
    Episode,
    LostEpisode,
    Tick,
    View,
    failure_of,
    stack_views,
)
from lightning_rl.envs.restorable import RestorableEnv
from lightning_rl.spaces import action_decoder

Copy = TypeVar("Copy", bound=CheckedEnv)


class Copies(Generic[Copy]):
    """A copy whose episode has ended stays there until `reset`, as playing needs."""

    view: View
    has_idle_rows = False

    def __init__(self, envs: Sequence[Copy]) -> None:
        self._envs, self.env, self.size = envs, envs[0].env, len(envs)
        self._decode = action_decoder(self.env.action_space, batched=True)
        self._takes_integers = isinstance(self.env.action_space, Discrete)

    def reset(self, seed: int) -> None:
        for row, env in enumerate(self._envs):
            env.reset(seed + row)
        self._look()

    def step(self, action: np.ndarray) -> Tick:
        steps: list[tuple[Any, ...]] = []
        try:
            self._play(action, steps)
        except EnvFailure as failure:
            failure.env = len(steps)
            raise
        # `strict` would double the cost of this, at every step.
        obs, masks, reward, terminated, truncated, episodes, events = zip(*steps)  # noqa: B905
        tick = Tick(
            self._checked(obs),
            None if masks[0] is None else np.array(masks),
            np.array(reward),
            np.array(terminated),
            np.array(truncated),
            None,
            {row: x for row, x in enumerate(episodes) if x} if any(episodes) else {},
            [(row, x) for row, some in enumerate(events) for x in some] if any(events) else (),
        )
        self.view = View(tick.next_obs, tick.next_action_mask, np.zeros(self.size, bool))
        return tick

    def episode(self, row: int) -> Episode:
        """Return a row's episode so far."""
        return self._envs[row].episode(finished=False)

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _play(self, action: np.ndarray, steps: list[tuple[Any, ...]]) -> None:
        steps.extend(map(CheckedEnv.play, self._envs, self._members(action)))

    def _members(self, action: np.ndarray) -> Any:
        members = self._decode(action)
        return members.tolist() if self._takes_integers else map(np.asarray, members)

    def _look(self) -> None:
        self.view = stack_views([env.view for env in self._envs])

    def _checked(self, obs: Sequence[nested.Tree]) -> nested.Tree:
        first = self._envs[0]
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
    """A `Runner` with one copy for each seed. `first` is one that has been made already."""

    def __init__(self, config: EnvConfig, seeds: Sequence[int], first: Any = None) -> None:
        self._first_seed = seeds[0]
        envs: list[RestorableEnv] = []
        with ExitStack() as opened:
            for seed in seeds:
                envs.append(RestorableEnv(config, seed, None if envs else first))
                opened.callback(envs[-1].close)
            super().__init__(envs)
            opened.pop_all()

    def start(self) -> None:
        global_generators.seed(self._first_seed)
        for row, env in enumerate(self._envs):
            try:
                env.start_episode()
            except EnvFailure as failure:
                failure.env = row
                raise
        self._look()

    def step(self, action: np.ndarray) -> Tick:
        tick = super().step(action)
        if tick.episodes:
            rows = list(tick.episodes)
            fresh = [(self._envs[row].obs, self._envs[row].mask, True) for row in rows]
            self.view = View(*nested.with_rows(self.view, rows, nested.join(fresh)))
        return tick

    def state_dict(self) -> list[dict[str, Any]]:
        states = [env.state_dict() | {global_generators.KEY: None} for env in self._envs]
        states[0][global_generators.KEY] = global_generators.save()
        return states

    def load_state_dict(self, states: Sequence[dict[str, Any]]) -> list[LostEpisode | None]:
        lost = [env.load_state_dict(state) for env, state in zip(self._envs, states, strict=True)]
        global_generators.load(states[0][global_generators.KEY])
        self._look()
        return lost

    def _play(self, action: np.ndarray, steps: list[tuple[Any, ...]]) -> None:
        for env, chosen, member in zip(self._envs, action.tolist(), self._members(action)):  # noqa: B905
            step = env.play(member)
            env.follow(chosen, step[5] is not None)
            steps.append(step)
