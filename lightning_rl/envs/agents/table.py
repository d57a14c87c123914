"""A PettingZoo environment as one Gymnasium environment, which is stepped and saved as any is."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, cast

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Tuple, flatdim, flatten
from gymnasium.vector.utils import batch_space

from lightning_rl.core import nested
from lightning_rl.core.actions import action_decoder, discrete_counts, joined_mask
from lightning_rl.core.errors import UsageError
from lightning_rl.core.spaces import Roster
from lightning_rl.envs.agents.config import WithState
from lightning_rl.envs.agents.seats import (
    ABSENT,
    GONE,
    LEGAL,
    MOVES,
    SEEN,
    STARTS,
    STATE,
    STATUS,
    TERMINATED,
    TRUNCATED,
    WAITS,
    Seats,
)
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.reading import readers
from lightning_rl.envs.reading.readers import BadOutput
from lightning_rl.envs.state.seeding import is_verified

# What each status becomes as a tick begins.
_NEXT_STATUS = np.array([ABSENT, WAITS, WAITS, WAITS, GONE, GONE, GONE], np.int8)
_MASK = "action_mask"


def is_game(env: Any) -> bool:
    """Whether `env` is PettingZoo's, which is not imported for the question."""
    zoo = sys.modules.get("pettingzoo")
    return zoo is not None and isinstance(env, zoo.AECEnv | zoo.ParallelEnv)


def table_for(game: Any, config: EnvConfig) -> "Table":
    takes_turns = isinstance(game, sys.modules["pettingzoo"].AECEnv)
    return (_InTurns if takes_turns else _AllAtOnce)(game, config)


class Table(gym.Env[Any, Any], ABC):
    """A step takes an action for every agent, and plays those of the agents that must move.

    Its observation holds what each agent saw last, its legal actions and its status. Its reward has
    an entry for each agent. The episode ends when no agent is left.

    Attributes:
        game: the PettingZoo environment.
    """

    takes_turns: bool

    def __init__(self, game: Any, config: EnvConfig) -> None:
        # The first is for saving, which looks only a few attributes deep.
        self.simulator, self.game = game.unwrapped, game
        self.metadata = dict(getattr(game, "metadata", {}))
        self.is_verified = is_verified(game) and is_verified(self.simulator)
        self._ids = list(getattr(game, "possible_agents", None) or ())
        self._seat_by_id = {agent: seat for seat, agent in enumerate(self._ids)}
        self.seats = seats = Seats(self._roster(config))
        self._readers = [readers.observation_reader(x) for x in seats.roster.observations]
        self._counts = [discrete_counts(space) for space in seats.roster.actions]
        self._finds_masks = config.find_masks is not False
        self._info_keys = (readers.SUCCESS_KEY, *config.info_keys)
        self._joins_state = getattr(game, "state_space", None) is None
        self.state_space = self._state_space() if isinstance(config, WithState) else None
        self._read_state = (
            None if self.state_space is None else readers.observation_reader(self.state_space)
        )
        self._blank = nested.join([seats.blank] * seats.count)
        self.has_masks = False

        seen = {key: batch_space(space, seats.count) for key, space in seats.kinds.items()}
        parts: dict[str, Any] = {
            SEEN: Dict(seen),
            STATUS: Box(ABSENT, GONE, (seats.count,), np.int8),
        }
        if seats.own_actions is not None:
            parts[LEGAL] = Box(0, 1, seats.own_actions.shape, cast(Any, np.bool_))
        if self.state_space is not None:
            parts[STATE] = self.state_space
        self.observation_space, self.action_space = Dict(parts), Tuple(seats.roster.actions)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        count, self._seen = self.seats.count, nested.map_leaves(np.copy, self._blank)
        self._columns = {key: nested.leaves(x) for key, x in self._seen.items()}
        self._legal = None if self.seats.own_actions is None else self.seats.own_actions.copy()
        self._status = np.full(count, ABSENT, np.int8)
        self._rewards, self._returns = np.zeros((2, count))
        self._reported: dict[str, dict[int, float]] = {}
        self._begin(seed)
        if not self._movers():
            raise BadOutput("env.agents has no agent that can move after reset")
        return self._observation(), {}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        actions = {self._ids[seat]: action[seat] for seat in self._movers()}
        self._status = _NEXT_STATUS[self._status]
        self._play(actions)
        rewards, self._rewards = self._rewards, np.zeros(self.seats.count)
        self._returns += rewards
        is_over = not self._movers()
        is_cut = is_over and TRUNCATED in self._status
        return self._observation(), rewards, is_over and not is_cut, is_cut, self._info()

    def render(self) -> Any:
        return self.game.render()

    def close(self) -> None:
        self.game.close()

    @abstractmethod
    def _begin(self, seed: int | None) -> None: ...

    @abstractmethod
    def _play(self, actions: dict[Any, Any]) -> None: ...

    def _roster(self, config: EnvConfig) -> Roster:
        names = tuple(map(str, self._ids))
        if not names or len(set(names)) < len(names):
            raise UsageError(
                f"data.env.id={config.name!r} has possible_agents={self._ids}. In __init__, set it "
                "to a list with each agent that can ever take part, once."
            )
        if config.reward_weights is not None or config.vectorized:
            key = "vectorized" if config.vectorized else "reward_weights"
            raise UsageError(f"data.env.{key} is not for a PettingZoo environment. Remove it.")
        try:
            observations = tuple(map(self.game.observation_space, self._ids))
            actions = tuple(map(self.game.action_space, self._ids))
        except (AttributeError, KeyError, TypeError) as error:
            raise UsageError(
                f"data.env.id={config.name!r} needs the methods observation_space(agent) and "
                f"action_space(agent), for each of its possible_agents ({error!r})."
            ) from error
        for space in actions:
            action_decoder(space)
        return Roster(names, observations, actions, self.takes_turns)

    def _state_space(self) -> gym.Space[Any]:
        if not self._joins_state:
            return self.game.state_space  # type: ignore[no-any-return]
        return Box(-np.inf, np.inf, (sum(map(flatdim, self.seats.roster.observations)),))

    def _movers(self) -> list[int]:
        return [seat for seat, x in enumerate(self._status.tolist()) if x in (STARTS, MOVES)]

    def _seat(self, agent: Any) -> int:
        if agent not in self._seat_by_id:
            raise BadOutput(f"the agent {agent!r} is not among possible_agents, {self._ids}")
        return self._seat_by_id[agent]

    def _pay(self, agent: Any, reward: Any) -> float:
        reward = readers.read_reward(reward, f"the reward of {agent}")
        if not isinstance(reward, float):
            raise BadOutput(f"the reward of {agent} is {reward}, but must be one number")
        self._rewards[self._seat(agent)] += reward
        return reward

    def _show(self, agent: Any, obs: Any, info: Any, terminated: Any, truncated: Any) -> None:
        """Take in an agent that must move or has just ended. An illegal move may set both ends."""
        seat, info = self._seat(agent), info or {}
        move = STARTS if self._status[seat] == ABSENT else MOVES
        self._status[seat] = TERMINATED if terminated else TRUNCATED if truncated else move
        for key in self._info_keys if info else ():
            if (number := readers.as_number(info.get(key))) is not None:
                self._reported.setdefault(key, {})[seat] = number
        if obs is None and terminated:  # Nothing follows, so nothing needs it.
            return
        if obs is None:
            raise BadOutput(f"there is no observation for {agent}, which has not terminated")
        try:
            self._note_observation(seat, obs)
            if self._legal is not None and not terminated:
                self._note_mask(seat, obs, info, may_be_empty=truncated)
        except BadOutput as error:
            raise BadOutput(f"for {agent}, {error}") from error

    def _note_observation(self, seat: int, obs: Any) -> None:
        columns = self._columns[self.seats.keys[seat]]
        for column, leaf in zip(columns, nested.leaves(self._readers[seat](obs)), strict=True):
            column[seat] = leaf

    def _note_mask(self, seat: int, obs: Any, info: Any, *, may_be_empty: bool) -> None:
        assert self._legal is not None
        mask, counts = info.get(_MASK), self._counts[seat]
        if mask is None and self._finds_masks and isinstance(obs, Mapping):
            mask = obs.get(_MASK)
        if mask is not None:
            mask, self.has_masks = joined_mask(mask, self.seats.roster.actions[seat]), True
        is_open = mask is None or (may_be_empty and not any(map(np.any, mask)))
        self._legal[seat, : sum(counts)] = True if is_open else readers.read_mask(mask, counts)

    def _observation(self) -> dict[str, Any]:
        shown = {SEEN: self._seen, STATUS: self._status}
        if self._legal is not None:
            shown[LEGAL] = self._legal
        if self._read_state is not None:
            shown[STATE] = self._joined_observations() if self._joins_state else self._state()
        return shown

    def _state(self) -> Any:
        assert self._read_state is not None
        try:
            return self._read_state(self.game.state())
        except BadOutput as error:
            raise BadOutput(f"state() does not fit state_space: {error}") from error

    def _joined_observations(self) -> np.ndarray:
        """Each agent's latest, or zeros for one that is not there."""
        parts = [
            np.asarray(flatten(space, nested.take_rows(self._seen[key], seat)))
            * (status not in (ABSENT, GONE))
            for seat, (space, key, status) in enumerate(
                zip(self.seats.roster.observations, self.seats.keys, self._status, strict=True)
            )
        ]
        return np.concatenate(parts, dtype=np.float32)

    def _info(self) -> dict[str, Any]:
        """An agent has a return once it has taken part. Other numbers are means over the agents."""
        states = zip(self.seats.names, self._returns.tolist(), self._status.tolist(), strict=True)
        returns = {return_name(name): x for name, x, status in states if status != ABSENT}
        means = {key: sum(x.values()) / len(x) for key, x in self._reported.items()}
        return means | {"episode_metrics": returns}


def return_name(agent: str) -> str:
    """Return the name of an agent's return among an episode's details."""
    return readers.column_name(f"return_{agent}")


class _AllAtOnce(Table):
    takes_turns = False

    def _begin(self, seed: int | None) -> None:
        result = self.game.reset(seed=seed)
        observations, infos = _dicts(result, "reset", ("observations", "infos"))
        for agent in self.game.agents:
            self._show(agent, observations.get(agent), infos.get(agent), False, False)

    def _play(self, actions: dict[Any, Any]) -> None:
        names = ("observations", "rewards", "terminations", "truncations", "infos")
        moved, result = list(actions), _dicts(self.game.step(actions), "step", names)
        observations, rewards, terminations, truncations, infos = result
        for agent, reward in rewards.items():
            self._pay(agent, reward)
        staying = set(self.game.agents)
        for agent in dict.fromkeys([*moved, *self.game.agents]):
            if agent in moved and not all(agent in x for x in result[1:4]):
                raise BadOutput(
                    f"step gives no reward, termination or truncation for {agent}, which acted"
                )
            ends = terminations.get(agent), truncations.get(agent)
            if any(ends) and agent in staying:
                raise BadOutput(f"{agent} has ended, so step must remove it from env.agents")
            if not any(ends) and agent not in staying:
                raise BadOutput(f"{agent} left env.agents, but is neither terminated nor truncated")
            self._show(agent, observations.get(agent), infos.get(agent), *ends)


class _InTurns(Table):
    takes_turns = True

    def _begin(self, seed: int | None) -> None:
        self.game.reset(seed=seed)
        self._unclaimed = [0.0] * self.seats.count
        self._advance()

    def _play(self, actions: dict[Any, Any]) -> None:
        self.game.step(*actions.values())
        self._advance()
        staying = self.game.agents
        for agent, status in zip(self._ids, self._status.tolist(), strict=True):
            if status == WAITS and agent not in staying:
                raise BadOutput(
                    f"{agent} left env.agents without a last turn. An agent that ends "
                    "must stay until it is selected and given None; see AECEnv._was_dead_step"
                )

    def _advance(self) -> None:
        """Go on to the next agent that must move, past the last turns of those that have ended."""
        game = self.game
        while True:
            for agent, reward in game.rewards.items():
                self._unclaimed[self._seat(agent)] += self._pay(agent, reward)
            if not game.agents:
                return
            agent = game.agent_selection
            obs, reward, terminated, truncated, info = game.last()
            self._claim(agent, reward)
            self._show(agent, obs, info, terminated, truncated)
            if not (terminated or truncated):
                return
            game.step(None)
            if agent in game.agents:
                raise BadOutput(
                    f"{agent} has ended, so step(None) must remove it from env.agents; call "
                    "self._was_dead_step(action)"
                )

    def _claim(self, agent: Any, reward: Any) -> None:
        """Where the two accounts of its reward disagree, nothing tells which is meant."""
        seat = self._seat(agent)
        earned, self._unclaimed[seat] = self._unclaimed[seat], 0.0
        if not math.isclose(reward, earned, rel_tol=1e-4, abs_tol=1e-4):
            raise BadOutput(
                f"last() gives {agent} a reward of {reward}, but env.rewards has paid it {earned} "
                "since its turn before. In each step, set the mover's _cumulative_rewards to 0, "
                "set every entry of rewards, and then call self._accumulate_rewards()"
            )


def _dicts(result: Any, call: str, names: tuple[str, ...]) -> Any:
    is_listed = isinstance(result, tuple | list) and len(result) == len(names)
    if not (is_listed and all(isinstance(part, Mapping) for part in result)):
        raise BadOutput(f"{call} must return ({', '.join(names)}), each a dict by agent")
    return result
