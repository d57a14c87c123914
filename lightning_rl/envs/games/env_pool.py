"""The batched environments of EnvPool."""

from typing import Any

from gymnasium.vector.utils import batch_space

from lightning_rl.envs.batched import BatchedWrapper

ENVPOOL_PREFIX = "envpool/"


def is_pool(env: Any) -> bool:
    return any(cls.__module__.startswith("envpool.") for cls in type(env).__mro__)


class SeededPool(BatchedWrapper):
    """A pool takes its seed only when it is built, so a seeded reset builds it again."""

    def __init__(self, pool: Any) -> None:
        super().__init__(pool)
        if pool.config["batch_size"] != pool.num_envs:
            raise ValueError("every environment must step each time. Leave batch_size out")
        self.observation_space = batch_space(pool.single_observation_space, pool.num_envs)
        self.action_space = batch_space(pool.single_action_space, pool.num_envs)

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        if seed is not None:
            old: Any = self.env
            self.env = type(old)(type(old.spec)(old.spec.config._replace(seed=seed)))
            vars(self.env).update({k: x for k, x in vars(old).items() if k.startswith("_render")})
            old.close()
        return self.env.reset(options=options)
