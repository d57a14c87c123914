"""From an `EnvConfig` to a Gymnasium environment."""

import difflib
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from lightning_rl.envs import optional_packages
from lightning_rl.envs.config import TRAINING_ONLY, EnvConfig
from lightning_rl.envs.games.diambra import Diambra
from lightning_rl.envs.games.dm_env import DmEnv
from lightning_rl.errors import UsageError, describe, notices
from lightning_rl.settings.class_paths import ClassSpec, import_module, import_path
from lightning_rl.spaces import Spaces, action_decoder, leaf_spaces

Env = gym.Env[Any, Any]


def make_env(config: EnvConfig, **kwargs: Any) -> Env:
    """Make one environment with its wrappers. `kwargs` add to the config's."""
    kwargs = config.kwargs | kwargs
    try:
        env = config.factory(**kwargs) if config.factory else _make_by_name(config.name, kwargs)
        if not isinstance(env, gym.Env) and hasattr(env, "observation_spec"):
            env = DmEnv(env)
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(
            f"Making data.env.id={config.name!r} with data.env.kwargs={kwargs} raised "
            f"{describe(error)}"
        ) from error
    if not isinstance(env, gym.Env):
        raise UsageError(
            f"data.env.id={config.name!r} gave a {type(env).__name__}. It must give one "
            "gymnasium.Env or dm_env.Environment; data.env.num_envs makes the copies."
        )
    wrapped: Env = env
    for position, wrapper in enumerate(config.wrappers):
        key = f"data.env.wrappers.{position}"
        if isinstance(wrapper, dict):
            wrapper = {name: x for name, x in wrapper.items() if name != TRAINING_ONLY}
        wrapped = ClassSpec.parse(key, wrapper, gym.Wrapper).build(key, wrapped)
    return wrapped


def read_spaces(config: EnvConfig) -> Spaces:
    """Make the environment, to learn its spaces and to refuse what cannot be trained on."""
    spaces, played = _read_spaces(config), config.for_playing()
    if len(played.wrappers) < len(config.wrappers) and _read_spaces(played) != spaces:
        raise UsageError(
            f"The wrappers marked {TRAINING_ONLY} change the spaces, so the policy could not be "
            "tested without them. Remove that mark."
        )
    return spaces


def _read_spaces(config: EnvConfig) -> Spaces:
    env = make_env(config)
    try:
        for layer in layers(env):
            if isinstance(layer, gym.wrappers.NormalizeObservation):
                raise UsageError(
                    "The wrapper NormalizeObservation keeps its statistics in the environment, so "
                    "a tested policy would see other inputs. Use model.normalize_observations."
                )
            if isinstance(layer, gym.wrappers.Autoreset):
                raise UsageError("Remove the wrapper Autoreset: its reset would be learned from.")
        for name in ("observation_space", "action_space"):
            if getattr(env, name, None) is None:
                raise UsageError(f"data.env.id={config.name!r} has no {name}. Set it in __init__.")
        leaf_spaces(env.observation_space)
        action_decoder(env.action_space)
        objectives = 1
        if env.has_wrapper_attr("reward_space"):
            objectives = int(np.prod(env.get_wrapper_attr("reward_space").shape))
        if config.reward_weights is not None and len(config.reward_weights) != objectives:
            raise UsageError(
                f"data.env.reward_weights={config.reward_weights}, but the environment's "
                f"reward_space shows {objectives} objective(s). Give one weight each."
            )
        history = sum(map(_history_steps, layers(env)))
        return Spaces(env.observation_space, env.action_space, objectives, history)
    finally:
        close_env(env)


def _history_steps(layer: Env) -> int:
    if isinstance(layer, gym.wrappers.FrameStackObservation):
        return int(layer.stack_size) - 1
    if isinstance(layer, gym.wrappers.DelayObservation):
        return int(layer.delay)
    return int(getattr(layer, "history_steps", 0))


def close_env(env: Env) -> None:
    """A failure to close must neither end a run nor hide the error that did."""
    try:
        env.close()
    except Exception as error:
        notices.warning("Closing the environment raised %s", describe(error))


def layers(env: Env) -> Iterator[Env]:
    """Yield the wrappers from the outside in, then the environment itself."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env
    yield env


def _make_by_name(name: str, kwargs: dict[str, Any]) -> Any:
    module, _, env_id = name.rpartition(":")
    if module:
        import_module("data.env.id", module)
    kwargs = optional_packages.load_extra(env_id) | kwargs
    if optional_packages.BSUITE_SETTING.fullmatch(env_id):
        return optional_packages.make_bsuite(env_id, **kwargs)
    if env_id.startswith(optional_packages.DIAMBRA_PREFIX):
        return Diambra(env_id.removeprefix(optional_packages.DIAMBRA_PREFIX), **kwargs)
    if env_id not in gym.registry:
        if "." in name and all(part.isidentifier() for part in name.split(".")):
            return import_path("data.env.id", name)(**kwargs)
        versions = [known for known in gym.registry if known.startswith(f"{env_id}-v")]
        nearest = versions[-1:] or difflib.get_close_matches(env_id, gym.registry, n=1)
        hint = f"Did you mean '{nearest[0]}'? " if nearest else ""
        raise UsageError(
            f"data.env.id={name!r} is not registered. {hint}For an environment of your own, "
            "write my_module:MyEnv-v0 or my_module.MyEnv, or add --allow_import my_module."
        )
    # Gymnasium's checker only warns, and only at first; `CheckedEnv` checks every step.
    return gym.make(env_id, **({"disable_env_checker": True} | kwargs))
