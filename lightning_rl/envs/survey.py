"""A first look at an environment: its spaces, and whether it can be trained on at all."""

from contextlib import ExitStack
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from lightning_rl.envs.batched import declared_mode, layers
from lightning_rl.envs.config import TRAINING_ONLY, EnvConfig
from lightning_rl.envs.games.atari_batched import BatchedAtari, is_ale
from lightning_rl.envs.make import close_env, make_env
from lightning_rl.errors import UsageError, notices
from lightning_rl.spaces import Spaces, action_decoder, leaf_spaces

_NORMALIZERS = (gym.wrappers.NormalizeObservation, gym.wrappers.vector.NormalizeObservation)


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
    with ExitStack() as opened:
        opened.callback(close_env, env := make_env(config))
        is_batched = isinstance(env, VectorEnv)
        prefix, stack = "single_" * is_batched, list(layers(env))
        observation, action = (
            _required(env, config, f"{prefix}{name}_space") for name in ("observation", "action")
        )
        size = None
        if is_batched:
            size = _batch_size(env, config)
            stack += layers(
                getattr(env.unwrapped, "envs", [None])[0]
            )  # A `SyncVectorEnv`'s copies.
        _refuse_misleading_wrappers(stack)
        leaf_spaces(observation)
        action_decoder(action)
        history = sum(map(_history_steps, stack))
        return Spaces(observation, action, _objectives(stack, config, size), history, size)


def _required(env: Any, config: EnvConfig, name: str) -> Any:
    if (value := getattr(env, name, None)) is None:
        raise UsageError(f"data.env.id={config.name!r} has no {name}. Set it in __init__.")
    return value


def _batch_size(env: Any, config: EnvConfig) -> int:
    size = int(_required(env, config, "num_envs"))
    if size != config.num_envs and (config.vectorized or config.num_envs > 1):
        raise UsageError(
            f"data.env.num_envs={config.num_envs}, but {config.name} gave a batch of {size}. "
            "Make them agree."
        )
    if config.workers:
        raise UsageError(
            f"data.env.workers={config.workers} is for copies of a single environment, and a "
            "batched simulator steps all its rows itself. Set it to 0."
        )
    if declared_mode(env) is None:
        notices.warning(
            "%s has no metadata['autoreset_mode'], so it is taken to reset a row in the step "
            "after its episode ends, as Gymnasium's do.",
            config.name,
        )
    if is_ale(env.unwrapped) and not any(isinstance(x, BatchedAtari) for x in layers(env)):
        spec = env.unwrapped.spec
        if spec is None or spec.kwargs.get("reward_clipping", True):
            notices.warning(
                "ALE clips a batch's rewards by default, and the returns are then not the game's "
                "scores. With its id as data.env.id, and data.env.vectorized, they are."
            )
    return size


def _refuse_misleading_wrappers(stack: list[Any]) -> None:
    for layer in stack:
        if isinstance(layer, _NORMALIZERS):
            raise UsageError(
                "The wrapper NormalizeObservation keeps its statistics in the environment, so "
                "a tested policy would see other inputs. Use model.normalize_observations."
            )
        if isinstance(layer, gym.wrappers.Autoreset):
            raise UsageError("Remove the wrapper Autoreset: its reset would be learned from.")


def _objectives(stack: list[Any], config: EnvConfig, batch_size: int | None) -> int:
    names = ("single_reward_space", "reward_space")
    spaces = (getattr(layer, name) for layer in stack for name in names if hasattr(layer, name))
    shape = getattr(next(spaces, None), "shape", ())
    objectives = int(np.prod(shape[-1:] if batch_size else shape))
    if config.reward_weights is not None and len(config.reward_weights) != objectives:
        raise UsageError(
            f"data.env.reward_weights={config.reward_weights}, but the environment's "
            f"reward_space shows {objectives} objective(s). Give one weight each."
        )
    return objectives


def _history_steps(layer: Any) -> int:
    if isinstance(layer, gym.wrappers.FrameStackObservation):
        return int(layer.stack_size) - 1
    if isinstance(layer, gym.wrappers.DelayObservation):
        return int(layer.delay)
    return int(getattr(layer, "history_steps", 0))
