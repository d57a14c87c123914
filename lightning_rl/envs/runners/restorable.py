"""An environment that can be saved and restored in mid-episode."""

import copy
import math
from array import array
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np

from lightning_rl.core.actions import action_shape
from lightning_rl.core.errors import describe
from lightning_rl.core.state_codec import is_same
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.curriculum.follower import BEFORE_RESET, Follower, Moment
from lightning_rl.envs.curriculum.messages import Answer, Message, Progress
from lightning_rl.envs.reading.batched import layers
from lightning_rl.envs.records import ENV_ERRORS, LostEpisode
from lightning_rl.envs.runners.checked_env import CheckedEnv
from lightning_rl.envs.state.adapters import adapter_for
from lightning_rl.envs.state.attributes import Attributes
from lightning_rl.envs.state.global_generators import OwnStreams
from lightning_rl.envs.state.saved_layers import SavedLayers, named_attribute, snapshot
from lightning_rl.envs.state.seeding import is_verified

CODE_CHANGED = "its code has changed since the save"
NOT_LOADED = "load_state_dict did not bring back the saved state"
AFTER_FAILURE = "it was saved after a failure, so only its wrappers keep their state"
_MISMATCH = (
    "replaying its episode from the seed gave another observation or return (give the "
    "environment state_dict and load_state_dict, or draw only from its np_random)"
)
# A reset sets all their state, so they need no snapshot before an episode.
_RESET_CLEARS = (
    gym.wrappers.TimeLimit,
    gym.wrappers.OrderEnforcing,
    gym.wrappers.PassiveEnvChecker,
)
_MOST_LOGGED_NUMBERS = 2**20
_FEWEST_STEPS_BETWEEN_SNAPSHOTS = 100


class RestorableEnv(CheckedEnv):
    """Starts each episode from a seed of its own, and starts the next one when it ends.

    A simulator that can save itself is restored directly. Any other is restored by replay: what it
    and its wrappers carry between episodes is put back from a snapshot, and the episodes since are
    played again from their seeds. The more a snapshot costs, the more rarely it is taken.
    """

    def __init__(self, config: EnvConfig, seed: int, env: Any = None) -> None:
        super().__init__(config, env)
        self._rng = np.random.default_rng(seed)
        simulator, stack = self.env.unwrapped, list(layers(self.env))
        adapter = adapter_for(simulator)
        self._direct = adapter is not None and adapter.mid_episode
        self._layers = SavedLayers(x for x in stack if self._direct or type(x) not in _RESET_CLEARS)
        is_covered = adapter is not None or is_verified(simulator)
        self._carried = None if is_covered else Attributes(simulator, only_changed=True)
        # What the simulator keeps through a reset but cannot be saved.
        self._held: dict[str, str] = {}
        self._streams = None if all(map(is_verified, stack)) else OwnStreams()
        if self._streams:
            self._step, self._reset = map(self._streams.lent_to, (self._step, self._reset))
        self._width = math.prod(action_shape(self.env.action_space))
        self._seed = self._numbers_per_snapshot = self._room = 0
        self._follower = Follower(config, self.env)
        self._forget_episodes()

    def reset(self, seed: int) -> None:
        if self._streams:
            self._streams.begin(seed)
        super().reset(seed)

    def start_episode(self) -> None:
        opaque: dict[str, Any] = {}
        self._follower.catch_up(self._reset_again)
        if len(self._actions) < self._numbers_per_snapshot and self.length <= self._room:
            self._earlier.append((self._seed, self.length))
        else:
            self._forget_episodes()
            opaque = self._take_snapshot()
        self._seed, self._room = int(self._rng.integers(2**31)), self._room_for_steps()
        self._follower.follow_schedules(self._moment(BEFORE_RESET))
        self.reset(self._seed)
        if opaque and self._carried:
            for name, value in self._carried.unsavable().items():
                if opaque.get(name) is value:
                    self._held[name] = named_attribute(self.env.unwrapped, name, value)

    def follow(self, action: Sequence[float], has_ended: bool) -> None:
        """Note the step just played with `action`. If it was the last, start the next episode."""
        if self.length <= self._room:
            self._actions.extend(action)
        if has_ended:
            self._follower.steps += self.length
            self.start_episode()

    def tell(self, message: Message) -> Answer:
        answer = self._follower.tell(message, self._moment(self.length))
        if isinstance(message, Progress):  # An episode's steps are all counted as it ends.
            self._follower.steps -= self.length
        return answer

    def take_over_from(self, broken: "RestorableEnv") -> None:
        """Go on with its seeds and its curriculum, and as far as possible its wrappers' state."""
        self._rng = broken._rng
        self._follower.take_over_from(broken._follower)
        self._follower.catch_up(self._reset_again)
        with suppress(*ENV_ERRORS):
            self._layers.load(broken._layers.save(), only_wrappers=True)

    def state_dict(self) -> dict[str, Any]:
        """`layers` and `carried` are the snapshot, and `latest` their state now."""
        is_logged = self._direct or self.length <= self._room
        unsaved = [*self._layers.unsaved(), *self._held.values()]
        latest = self._layers.save() if self._layers else []
        carried = self._carried is not None and not self._held
        return {
            "rng": self._rng.bit_generator.state,
            "seed": self._seed,
            "view": (self.obs, self.mask, not self.length),
            "rewards": self.rewards,
            "length": self.length,
            "details": self.details.copy(),
            "direct": self._direct,
            "earlier": self._earlier.copy() or None,
            "actions": np.array(self._actions) if is_logged else None,
            "layers": latest if self._direct else self._snapshot[0],
            "latest": None if self._direct else latest or None,
            "carried": (self._snapshot[1], self._carried_now()) if carried else None,
            "generators": self._generators() if self._direct else None,
            "streams": self._streams and self._streams.state_dict(),
            "changes": self._follower.state_dict(),
            "unsaved": unsaved + [self._too_long()] * (not is_logged) or None,
        }

    def load_state_dict(self, state: dict[str, Any]) -> LostEpisode | None:
        """Continue the saved episode. If that fails, start a new one and return the old one."""
        self._rng.bit_generator.state, self._seed = state["rng"], state["seed"]
        self._follower.load_state_dict(state.get("changes"))
        try:
            self._follower.catch_up(self._reset_again)
            reason = self._restore(state)
        except ENV_ERRORS as error:
            reason = f"restoring it raised {describe(error)}"
        self._follower.replay()
        self.rewards, self.length = state["rewards"], state["length"]
        self.details = dict(state["details"])
        if reason is None:
            self.obs, self.mask, _ = state["view"]
            return None
        lost = LostEpisode(self.episode(finished=False), reason)
        self._forget_episodes()
        self.start_episode()
        return lost

    def _reset_again(self) -> None:
        self.reset(self._seed)

    def _moment(self, steps: int) -> Moment | None:
        return None if self._direct else (len(self._earlier), steps)

    def _forget_episodes(self) -> None:
        self._follower.mark()
        self._snapshot: tuple[list[Any], Any] = ([], None)
        self._earlier: list[tuple[int, int]] = []
        self._actions = array("d")
        self._numbers_per_snapshot = self._room = 0

    def _take_snapshot(self) -> dict[str, Any]:
        """Return what the simulator holds that is not in it."""
        if self._direct or not (self._layers or self._carried):
            return {}
        layers, carried, cost = self._layers.save(), None, _FEWEST_STEPS_BETWEEN_SNAPSHOTS
        if self._carried and not self._held:
            carried, cost = snapshot(self._carried.save())[0], cost + self._carried.cost
        self._snapshot = layers, carried
        numbers = (cost + self._layers.cost) * self._width
        self._numbers_per_snapshot = min(numbers, _MOST_LOGGED_NUMBERS)
        return self._carried.unsavable() if self._carried else {}

    def _carried_now(self) -> Any:
        assert self._carried is not None
        return snapshot(self._carried.save(looks_for_changes=False))[0]

    def _room_for_steps(self) -> int:
        return 0 if self._direct else _MOST_LOGGED_NUMBERS // self._width

    def _too_long(self) -> str:
        return f"an episode past {self._room_for_steps():,} steps, which is too long to replay"

    def _restore(self, state: dict[str, Any]) -> str | None:
        if state["direct"] != self._direct or len(state["layers"]) != len(self._layers):
            return CODE_CHANGED
        latest = state["latest"] or state["layers"]
        if state.get("has_failed"):
            self._follower.replay()
            self._layers.load(latest, only_wrappers=True)
            return AFTER_FAILURE
        streams = self._streams if state["streams"] else None
        if streams:  # It says which generators to lend in the replay.
            streams.load_state_dict(state["streams"])
        reason = self._load(state) if self._direct else self._replay(state)
        self._follower.replay()
        if streams:
            streams.load_state_dict(state["streams"])
        # A replay does not repeat what others did to these, or what depends on the time.
        if state["latest"]:
            self._layers.load(latest, only_wrappers=True)
        if self._carried and state["carried"]:
            self._carried.load(state["carried"][1])
        return reason

    def _load(self, state: dict[str, Any]) -> str | None:
        self.reset(self._seed)
        simulator = self.env.unwrapped
        spaces = simulator.action_space, simulator.observation_space
        for owner, generator in zip((simulator, *spaces), state["generators"], strict=False):
            owner._np_random = generator
        self._layers.load(state["layers"])
        return None if self._layers.hold(state["layers"]) else NOT_LOADED

    def _replay(self, state: dict[str, Any]) -> str | None:
        if state["actions"] is None:
            return f"it was {self._too_long()} (give the environment state_dict)"
        self._snapshot = state["layers"], (state["carried"] or [None])[0]
        self._earlier = list(state["earlier"] or ())
        self._actions = array("d", np.ravel(state["actions"]))
        self._room = self._room_for_steps()
        self._layers.load(state["layers"])
        if self._carried and self._snapshot[1]:
            self._carried.load(copy.deepcopy(self._snapshot[1]))
        actions = iter(np.reshape(self._actions, (-1, *action_shape(self.env.action_space))))
        for episode, (seed, length) in enumerate((*self._earlier, (self._seed, state["length"]))):
            self._follower.replay((episode, BEFORE_RESET))
            self.reset(seed)
            for step in range(1, length + 1):
                self._follower.replay((episode, step - 1))
                has_ended = self.step(next(actions)).episode is not None
                if has_ended != (step == length and seed != self._seed):
                    return _MISMATCH
        obs, mask, _ = state["view"]
        saved = (self.read_observation(obs), mask, state["rewards"])
        return None if is_same((*self.view[:2], self.rewards), saved) else _MISMATCH

    def _generators(self) -> tuple[Any, ...]:
        """A replay brings these back by itself, from the episode's seed."""
        simulator = self.env.unwrapped
        owners = simulator, simulator.action_space, simulator.observation_space
        return copy.deepcopy(tuple(owner.np_random for owner in owners))
