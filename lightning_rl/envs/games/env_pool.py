"""The batched environments of EnvPool."""

from typing import Any

import numpy as np
from gymnasium.vector.utils import batch_space

from lightning_rl.envs.reading.batched import BatchedWrapper

ENVPOOL_PREFIX = "envpool/"
_CHANGE_SCORES = ("reward_clip", "episodic_life")


def is_pool(env: Any) -> bool:
    return any(cls.__module__.startswith("envpool.") for cls in type(env).__mro__)


class SeededPool(BatchedWrapper):
    """A pool takes its seed only when it is built, so a seeded reset builds it again.

    Atari is built without `reward_clip` and `episodic_life`, which would change the game's scores.
    They change only what is learned from.
    """

    def __init__(self, pool: Any) -> None:
        super().__init__(pool)
        if pool.config["batch_size"] != pool.num_envs:
            raise ValueError("every environment must step each time. Leave batch_size out")
        self.observation_space = batch_space(pool.single_observation_space, pool.num_envs)
        self.action_space = batch_space(pool.single_action_space, pool.num_envs)
        self._for_learning = [name for name in _CHANGE_SCORES if pool.config.get(name)]

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        if seed is not None:
            old: Any = self.env
            config = old.spec.config._replace(seed=seed, **dict.fromkeys(self._for_learning, False))
            self.env = type(old)(type(old.spec)(config))
            vars(self.env).update({k: x for k, x in vars(old).items() if k.startswith("_render")})
            old.close()
        obs, info = self.env.reset(options=options)
        self._lives = np.array(info.get("lives", 0))
        return obs, info

    def step(self, actions: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(actions)
        if "reward_clip" in self._for_learning:
            info["learning_reward"] = np.sign(reward)
        if "episodic_life" in self._for_learning:
            info["learning_terminated"] = info["lives"] < self._lives
            self._lives = np.array(info["lives"])
        return obs, reward, terminated, truncated, info
