"""Those who can play a seat: a learner's actor, random moves, or a function."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lightning_rl.core import nested
from lightning_rl.core.actions import action_encoder, uniform_actions
from lightning_rl.core.errors import RunError, UsageError, describe
from lightning_rl.core.records import Actions
from lightning_rl.core.seeds import spawn_seed
from lightning_rl.core.spaces import Spaces
from lightning_rl.core.tensor_codec import from_plain, to_plain
from lightning_rl.envs.agents.config import RANDOM
from lightning_rl.envs.agents.seats import Seats, Turn
from lightning_rl.envs.records import View
from lightning_rl.settings.class_paths import import_path, path_of
from lightning_rl.training.actor import Actor, Player
from lightning_rl.training.learner import Learner

_KEY = "data.agents.fixed"


class Contestant(ABC):
    """It is shown the same rows at every turn, and only the actions of `turn.moves` count."""

    @abstractmethod
    def __call__(self, turn: Turn) -> Actions: ...

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:  # noqa: B027
        pass


class Acting(Contestant):
    """An actor, whose memory of a row stands still while that row waits for its turn."""

    def __init__(self, actor: Actor) -> None:
        self.actor = actor
        spaces: Any = actor.learner.spaces
        self._keys = set(spaces.observation)

    def __call__(self, turn: Turn) -> Actions:
        actor, (obs, mask, starts) = self.actor, turn.view
        state, ages = actor.state, actor.ages
        # Copies, since what is stored must not change if an encoder works in place.
        seen, legal = nested.map_leaves(
            np.copy, ({k: x for k, x in obs.items() if k in self._keys}, mask)
        )
        actions = actor(View(seen, legal, starts & turn.moves))
        if state is not None and actor.state is not None:
            actor.state = np.where(turn.moves[:, None], actor.state, state)
            actor.ages = np.where(turn.moves, actor.ages, ages)
        return actions

    def state_dict(self) -> dict[str, Any]:
        return self.actor.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.actor.load_state_dict(state)


class ByPolicy(Contestant):
    """Separate policies, each of which plays its own agents."""

    def __init__(self, seats: Seats, policies: Sequence[Contestant]) -> None:
        self._numbers, self._policies = seats.roster.policy_numbers, policies

    def __call__(self, turn: Turn) -> Actions:
        numbers, chosen = np.resize(self._numbers, len(turn.moves)), None
        for number in np.unique(numbers[turn.moves]).tolist():
            own = tuple(self._policies[number](turn.of(rows := numbers == number)))
            chosen = nested.with_rows(chosen, rows, nested.take_rows(own, rows)) if chosen else own
        return Actions(*chosen or ())

    def state_dict(self) -> dict[str, Any]:
        return {"policies": [policy.state_dict() for policy in self._policies]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for policy, saved in zip(self._policies, state["policies"], strict=True):
            policy.load_state_dict(saved)


class RandomMoves(Contestant):
    """Takes any legal action, each as likely."""

    def __init__(self, seats: Seats, seed: int) -> None:
        self._space, self._rng = seats.action_space, np.random.default_rng(seed)

    def __call__(self, turn: Turn) -> Actions:
        mask = turn.view.action_mask
        return Actions(uniform_actions(self._rng, self._space, len(turn.moves), mask))

    def state_dict(self) -> dict[str, Any]:
        return {"draws": to_plain(self._rng)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._rng = from_plain(state["draws"])


class Scripted(Contestant):
    """Asks `function(observation, action_mask)`, in the spaces of the agent that must move."""

    def __init__(
        self, seats: Seats, function: Callable[[Any, Any], Any], action_range: Any = None
    ) -> None:
        self._seats, self._function = seats, function
        self._encoders = [action_encoder(space, action_range) for space in seats.roster.actions]

    def __call__(self, turn: Turn) -> Actions:
        seats, (obs, masks, _) = self._seats, turn.view
        actions = np.zeros((len(turn.moves), seats.width))
        for row in np.flatnonzero(turn.moves).tolist():
            seat, mask = row % seats.count, None
            if masks is not None and seats.own_actions is not None:
                mask = masks[row][seats.own_actions[seat]]
            seen = nested.map_leaves(lambda x: x[row].copy(), obs[seats.keys[seat]])  # noqa: B023
            action = self._asked(seat, seen, mask)
            actions[row, : len(action)] = action
        return Actions(actions)

    def _asked(self, seat: int, obs: Any, mask: np.ndarray | None) -> np.ndarray:
        try:
            member = nested.join([self._function(obs, mask)])
            return np.ravel(self._encoders[seat](member))
        except Exception as error:
            raise RunError(
                f"{path_of(self._function)} failed to play {self._seats.names[seat]}: "
                f"{describe(error)}. It must take (observation, action_mask) and return an action."
            ) from error


def seats_of(learner: Learner) -> Seats:
    assert learner.spaces is not None
    assert learner.spaces.agents is not None
    return Seats(learner.spaces.agents)


def trained(learner: Learner, seed: int, *, deterministic: bool) -> Contestant:
    """Return the learner as it is served."""
    seeds = [seed, *(spawn_seed(seed, "policy", k) for k in range(len(learner.peers)))]
    players = [
        Acting(Player.of_game(policy, own, deterministic=deterministic))
        for policy, own in zip(learner.policies, seeds, strict=True)
    ]
    return ByPolicy(seats_of(learner), players) if learner.peers else players[0]


def fixed_player(learner: Learner, player: Any, seed: int) -> Contestant:
    """Return "random", a checkpoint, a function or its path, to play where `learner` does."""
    assert learner.spaces is not None
    if player == RANDOM:
        return RandomMoves(seats_of(learner), seed)
    if isinstance(player, str) and (player.endswith(".ckpt") or Path(player).is_file()):
        other = learner.open_other(player)
        require_same_game(learner.spaces, other.spaces, player)
        return trained(other, seed, deterministic=other.deterministic)
    if isinstance(player, str) and "." not in player:
        raise UsageError(
            f"There is no player {player!r}. Give {RANDOM}, a checkpoint, or a function's path."
        )
    function = import_path(_KEY, player) if isinstance(player, str) else player
    return Scripted(seats_of(learner), function, learner.spaces.action_range)


def require_same_game(own: Spaces | None, other: Spaces | None, path: str) -> None:
    if own is None or other is None or other.agents != own.agents:
        raise UsageError(
            f"{path} was trained in an environment with other agents or spaces, so it cannot play "
            "here. Give a checkpoint of this environment, or a function that calls that policy."
        )
