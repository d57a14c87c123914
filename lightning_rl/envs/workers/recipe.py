"""What another process needs to make an environment. It does not run the user's script."""

import pickle
from typing import Any

import cloudpickle
import gymnasium as gym

from lightning_rl.core.errors import UsageError, describe
from lightning_rl.envs.building.optional_packages import load_extra
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.state.adapters import ADAPTERS


def recipe_of(config: EnvConfig, *rest: Any) -> bytes:
    """Return the arguments as bytes, together with what the user's script has registered."""
    try:
        return bytes(cloudpickle.dumps((gym.registry.get(config.name), ADAPTERS, config, *rest)))
    except Exception as error:
        raise UsageError(
            f"The environment cannot be sent to a worker: {describe(error)}. Name it by its import "
            "path, or do without data.env.workers and data.env.cluster."
        ) from error


def follow_recipe(recipe: bytes) -> list[Any]:
    """Register the same here, and return the arguments of `recipe_of`."""
    spec, adapters, *arguments = pickle.loads(recipe)
    ADAPTERS.update(adapters)
    if spec is not None:
        load_extra(spec.id)  # Its own package would warn of finding the id taken.
        gym.registry.setdefault(spec.id, spec)
    return list(arguments)
