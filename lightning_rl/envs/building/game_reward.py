"""Scores in the game's units, where Gymnasium's `NormalizeReward` would report its own."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from lightning_rl.core.errors import UsageError
from lightning_rl.envs.reading.batched import BatchedWrapper, layers

_NORMALIZERS = (gym.wrappers.NormalizeReward, gym.wrappers.vector.NormalizeReward)


def with_game_rewards(env: Any) -> Any:
    """Let `env` return the reward from under its normalizer, and its own as `learning_reward`."""
    simulator = env.unwrapped
    if isinstance(simulator, SyncVectorEnv):
        simulator.envs = list(map(with_game_rewards, simulator.envs))
    if (
        isinstance(simulator, AsyncVectorEnv)
        and simulator.call("has_wrapper_attr", "return_rms")[0]
    ):
        raise UsageError(
            "Inside an AsyncVectorEnv, the wrapper NormalizeReward hides the game's scores. "
            "Use gymnasium.wrappers.vector.NormalizeReward, or model.normalize_rewards."
        )
    normalizers = [layer for layer in layers(env) if isinstance(layer, _NORMALIZERS)]
    if not normalizers:
        return env
    is_batched = isinstance(env, VectorEnv)
    innermost: Any = normalizers[-1]
    innermost.env = tap = (_BatchedTap if is_batched else _SingleTap)(innermost.env)
    return (_BatchedGameReward if is_batched else _SingleGameReward)(env, tap)


class _Tap:
    """Sums the rewards that pass, since a wrapper above may take several steps as one."""

    holds_no_state = True
    env: Any
    earned: Any = 0.0

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.earned = self.earned + np.asarray(result[1], np.float64)
        return result


class _GameReward:
    holds_no_state = True
    env: Any

    def __init__(self, env: Any, tap: _Tap) -> None:
        super().__init__(env)  # type: ignore[call-arg]
        self._tap = tap

    def step(self, action: Any) -> Any:
        self._tap.earned = 0.0
        obs, reward, terminated, truncated, info = self.env.step(action)
        return obs, self._tap.earned, terminated, truncated, {"learning_reward": reward} | info


class _SingleTap(_Tap, gym.Wrapper[Any, Any, Any, Any]):
    pass


class _BatchedTap(_Tap, BatchedWrapper):
    pass


class _SingleGameReward(_GameReward, gym.Wrapper[Any, Any, Any, Any]):
    pass


class _BatchedGameReward(_GameReward, BatchedWrapper):
    pass
