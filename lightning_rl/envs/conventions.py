"""What logged steps must share with an environment's own: masks, and the rewards' unit."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from lightning_rl.core.actions import action_shape, continuous_count, discrete_counts
from lightning_rl.core.errors import RunError
from lightning_rl.core.spaces import Spaces
from lightning_rl.envs.building.make import close_env, make_env
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.reading.batched import layers
from lightning_rl.envs.records import EnvFailure
from lightning_rl.envs.runners.batched import VectorRunner
from lightning_rl.envs.runners.checked_env import CheckedEnv
from lightning_rl.envs.runners.local import Copies
from lightning_rl.envs.state import global_generators
from lightning_rl.envs.wrappers.rewards import RewardMap


@dataclass(frozen=True)
class Conventions:
    """How the training environment gives its steps.

    Attributes:
        has_masks: whether they come with action masks.
        reward_maps: what turns the game's reward into the one learned from, in order. None if that
            takes more than the reward, as shaping and running statistics do.
    """

    has_masks: bool
    reward_maps: tuple[Callable[[Any], Any], ...] | None


def find_conventions(config: EnvConfig, spaces: Spaces) -> Conventions:
    """Take one step without the `RewardMap`s: any `learning_reward` left is of another origin."""
    if spaces.agents is not None:
        return Conventions(has_masks=bool(discrete_counts(spaces.action)), reward_maps=())
    config = replace(config, workers=0, max_restarts=0)
    with ExitStack() as opened, global_generators.apart(0):
        opened.callback(close_env, env := make_env(config))
        maps, is_summed, is_mapped = [], False, True
        for layer in layers(env):
            if isinstance(layer, RewardMap):
                maps.append(layer.map)
                is_mapped &= layer.is_linear or not is_summed
                vars(layer)["step"] = lambda action, inner=layer.env: inner.step(action)
            is_summed |= getattr(layer, "frames_per_step", 1) > 1
        results, step = [], env.step
        env.step = lambda action: results.append(step(action)) or results[-1]  # type: ignore[func-returns-value]
        is_batched = isinstance(env, VectorEnv)
        runner = VectorRunner(config, env) if is_batched else Copies([CheckedEnv(config, env)])
        try:
            runner.reset(0)
            mask = runner.view.action_mask
            runner.step(_first_legal(spaces.action, mask, runner.size))
        except EnvFailure as failure:
            raise RunError(f"The environment failed at step 1: {failure}") from failure
    is_mapped &= "learning_reward" not in results[0][-1]
    return Conventions(mask is not None, tuple(reversed(maps)) if is_mapped else None)


def _first_legal(space: Any, mask: np.ndarray | None, rows: int) -> np.ndarray:
    counts = discrete_counts(space)
    legal = np.ones((rows, sum(counts)), bool) if mask is None else mask
    discrete = [x.argmax(axis=1) for x in np.hsplit(legal, np.cumsum(counts, dtype=int))[:-1]]
    continuous = np.zeros((continuous_count(space), rows), np.float32)
    return np.column_stack([*discrete, *continuous]).reshape(rows, *action_shape(space))
