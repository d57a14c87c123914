"""A first look at an environment: its spaces, and whether it can be trained on at all."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from lightning_rl.core.actions import (
    FIRST_ACTION_RANGE,
    action_decoder,
    action_parts,
    middle_and_reach,
    real_bounds,
)
from lightning_rl.core.errors import RunError, UsageError, notices
from lightning_rl.core.spaces import Names, Spaces, leaf_spaces, padded, require_same_meaning
from lightning_rl.envs.agents.table import Table
from lightning_rl.envs.building.make import close_env, make_env
from lightning_rl.envs.building.naming import find_names, names_at_table
from lightning_rl.envs.config import TRAINING_ONLY, EnvConfig
from lightning_rl.envs.games.atari import BatchedAtari, is_ale
from lightning_rl.envs.reading.batched import all_layers, declared_mode, layers
from lightning_rl.envs.reading.masks import finds_masks
from lightning_rl.envs.records import ENV_ERRORS, failure_of
from lightning_rl.envs.state import global_generators

_NORMALIZERS = (gym.wrappers.NormalizeObservation, gym.wrappers.vector.NormalizeObservation)


def read_spaces(config: EnvConfig) -> Spaces:
    """Make the environment, to learn its spaces and to refuse what cannot be trained on."""
    spaces, played = _read_spaces(config), config.for_playing()
    parts = [part.space for part in action_parts(spaces.action)]
    open_boxes: list[Any] = [
        x for x in parts if isinstance(x, gym.spaces.Box) and not np.all(real_bounds(x))
    ]
    for space in open_boxes or [spaces.action]:
        _check_action_range(space, config.action_range)
    if len(played.wrappers) < len(config.wrappers) and _read_spaces(played) != spaces:
        raise UsageError(
            f"The wrappers marked {TRAINING_ONLY} change the spaces, so the policy could not be "
            "tested without them. Remove that mark."
        )
    return spaces


def require_spaces(config: EnvConfig, trained: Spaces, key: str) -> None:
    """Refuse an environment that a policy for the `trained` spaces would misread."""
    require_same_meaning(trained, _read_spaces(config.for_playing()), "the policy", key)


def names_of(config: EnvConfig) -> Names:
    return _read_spaces(config.for_playing()).names


def _read_spaces(config: EnvConfig) -> Spaces:
    with ExitStack() as opened:
        opened.callback(close_env, env := make_env(config))
        if isinstance(env, Table):
            return _spaces_of_table(env, config)
        is_batched = isinstance(env, VectorEnv)
        prefix, stack = "single_" * is_batched, all_layers(env)
        observation, action = (
            _required(env, config, f"{prefix}{name}_space") for name in ("observation", "action")
        )
        size = _batch_size(env, config) if is_batched else None
        _refuse_misleading_wrappers(stack)
        _check_time_limits(stack)
        leaf_spaces(observation := padded(observation, config.max_entities))
        action_decoder(action)
        history = sum(map(_history_steps, stack))
        objectives, has_finder = _objectives(stack, config, size), finds_masks(env)
        names = find_names(env, config.names, objectives)
        return Spaces(
            observation, action, objectives, history, size, config.action_range, has_finder, names
        )


def _spaces_of_table(table: Table, config: EnvConfig) -> Spaces:
    try:
        with global_generators.apart(0):
            table.reset(seed=0)  # Only this shows whether it has masks.
    except ENV_ERRORS as error:
        raise RunError(f"The environment failed: {failure_of(error, 'reset')}") from error
    seats = table.seats
    return Spaces(
        seats.observation_space(table.state_space),
        seats.action_space,
        action_range=config.action_range,
        names=names_at_table(table, config.names),
        agents=replace(seats.roster, has_masks=table.has_masks),
    )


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
    if declared_mode(env) is None:
        notices.warning(
            "%s has no metadata['autoreset_mode'], so it is taken to reset a row in the step "
            "after its episode ends, as Gymnasium's do.",
            config.name,
        )
    if is_ale(env.unwrapped) and not any(isinstance(x, BatchedAtari) for x in layers(env)):
        raise UsageError(
            f"data.env.id={config.name!r} makes an AtariVectorEnv, which does not tell whether it "
            "clips rewards or ends episodes at a lost life, so returns might not be the game's "
            "scores. Make it with gymnasium.make_vec('ALE/Pong-v5', num_envs, ...), or give such "
            "an id as data.env.id, with data.env.vectorized."
        )
    return size


def _refuse_misleading_wrappers(stack: list[Any]) -> None:
    for layer in stack:
        is_apart = isinstance(layer, gym.vector.AsyncVectorEnv)
        if isinstance(layer, _NORMALIZERS) or (
            is_apart and layer.call("has_wrapper_attr", "obs_rms")[0]
        ):
            raise UsageError(
                "The wrapper NormalizeObservation keeps its statistics in the environment, so "
                "a tested policy would see other inputs. Use model.normalize_observations."
            )
        if isinstance(layer, gym.wrappers.Autoreset):
            raise UsageError("Remove the wrapper Autoreset: its reset would be learned from.")


def _check_time_limits(stack: list[Any]) -> None:
    limits = [x._max_episode_steps for x in stack if isinstance(x, gym.wrappers.TimeLimit)]
    if limits and min(limits) < limits[0]:
        notices.warning(
            "The wrapper TimeLimit(%d) has no effect, as the environment's own limit of %d steps "
            "comes first. Set data.env.kwargs.max_episode_steps instead.",
            limits[0],
            min(limits),
        )


def _check_action_range(space: Any, action_range: Any) -> None:
    is_open = isinstance(space, gym.spaces.Box) and ~np.logical_and(*real_bounds(space))
    if action_range is None:
        return
    key = f"data.env.action_range={action_range}"
    if not np.any(is_open):
        raise UsageError(f"{key} is for Box actions that lack a bound, not {space}. Remove it.")
    try:
        middle, reach = middle_and_reach(space, [np.array(x, float) for x in action_range])
        is_range = middle.shape == space.shape and (np.isfinite(reach) & (reach > 0))[is_open].all()
    except (TypeError, ValueError):
        is_range = False
    if not is_range:
        raise UsageError(
            f"{key} is not allowed. Give [low, high] with low below high, each a number or a list "
            f"of shape {space.shape}."
        )
    is_outside = (middle + reach <= space.low) | (middle - reach >= space.high)
    if is_outside[is_open].any() and action_range != FIRST_ACTION_RANGE:
        raise UsageError(f"{key} lies outside the action space {space}. Move it inside.")


def _objectives(stack: list[Any], config: EnvConfig, batch_size: int | None) -> int:
    names = ("single_reward_space", "reward_space")
    spaces = (getattr(layer, name) for layer in stack for name in names if hasattr(layer, name))
    shape = getattr(next(spaces, None), "shape", ())
    objectives = int(np.prod(shape[-1:] if batch_size else shape))
    if config.reward_weights is not None and len(config.reward_weights) != objectives:
        raise UsageError(
            f"data.env.reward_weights={config.reward_weights}, but the environment's "
            f"reward_space shows {objectives} objective(s). Give one weight per objective."
        )
    return objectives


def _history_steps(layer: Any) -> int:
    if isinstance(layer, gym.wrappers.FrameStackObservation):
        return int(layer.stack_size) - 1
    if isinstance(layer, gym.wrappers.DelayObservation):
        return int(layer.delay)
    return int(getattr(layer, "history_steps", 0))
