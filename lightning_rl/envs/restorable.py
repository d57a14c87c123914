"""An environment that can be saved and restored in mid-episode."""

import copy
from typing import Any

import gymnasium as gym
import numpy as np

from lightning_rl.envs.adapters import SavedLayers, adapter_for
from lightning_rl.envs.batched import layers
from lightning_rl.envs.checked_env import CheckedEnv, Step
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.records import LostEpisode
from lightning_rl.errors import describe
from lightning_rl.savable import is_same

CODE_CHANGED = "its code has changed since the save"
NOT_LOADED = "load_state_dict did not bring back the saved state"
# A reset sets all their state, so they need no snapshot before each episode.
_RESET_CLEARS = (
    gym.wrappers.TimeLimit,
    gym.wrappers.OrderEnforcing,
    gym.wrappers.PassiveEnvChecker,
)


class RestorableEnv(CheckedEnv):
    """Starts each episode from a seed of its own, and starts the next one when it ends.

    A simulator that can save itself is restored directly. Any other is restored by replaying the
    episode's actions from its seed, after its wrappers are put back as they were before the reset.
    """

    def __init__(self, config: EnvConfig, seed: int, env: Any = None) -> None:
        super().__init__(config, env)
        self._rng = np.random.default_rng(seed)
        simulator = adapter_for(self.env.unwrapped)
        self._direct = simulator is not None and simulator.mid_episode
        self._layers = SavedLayers(
            x for x in layers(self.env) if self._direct or type(x) not in _RESET_CLEARS
        )
        self._seed = 0
        self._actions: list[Any] = []
        self._before_reset: list[Any] = []

    def start_episode(self) -> None:
        self._seed = int(self._rng.integers(2**31))
        self._actions = []
        self._before_reset = [] if self._direct else self._layers.save()
        self.reset(self._seed)

    def advance(self, action: Any) -> Step:
        step = self.step(action)
        self.follow(action, step.episode is not None)
        return step

    def follow(self, action: Any, has_ended: bool) -> None:
        """Note the step just played with `action`, or start the next episode if it was the last."""
        if has_ended:
            self.start_episode()
        elif not self._direct:
            self._actions.append(action)

    def state_dict(self) -> dict[str, Any]:
        return {
            "rng": self._rng.bit_generator.state,
            "seed": self._seed,
            "view": tuple(self.view),
            "rewards": self.rewards,
            "length": self.length,
            "details": self.details.copy(),
            "direct": self._direct,
            "actions": np.array(self._actions, np.float64),
            "layers": self._layers.save() if self._direct else self._before_reset,
            "generators": self._generators() if self._direct else None,
        }

    def load_state_dict(self, state: dict[str, Any]) -> LostEpisode | None:
        """Continue the saved episode. If that fails, start a new one and return the old one."""
        self._rng.bit_generator.state = state["rng"]
        self._seed, self._actions = state["seed"], np.asarray(state["actions"]).tolist()
        reason: str | None
        try:
            if state["direct"] != self._direct or len(state["layers"]) != len(self._layers):
                reason = CODE_CHANGED
            else:
                reason = self._load(state) if self._direct else self._replay(state)
        except Exception as error:
            reason = f"restoring it raised {describe(error)}"
        self.rewards, self.length = state["rewards"], state["length"]
        self.details = dict(state.get("details", {}))  # Format 1 had none.
        if reason is None:
            self.obs, self.mask, _ = state["view"]
            return None
        lost = LostEpisode(self.episode(finished=False), reason)
        self.start_episode()
        return lost

    def _load(self, state: dict[str, Any]) -> str | None:
        self.reset(self._seed)
        simulator = self.env.unwrapped
        simulator.np_random, simulator.action_space._np_random = state["generators"]
        self._layers.load(state["layers"])
        return None if self._layers.hold(state["layers"]) else NOT_LOADED

    def _replay(self, state: dict[str, Any]) -> str | None:
        self._before_reset = state["layers"]
        self._layers.load(state["layers"])
        self.reset(self._seed)
        ended = any(self.step(action).episode is not None for action in self._actions)
        reached = (tuple(self.view), self.rewards)
        if not ended and is_same(reached, (state["view"], state["rewards"])):
            return None
        return (
            "replaying its episode from the seed gave another observation or return (give the "
            "environment state_dict and load_state_dict, or draw only from its np_random)"
        )

    def _generators(self) -> tuple[Any, Any]:
        """A replay brings these back by itself, from the episode's seed."""
        simulator = self.env.unwrapped
        return copy.deepcopy((simulator.np_random, simulator.action_space.np_random))
