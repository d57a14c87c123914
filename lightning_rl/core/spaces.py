"""An environment's spaces, what their parts are called, and their plain form for checkpoints."""

import operator
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, cast

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Tuple

from lightning_rl.core import nested
from lightning_rl.core.actions import action_parts, middle_and_reach
from lightning_rl.core.entities import DEFAULT_MAX_ENTITIES, Entities
from lightning_rl.core.errors import UsageError

LEAF_SPACES = (Box, Discrete, MultiDiscrete, MultiBinary)
# The key of a learner's observation that says which of several agents it is.
AGENT = "agent"
_OWN_SPACES = ("observations", "actions")


@dataclass(frozen=True)
class Names:
    """Each is empty where nothing is known, and the methods then give a number.

    Attributes:
        actions: for each branch, its actions.
        observations: the entries of a vector observation.
    """

    actions: tuple[tuple[str, ...], ...] = ()
    branches: tuple[str, ...] = ()
    objectives: tuple[str, ...] = ()
    observations: tuple[str, ...] = ()

    def action(self, branch: int, index: int) -> str:
        return self.actions[branch][index] if self.actions else str(index)

    def branch(self, k: int) -> str:
        return self.branches[k] if self.branches else f"branch {k}"

    def objective(self, k: int) -> str:
        return self.objectives[k] if self.objectives else f"objective {k}"

    def observation(self, k: int) -> str:
        return self.observations[k] if self.observations else f"observation[{k}]"


@dataclass(frozen=True)
class Roster:
    """The agents of an environment that has several, each with its own spaces.

    Attributes:
        has_masks: whether the environment gives action masks of its own.
        policies: the name of each one's policy, or None where it is fixed. Empty if they share one.
    """

    names: tuple[str, ...]
    observations: tuple[gym.Space[Any], ...]
    actions: tuple[gym.Space[Any], ...]
    takes_turns: bool = field(compare=False)
    has_masks: bool = field(default=False, compare=False)
    policies: tuple[str | None, ...] = field(default=(), compare=False)

    @property
    def policy_names(self) -> list[str]:
        return list(dict.fromkeys(name for name in self.policies if name is not None))

    @property
    def policy_numbers(self) -> list[int]:
        """Each agent's policy among `policy_names`. A fixed one has the first."""
        names = self.policy_names
        return [
            0 if x is None else names.index(x) for x in self.policies or [None] * len(self.names)
        ]

    def to_plain(self) -> dict[str, Any]:
        spaces = {x: list(map(space_to_plain, getattr(self, x))) for x in _OWN_SPACES}
        return vars(self) | spaces | {"names": list(self.names), "policies": list(self.policies)}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Roster":
        spaces = {x: tuple(map(_from_plain, plain[x])) for x in _OWN_SPACES}
        lists = {x: tuple(plain[x]) for x in ("names", "policies")}
        fields: dict[str, Any] = {**plain, **spaces, **lists}
        return cls(**fields)


@dataclass(frozen=True)
class Spaces:
    """What an algorithm knows of its environment.

    Attributes:
        objectives: the length of its reward.
        history_steps: how many earlier steps its wrappers show in an observation.
        batch_size: the environments of a batched simulator, or None for a single one.
        action_range: `EnvConfig.action_range`.
        finds_masks: whether its masks come from elsewhere than `info`.
        names: what its actions, objectives and observations are called.
        agents: if it has several. `observation` and `action` are then those that fit them all.

    Examples:
        >>> rl.DQN().build_for(rl.Spaces(gym.spaces.Box(-1, 1, (4,)), gym.spaces.Discrete(2)))
    """

    observation: gym.Space[Any]
    action: gym.Space[Any]
    objectives: int = 1
    history_steps: int = field(default=0, compare=False)
    batch_size: int | None = field(default=None, compare=False)
    action_range: Any = field(default=None, compare=False)
    finds_masks: bool = field(default=False, compare=False)
    names: Names = field(default_factory=Names, compare=False)
    agents: Roster | None = None

    def to_plain(self) -> dict[str, Any]:
        return {
            "observation": space_to_plain(self.observation),
            "action": space_to_plain(self.action),
            "objectives": self.objectives,
        } | ({"agents": self.agents.to_plain()} if self.agents else {})

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Spaces":
        observation, action = _from_plain(plain["observation"]), _from_plain(plain["action"])
        agents = Roster.from_plain(plain["agents"]) if "agents" in plain else None
        return cls(observation, action, plain["objectives"], agents=agents)


def as_space(key: str, given: Any) -> gym.Space[Any]:
    """Take a space, or its plain form such as `{kind: Discrete, n: 3}`."""
    try:
        return given if isinstance(given, gym.Space) else _from_plain(given)
    except (AssertionError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise UsageError(
            f"{key}={given!r} is not a space. Give one such as {{kind: Discrete, n: 3}} or "
            "{kind: Box, low: -1, high: 1, shape: [2]}."
        ) from error


def leaf_spaces(space: gym.Space[Any], name: str = "observation") -> nested.Tree:
    """Return `space` as a tree of its leaf spaces, refusing any that is not a fixed array."""
    if isinstance(space, Dict) and len(space):
        return {key: leaf_spaces(part, f"{name}[{key!r}]") for key, part in space.items()}
    if isinstance(space, Tuple) and len(space):
        return tuple(leaf_spaces(part, f"{name}[{i}]") for i, part in enumerate(space))
    if isinstance(space, LEAF_SPACES):
        return space
    if isinstance(space, Sequence):
        raise UsageError(
            f"The space of {name} is {space}. A Sequence cannot be inside another, nor in the "
            "observations of several agents. Pad it to a Box with a wrapper."
        )
    raise UsageError(
        f"The space of {name} is {space}, which no algorithm can read. Use Box, Discrete, "
        "MultiDiscrete, MultiBinary, or a Dict, Tuple or Sequence of them; gymnasium."
        "wrappers.FilterObservation in data.env.wrappers drops a key."
    )


def padded(space: gym.Space[Any], limit: int = DEFAULT_MAX_ENTITIES) -> gym.Space[Any]:
    """Return `space` with each `Sequence` as `Entities`."""

    def pad(leaf: Any) -> Any:
        if not isinstance(leaf, Sequence):
            return leaf
        leaf_spaces(leaf.feature_space, "an entity")
        return Entities(leaf, limit)

    return _with_leaves(space, pad)


def unpadded(space: gym.Space[Any]) -> gym.Space[Any]:
    return _with_leaves(space, lambda leaf: leaf.sequence if isinstance(leaf, Entities) else leaf)


def _with_leaves(space: Any, change: Callable[[Any], Any]) -> gym.Space[Any]:
    """Return `space` itself if no leaf changes."""
    if not isinstance(space, Dict | Tuple):
        return cast("gym.Space[Any]", change(space))
    old = list(space.values() if isinstance(space, Dict) else space)
    new = [_with_leaves(part, change) for part in old]
    if all(map(operator.is_, old, new)):
        return space
    return Dict(list(zip(space, new, strict=True))) if isinstance(space, Dict) else Tuple(new)


def without_keys(space: gym.Space[Any], keys: Collection[str]) -> gym.Space[Any]:
    if not keys:
        return space
    parts = space.spaces if isinstance(space, Dict) else {}
    if not set(keys) < parts.keys():
        raise UsageError(
            f"model.critic_keys={list(keys)} must be some of the keys of a Dict observation, and "
            f"not all. The observation has {list(parts) or 'none'}."
        )
    return Dict([(key, part) for key, part in parts.items() if key not in keys])


def example_observation(space: gym.Space[Any]) -> nested.Tree:
    """Return an observation with the shapes and dtypes of `space`."""
    return nested.map_leaves(
        lambda leaf: np.full(leaf.shape, getattr(leaf, "start", 0), leaf.dtype), leaf_spaces(space)
    )


def are_alike(first: gym.Space[Any], second: gym.Space[Any]) -> bool:
    """Whether they hold arrays of the same shapes and dtypes."""
    return bool(_without_bounds(space_to_plain(first)) == _without_bounds(space_to_plain(second)))


def require_same_meaning(
    made_for: Spaces, given: Spaces, source: str, place: str = "The environment"
) -> None:
    """Refuse spaces on which the policy of `source` would misread what it sees, or be misread."""
    if made_for.agents and given.agents:
        _require_same_agents(made_for.agents, given.agents, source, place)
    for name, layout in (("observation", _observed), ("action", _acted)):
        then, now = (getattr(spaces, name) for spaces in (made_for, given))
        if layout(then) != layout(now):
            raise UsageError(
                f"{place} has the {name} space {now}, but {source} was made for {then}. They must "
                "agree."
            )
    for parts in zip(*(action_parts(x.action) for x in (made_for, given)), strict=True):
        if isinstance(parts[0].space, Box):
            then, now = (
                _ends(part.space, x.action_range)
                for part, x in zip(parts, (made_for, given), strict=True)
            )
            if not np.all(np.abs(then - now) <= 1e-6 * (then[1] - then[0])):
                raise UsageError(
                    f"{place} has the action space {given.action}, whose actions go from "
                    f"{_bound(now[0])} to {_bound(now[1])}, but {source} was made for "
                    f"{_bound(then[0])} to {_bound(then[1])}, and its actions would be rescaled. "
                    "They must agree, by the bounds or by data.env.action_range."
                )


def _require_same_agents(made_for: Roster, given: Roster, source: str, place: str) -> None:
    if made_for.names != given.names:
        raise UsageError(
            f"{place} has the agents {list(given.names)}, but {source} was made for "
            f"{list(made_for.names)}. They must agree."
        )
    for seat, name in enumerate(given.names):
        then, now = (Spaces(x.observations[seat], x.actions[seat]) for x in (made_for, given))
        require_same_meaning(then, now, source, f"{place}'s agent {name}")


def _observed(space: gym.Space[Any]) -> Any:
    """The same weights read any number of entities."""
    return _without_bounds(space_to_plain(padded(unpadded(space))), any_float=True)


def _acted(space: gym.Space[Any]) -> Any:
    """The order of a Dict counts, as it is that of the action's columns."""
    return [(part.path, _observed(part.space)) for part in action_parts(space)]


def _ends(space: Box, action_range: Any) -> np.ndarray:
    middle, reach = middle_and_reach(space, action_range)
    return np.stack([middle - reach, middle + reach])


def _without_bounds(plain: Any, *, any_float: bool = False) -> Any:
    if isinstance(plain, list):
        return [_without_bounds(item, any_float=any_float) for item in plain]
    if not isinstance(plain, dict):
        return plain
    dropped = ["low", "high"] * (plain.get("kind") == "Box")
    dropped += ["dtype"] * (any_float and str(plain.get("dtype")).startswith("float"))
    return {
        k: _without_bounds(x, any_float=any_float) for k, x in plain.items() if k not in dropped
    }


def space_to_plain(space: gym.Space[Any]) -> dict[str, Any]:
    if isinstance(space, Dict):
        return {
            "kind": "Dict",
            "spaces": {key: space_to_plain(part) for key, part in space.items()},
        }
    if isinstance(space, Tuple):
        return {"kind": "Tuple", "spaces": [space_to_plain(part) for part in space]}
    if isinstance(space, Sequence):
        entity = space_to_plain(space.feature_space)
        return {"kind": "Sequence", "entity": entity, "stack": space.stack}
    if isinstance(space, Entities):
        return space_to_plain(space.sequence) | {"limit": space.limit}
    plain: dict[str, Any] = {"dtype": str(space.dtype), "shape": list(space.shape or ())}
    if isinstance(space, Box):
        return plain | {"kind": "Box", "low": _bound(space.low), "high": _bound(space.high)}
    if isinstance(space, Discrete):
        return plain | {"kind": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, MultiDiscrete):
        counts, start = space.nvec.tolist(), space.start.tolist()
        return plain | {"kind": "MultiDiscrete", "n": counts, "start": start}
    return plain | {"kind": "MultiBinary"}


def _bound(values: np.ndarray) -> Any:
    """An image's bound is one number, not a hundred thousand."""
    unique = np.unique(values)
    return unique.item() if len(unique) == 1 else values.tolist()


def _from_plain(plain: dict[str, Any]) -> gym.Space[Any]:
    kind = plain["kind"]
    if kind == "Dict":
        return Dict([(key, _from_plain(part)) for key, part in plain["spaces"].items()])
    if kind == "Tuple":
        return Tuple([_from_plain(part) for part in plain["spaces"]])
    if kind == "Sequence":
        sequence = Sequence(_from_plain(plain["entity"]), stack=plain.get("stack", False))
        return padded(sequence, plain["limit"]) if "limit" in plain else sequence
    dtype = np.dtype(plain.get("dtype", "float32" if kind == "Box" else "int64")).type
    if kind == "Discrete":
        return Discrete(plain["n"], start=plain.get("start", 0), dtype=dtype)
    if kind == "MultiDiscrete":
        return MultiDiscrete(plain["n"], start=plain.get("start"), dtype=dtype)
    shape = tuple(plain["shape"] if "shape" in plain else np.shape(plain["low"]))
    if kind == "Box":
        low = np.full(shape, plain.get("low", -np.inf), dtype)
        return Box(low, np.full(shape, plain.get("high", np.inf), dtype), shape, dtype)
    if kind == "MultiBinary":
        return MultiBinary(shape[0] if len(shape) == 1 else shape)
    raise KeyError(kind)


def require_objectives(spaces: Spaces, count: int) -> None:
    if count != spaces.objectives:
        raise UsageError(
            f"The reward has {count} objective(s), but the environment's reward_space shows "
            f"{spaces.objectives}. Give it one that fits."
        )
