"""The id and arguments that make a given environment again, where there are any."""

from contextlib import ExitStack, suppress
from typing import Any

import gymnasium as gym

from lightning_rl.envs.building.make import close_env, make_env
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.copies import Copies, pickled
from lightning_rl.envs.reading.batched import layers
from lightning_rl.envs.records import ENV_ERRORS

# They say how it was made, and not what it does.
_RECORDS = ("env", "spec", "_cached_spec", "_saved_kwargs", "_ezpickle_args", "_ezpickle_kwargs")


def config_of_instance(env: Any) -> EnvConfig:
    """A run on an id can be resumed and tested from its files alone, and one on copies cannot."""
    copies = Copies(env)
    with suppress(*ENV_ERRORS), ExitStack() as opened:
        if isinstance(env, gym.Env) and (spec := env.spec) and not spec.additional_wrappers:
            usual = gym.spec(spec.id)
            kwargs = {k: x for k, x in spec.kwargs.items() if repr(x) != repr(usual.kwargs.get(k))}
            if spec.max_episode_steps != usual.max_episode_steps:
                kwargs["max_episode_steps"] = spec.max_episode_steps or -1
            named = EnvConfig(spec.id, kwargs=kwargs)
            opened.callback(close_env, given := copies())
            opened.callback(close_env, made := make_env(named))
            if _contents(given) == _contents(made):
                return named
    return EnvConfig(factory=copies)


def _contents(env: Any) -> list[Any]:
    """Return what tells two environments apart, once both have started the same episode."""
    env.reset(seed=0)
    return [
        (type(layer), {name: _seen(x) for name, x in vars(layer).items() if name not in _RECORDS})
        for layer in layers(env)
        if not isinstance(layer, gym.wrappers.PassiveEnvChecker)
    ]


def _seen(value: Any) -> Any:
    """A space is compared without its generator, and a function can differ by being another."""
    return value if isinstance(value, gym.Space) else pickled(value) or callable(value)
