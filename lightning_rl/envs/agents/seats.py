"""Between a table, whose arrays hold all its agents, and a learner, which has a row for each.

With A agents, row `table * A + seat` is one agent at one table. That is also its stream.
"""

from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Tuple

from lightning_rl.core import nested
from lightning_rl.core.actions import action_parts, action_shape, discrete_counts
from lightning_rl.core.errors import UsageError
from lightning_rl.core.spaces import AGENT, Roster, leaf_spaces
from lightning_rl.envs.records import View

# The keys of a learner's observation beside AGENT, and those of a table's.
OBSERVATION, STATE = "observation", "state"
SEEN, LEGAL, STATUS = "seen", "legal", "status"
# An agent's status. It is TERMINATED or TRUNCATED for one tick, and GONE after that.
ABSENT, WAITS, STARTS, MOVES, TERMINATED, TRUNCATED, GONE = range(7)


class Turn(NamedTuple):
    """The `view` of every row, and the rows [rows] whose agents must move now."""

    view: View
    moves: np.ndarray

    def of(self, rows: np.ndarray) -> "Turn":
        """Return the turn of whoever plays `rows`, which are flags [rows]."""
        return Turn(self.view._replace(episode_start=self.view[2] & rows), self.moves & rows)


class Seats:
    """The spaces in which one learner can play every agent.

    Agents that differ in their observations each have a key of their own, which is blank for the
    others. Actions are as many as the widest agent has, and a narrower one uses the first of them.

    Attributes:
        keys: each agent's key in the learner's observation.
        kinds: the space of each key.
        blank: what stands under each key where nothing is seen.
        own_actions: [A, discrete actions] those that each agent has, or None if there are none.
    """

    def __init__(self, roster: Roster) -> None:
        self.roster, self.names, self.count = roster, roster.names, len(roster.names)
        kinds = [x for k, x in enumerate(roster.observations) if x not in roster.observations[:k]]
        keys = [f"{OBSERVATION}_{k}" for k in range(len(kinds))] if kinds[1:] else [OBSERVATION]
        self.kinds = dict(zip(keys, kinds, strict=True))
        self.keys = [keys[kinds.index(space)] for space in roster.observations]
        self.blank = nested.map_leaves(_blank, leaf_spaces(Dict(self.kinds)))
        self.action_space = _common_actions(roster)
        self.width = int(np.prod(action_shape(self.action_space)))
        sizes = np.array([sum(discrete_counts(space)) for space in roster.actions])
        self.own_actions = np.arange(sizes.max()) < sizes[:, None] if sizes.any() else None
        self._columns = _table_columns(roster, self.width)

    def observation_space(self, state: gym.Space[Any] | None) -> Dict:
        parts = {AGENT: Discrete(self.count), **self.kinds}
        return Dict(parts if state is None else parts | {STATE: state})

    def turn(self, tables: nested.Tree) -> Turn:
        """Return the rows of the observations [N, A, ...] of N tables."""
        status = tables[STATUS].ravel()
        rows = len(status)
        obs = nested.map_leaves(lambda x: x.reshape(rows, *x.shape[2:]), tables[SEEN])
        obs[AGENT] = np.arange(rows) % self.count
        if STATE in tables:
            obs[STATE] = nested.map_leaves(lambda x: x.repeat(self.count, axis=0), tables[STATE])
        mask = tables[LEGAL].reshape(rows, -1) if LEGAL in tables else None
        starts = status == STARTS
        return Turn(View(obs, mask, starts), starts | (status == MOVES))

    def table_actions(self, actions: np.ndarray) -> np.ndarray:
        """Turn an algorithm's actions [N * A, ...] into those [N, columns] of N tables."""
        return actions.reshape(-1, self.count * self.width)[:, self._columns]

    def agents_actions(self, actions: np.ndarray) -> np.ndarray:
        """Turn the actions [N, columns] of N tables back into rows [N * A, width]."""
        rows = np.zeros((len(actions), self.count * self.width))
        rows[:, self._columns] = actions
        return rows.reshape(-1, self.width)


def _blank(space: Any) -> np.ndarray:
    """Return the member of `space` that is nearest to zero, or its first."""
    zeros = np.full(space.shape, getattr(space, "start", 0), space.dtype)
    return np.asarray(zeros.clip(space.low, space.high)) if isinstance(space, Box) else zeros


def _common_actions(roster: Roster) -> gym.Space[Any]:
    first, *others = spaces = roster.actions
    if all(space == first for space in others):
        return first
    if all(isinstance(space, Discrete) for space in spaces):
        return Discrete(max(discrete_counts(space)[0] for space in spaces))
    if all(isinstance(space, Box) for space in spaces):
        return Box(-1, 1, (max(int(np.prod(action_shape(space))) for space in spaces),))
    other = max(
        range(len(spaces)), key=lambda k: (type(spaces[k]) is not type(first), spaces[k] != first)
    )
    raise UsageError(
        f"{roster.names[0]} acts in {first}, and {roster.names[other]} in {spaces[other]}. Action "
        "spaces may differ only if all are Discrete, or all are a Box. Make them so with a wrapper."
    )


def _table_columns(roster: Roster, width: int) -> np.ndarray:
    """Return for each column of a table's action its place among the agents' [A * width]."""
    taken = [0] * len(roster.names)
    places: list[int] = []
    for part in sorted(action_parts(Tuple(roster.actions)), key=lambda x: x.columns.start):
        seat, size = part.path[0], part.columns.stop - part.columns.start
        places += range(seat * width + taken[seat], seat * width + taken[seat] + size)
        taken[seat] += size
    return np.array(places)
