"""What logged steps must share with an environment's own: masks, and the rewards' unit."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from lightning_rl.core.actions import action_shape, continuous_count, discrete_counts
from lightning_rl.core.errors import RunError, UsageError, suggest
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

_MOST_STEPS_FOR_SIGNALS, _MOST_EPISODES_FOR_SIGNALS = 1000, 10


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
    with _tried_out(config) as env:
        maps, is_summed, is_mapped = [], False, True
        for layer in layers(env):
            if isinstance(layer, RewardMap):
                maps.append(layer.map)
                is_mapped &= layer.is_linear or not is_summed
                vars(layer)["step"] = lambda action, inner=layer.env: inner.step(action)
            is_summed |= getattr(layer, "frames_per_step", 1) > 1
        runner, infos = _watched(config, env)
        runner.reset(0)
        mask = runner.view.action_mask
        runner.step(_first_legal(spaces.action, mask, runner.size))
    is_mapped &= "learning_reward" not in infos[0]
    return Conventions(mask is not None, tuple(reversed(maps)) if is_mapped else None)


def require_signals(config: EnvConfig, spaces: Spaces, names: Sequence[str]) -> None:
    """Step until `info` has shown all `names`. A limit on a misspelt one would always be kept."""
    seen: set[str] = set()
    with _tried_out(config) as env:
        runner, infos = _watched(config, env)
        runner.reset(episodes := 0)
        while episodes < _MOST_EPISODES_FOR_SIGNALS and len(infos) < _MOST_STEPS_FOR_SIGNALS:
            tick = runner.step(_first_legal(spaces.action, runner.view.action_mask, runner.size))
            last = infos[-1].get("final_info")
            seen.update(map(str, infos[-1]), last if isinstance(last, dict) else ())
            if seen.issuperset(names):
                return
            if tick.episodes:
                runner.reset(episodes := episodes + 1)
    name = next(x for x in names if x not in seen)
    raise UsageError(
        f"model.limits names {name!r}, but {len(infos):,} steps of the environment had no "
        f"info[{name!r}]. Give it at every step, as 0 where there is no cost. "
        f"{suggest(name, sorted(seen)) if seen else ''}".rstrip()
    )


@contextmanager
def _tried_out(config: EnvConfig) -> Iterator[Any]:
    """Yield an environment of its own, whose draws leave the run's alone."""
    with ExitStack() as opened, global_generators.apart(0):
        opened.callback(close_env, env := make_env(config))
        try:
            yield env
        except EnvFailure as failure:
            raise RunError(f"The environment failed in a trial step: {failure}") from failure


def _watched(config: EnvConfig, env: Any) -> tuple[Any, list[Any]]:
    """Return a runner of `env`, and the list that gets the `info` of each of its steps."""
    config, infos, inner = replace(config, workers=0, max_restarts=0), list[Any](), env.step

    def step(action: Any) -> Any:
        result = inner(action)
        infos.extend(result[-1:] if isinstance(result, tuple | list) else ())
        return result

    env.step = step
    is_batched = isinstance(env, VectorEnv)
    return VectorRunner(config, env) if is_batched else Copies([CheckedEnv(config, env)]), infos


def _first_legal(space: Any, mask: np.ndarray | None, rows: int) -> np.ndarray:
    counts = discrete_counts(space)
    legal = np.ones((rows, sum(counts)), bool) if mask is None else mask
    discrete = [x.argmax(axis=1) for x in np.hsplit(legal, np.cumsum(counts, dtype=int))[:-1]]
    continuous = np.zeros((continuous_count(space), rows), np.float32)
    return np.column_stack([*discrete, *continuous]).reshape(rows, *action_shape(space))
