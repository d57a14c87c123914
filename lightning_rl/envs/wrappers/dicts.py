"""Wrappers that rearrange a Dict observation."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

from lightning_rl.core.actions import discrete_counts
from lightning_rl.envs.wrappers.base import Env, ResetResult, StepResult, Wrapper, dict_parts
from lightning_rl.settings import checks


class OwnAndOpponent(Wrapper):
    """Renames two players' entries to "own" and "opp".

    `info[role_key]` names the player whom the agent controls. It is read at every reset, since
    the side may change between episodes.

    Examples:
        >>> import ale_py
        >>> env = rl.Boxing(gym.make("ALE/Boxing-v5"))
        >>> env = rl.OwnAndOpponent(env)
    """

    def __init__(
        self, env: Env, players: Sequence[str] = ("P1", "P2"), role_key: str = "role"
    ) -> None:
        super().__init__(env)
        self._players, self._role_key = checks.names("players", players), role_key
        parts = dict_parts(env, *self._players)
        if len(self._players) != 2 or parts[players[0]] != parts[players[1]]:
            raise ValueError(f"players={players} must be two entries with equal spaces")
        self._own, self._opponent = self._players
        self.observation_space = Dict(self._renamed(parts))

    def reset(self, **kwargs: Any) -> ResetResult:
        obs, info = self.env.reset(**kwargs)
        if (role := info.get(self._role_key)) not in self._players:
            raise ValueError(f"info[{self._role_key!r}] is {role!r}, not one of {self._players}")
        self._own, self._opponent = self._players[:: 1 if role == self._players[0] else -1]
        return self._renamed(obs), info

    def step(self, action: Any) -> StepResult:
        obs, reward, terminated, truncated, info = self.env.step(action)
        return self._renamed(obs), reward, terminated, truncated, info

    def _renamed(self, parts: Mapping[str, Any]) -> dict[str, Any]:
        others = {key: part for key, part in parts.items() if key not in self._players}
        return others | {"own": parts[self._own], "opp": parts[self._opponent]}


class CopyObservation(gym.ObservationWrapper[Any, Any, Any]):
    """Offers the observation under each of `keys`, so that later wrappers can treat them apart.

    Examples:
        >>> env = rl.CopyObservation(gym.make("CartPole-v1"), keys=["now", "history"])
    """

    def __init__(self, env: Env, keys: Sequence[str]) -> None:
        super().__init__(env)
        self._keys = checks.names("keys", keys)
        self.observation_space = Dict(dict.fromkeys(self._keys, env.observation_space))

    def observation(self, observation: Any) -> Any:
        return dict.fromkeys(self._keys, observation)


class FlattenKeys(gym.ObservationWrapper[Any, Any, Any]):
    """Makes nested entries top-level ones: "own" and "health" become "own_health".

    Examples:
        >>> import ale_py
        >>> env = rl.Boxing(gym.make("ALE/Boxing-v5"))
        >>> env = rl.FlattenKeys(env)
    """

    def __init__(self, env: Env, separator: str = "_") -> None:
        super().__init__(env)
        self._separator = separator
        leaves = list(self._flat(dict_parts(env)))
        if len(dict(leaves)) < len(leaves):
            raise ValueError("two entries would get one name. Choose another separator")
        self.observation_space = Dict(dict(leaves))

    def observation(self, observation: Any) -> Any:
        return dict(self._flat(observation))

    def _flat(self, parts: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
        for key, part in parts.items():
            if isinstance(part, Mapping):
                yield from self._flat(part, f"{prefix}{key}{self._separator}")
            else:
                yield f"{prefix}{key}", part


class ScaleAndOneHot(gym.ObservationWrapper[Any, Any, Any]):
    """Scales numbers to [0, 1] by their bounds, and makes discrete ones of over two values one-hot.

    Images of uint8 stay as they are.

    Examples:
        >>> import ale_py
        >>> env = rl.Boxing(gym.make("ALE/Boxing-v5"))
        >>> env = rl.ScaleAndOneHot(rl.FlattenKeys(env))
    """

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.observation_space, self._convert = _scaled(env.observation_space, "observation")

    def observation(self, observation: Any) -> Any:
        return self._convert(observation)


def _scaled(space: Any, name: str) -> tuple[gym.Space[Any], Callable[[Any], Any]]:
    if isinstance(space, Dict):
        parts = {key: _scaled(part, f"{name}[{key!r}]") for key, part in space.items()}
        return (
            Dict({key: part for key, (part, _) in parts.items()}),
            lambda obs: {key: convert(obs[key]) for key, (_, convert) in parts.items()},
        )
    is_image = isinstance(space, Box) and space.dtype == np.uint8 and len(space.shape) > 1
    if is_image or isinstance(space, MultiBinary):
        return space, lambda value: value
    if isinstance(space, Discrete) and space.n <= 2:
        return MultiBinary(1), lambda value: np.array([value - space.start], np.int8)
    if isinstance(space, Discrete | MultiDiscrete):
        return MultiBinary(sum(discrete_counts(space))), one_hot_encoder(space)
    if isinstance(space, Box) and space.is_bounded():
        low, span = space.low.astype(np.float32), space.high.astype(np.float32) - space.low
        span = np.where(span > 0, span, 1).astype(np.float32)
        return Box(0, 1, space.shape), lambda value: (np.float32(value) - low) / span
    raise ValueError(f"{name} is {space}, which is not discrete and has no bounds to scale by")


def one_hot_encoder(space: gym.Space[Any]) -> Callable[[Any], np.ndarray]:
    """Return the function that marks each branch's value among all [C] of a discrete space."""
    counts = discrete_counts(space)
    branch = np.repeat(np.arange(len(counts)), counts)
    starts = np.broadcast_to(np.ravel(getattr(space, "start", 0)), len(counts))
    marked = np.concatenate([np.arange(count) for count in counts]) + starts[branch]
    return lambda value: (np.ravel(value)[branch] == marked).view(np.int8)
