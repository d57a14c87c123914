"""How the ticks of tables become a learner's steps."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from lightning_rl.core import nested
from lightning_rl.core.records import Actions, Steps
from lightning_rl.core.tensor_codec import from_plain, to_plain
from lightning_rl.envs.agents.seats import (
    ABSENT,
    GONE,
    STATUS,
    TERMINATED,
    TRUNCATED,
    Seats,
    Turn,
)
from lightning_rl.envs.records import Tick

# The extra field of joint steps that marks the learning agents which move in the next tick.
MOVES_NEXT = "moves_next"


class Played(NamedTuple):
    """One tick, for the learner's `turn`. `actions` is None if it had no move.

    `learns` [N * A] marks the rows that the learner plays in the tables' current episodes.
    """

    turn: Turn
    actions: Actions | None
    tick: Tick
    learns: np.ndarray


class Ledger:
    """An agent's step runs from its move to its next turn or its end, and earns all in between.

    In a `team` it earns the team's reward, and the last step of an agent that terminates early
    stays open until the episode ends, to earn the discounted sum of what follows.
    """

    def __init__(
        self, seats: Seats, tables: int, gamma: Callable[[], float], *, team: bool
    ) -> None:
        self._seats, self._gamma, self._team = seats, gamma, team
        rows = tables * seats.count
        self._is_open = np.zeros(rows, bool)
        self._earned, self._discount = np.zeros(rows), np.ones(rows)
        # The observation, the mask, the action and the extra fields of each row's latest move.
        self._moves: nested.Tree = None

    def enter(self, played: Played) -> Steps | None:
        """Return the steps that this tick completes, if there are any."""
        if played.actions is not None:
            self._open(played.turn, played.actions)
        tick, count = played.tick, self._seats.count
        status, after = tick.next_obs[STATUS].ravel(), self._seats.turn(tick.next_obs)
        self._earned += self._discount * self._rewards(played)
        has_left = (status == TERMINATED) | (status == GONE)
        closes = after.moves | (status == TRUNCATED)
        if self._team:
            closes |= (tick.terminated | tick.truncated).repeat(count)
            self._discount[has_left] *= self._discount_of_a_tick(status)[has_left]
        else:
            closes |= has_left
        closes &= self._is_open if tick.valid is None else self._is_open & tick.valid.repeat(count)
        if not closes.any():
            return None
        self._is_open &= ~closes
        (obs, mask, action, extras), (next_obs, next_mask, _) = self._moves, after.view
        ends, stream = (has_left, status == TRUNCATED), np.arange(len(closes))
        reward = self._earned.copy()
        steps = Steps(obs, action, reward, next_obs, *ends, mask, next_mask, extras, None, stream)
        return steps if closes.all() else steps.take(closes)

    def forget(self, streams: list[int]) -> None:
        """Drop their open steps, whose outcomes will never be known."""
        self._is_open[streams] = False

    def state_dict(self) -> dict[str, Any]:
        return dict(to_plain({name: vars(self)[name] for name in _SAVED}))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        vars(self).update(from_plain(state))

    def _open(self, turn: Turn, actions: Actions) -> None:
        rows, new = turn.moves, (*turn.view[:2], actions.action, actions.extras or {})
        if self._moves is not None and not rows.all():
            new = nested.with_rows(self._moves, rows, nested.take_rows(new, rows))
        self._moves = new
        self._is_open |= rows
        self._earned[rows], self._discount[rows] = 0, 1

    def _rewards(self, played: Played) -> np.ndarray:
        shape = (len(played.tick.terminated), self._seats.count)
        # An idle row alone has one reward for all its agents, which is 0.
        rewards = np.broadcast_to(played.tick.reward.reshape(shape[0], -1), shape)
        if not self._team:
            return rewards.ravel()
        learns = played.learns.reshape(shape)
        means = (rewards * learns).sum(axis=1) / np.maximum(learns.sum(axis=1), 1)
        return np.asarray(means.repeat(shape[1]))

    def _discount_of_a_tick(self, status: np.ndarray) -> np.ndarray:
        """Those who stay discount once for each of their own moves."""
        if not self._seats.roster.takes_turns:
            return np.full(len(status), self._gamma())
        present = ((status > ABSENT) & (status < TERMINATED)).reshape(-1, self._seats.count)
        movers = np.maximum(present.sum(axis=1), 1).repeat(self._seats.count)
        return np.asarray(self._gamma() ** (1 / movers))


_SAVED = ("_is_open", "_earned", "_discount", "_moves")


class JointLedger(Ledger):
    """Gives each tick whole: all rows, with the team's reward and their table's ends.

    A row is valid if the learner moved in it. `MOVES_NEXT` says whether it will move next.
    """

    def __init__(self, seats: Seats, tables: int, gamma: Callable[[], float]) -> None:
        super().__init__(seats, tables, gamma, team=True)

    def enter(self, played: Played) -> Steps | None:
        turn, actions, tick, learns = played
        if actions is None:
            return None
        count, after = self._seats.count, self._seats.turn(tick.next_obs)
        goes_on = after.moves | (tick.next_obs[STATUS].ravel() == TRUNCATED)
        return Steps(
            obs=turn.view.obs,
            action=actions.action,
            reward=self._rewards(played),
            next_obs=after.view.obs,
            terminated=tick.terminated.repeat(count),
            truncated=tick.truncated.repeat(count),
            action_mask=turn.view.action_mask,
            next_action_mask=after.view.action_mask,
            extras=(actions.extras or {}) | {MOVES_NEXT: goes_on & learns},
            valid=turn.moves if tick.valid is None else turn.moves & tick.valid.repeat(count),
            stream=np.arange(len(learns)),
        )
