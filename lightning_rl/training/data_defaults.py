"""What `RLDataModule` takes where the user gives nothing: the algorithm's choice, or a run's."""

import math
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

from lightning_rl.buffers.base import Buffer
from lightning_rl.core.errors import UsageError
from lightning_rl.core.spaces import Spaces
from lightning_rl.envs.building.inspection import read_spaces
from lightning_rl.envs.building.make import close_env, make_env
from lightning_rl.envs.config import EnvConfig
from lightning_rl.runs.migrations import upgraded_settings
from lightning_rl.settings.class_paths import import_class, path_of
from lightning_rl.settings.defaults import take_stored
from lightning_rl.settings.recording import refuse_placeholders
from lightning_rl.settings.trust import require_trusted
from lightning_rl.training.needs import Needs

DEFAULT_PACE = {
    "warmup_steps": 1000,
    "steps_per_round": 32,
    "updates_per_round": 8,
    "batch_size": 64,
}
DEFAULT_TOTAL_STEPS = 100_000
PACE = (*DEFAULT_PACE, "episodes_per_round")
BUDGET = ("total_steps", "total_episodes", "total_updates")
# A round in episodes ends after this many steps too, so that it is learned from and saved.
LONGEST_EPISODIC_ROUND = 10_000
# Without lockstep, each copy's steps in a round. With replay a copy can run ahead into the next
# round, so a few are enough. A rollout waits for the slowest of N copies, which with uneven steps
# takes longer than the mean by a share of about sqrt(2 ln N / steps).
SHORT_FRAGMENT, _ROLLOUT_FRAGMENT = 16, 128


def algorithm_defaults(needs: Needs, *, has_dataset: bool) -> dict[str, Any]:
    """Return the pace, the budget and the buffer, as `RLDataModule.settings` gives them."""
    budget: dict[str, Any] = {"total_steps": needs.total_steps}
    if has_dataset and needs.total_updates:
        budget = {"total_updates": needs.total_updates}
    buffer = {"buffer": buffer_settings(needs.new_buffer())}
    pace = pace_from(needs.pace, {}, on_policy=needs.on_policy)
    return pace | dict.fromkeys(BUDGET) | budget | buffer


def pace_from(
    preferred: Mapping[str, Any], given: Mapping[str, int], *, on_policy: bool = False
) -> dict[str, Any]:
    pace: dict[str, Any] = {**DEFAULT_PACE, "episodes_per_round": None}
    pace |= {name: preferred[name] for name in PACE if name in preferred} | dict(given)
    if "steps_per_round" in given:
        pace["episodes_per_round"] = given.get("episodes_per_round")
    elif pace["episodes_per_round"]:
        pace["steps_per_round"] = LONGEST_EPISODIC_ROUND
    return pace | ({"updates_per_round": None} if on_policy else {})


def least_free_round(num_envs: int, *, on_policy: bool) -> int:
    """Return the steps of a round over which uneven steps even out, without lockstep."""
    if not on_policy:
        return num_envs * SHORT_FRAGMENT
    return num_envs * _ROLLOUT_FRAGMENT * math.ceil(math.log2(num_envs) / 3)


def free_pace(pace: Mapping[str, Any], num_envs: int, *, on_policy: bool) -> dict[str, Any]:
    """Return `pace` with rounds that are long enough, and as many updates for each step."""
    times = math.ceil(least_free_round(num_envs, on_policy=on_policy) / pace["steps_per_round"])
    if pace["episodes_per_round"] or times <= 1:
        return dict(pace)
    longer = {x: pace[x] and pace[x] * times for x in ("steps_per_round", "updates_per_round")}
    return {**pace, **longer}


def buffer_settings(buffer: Buffer) -> dict[str, Any]:
    return {"class_path": path_of(type(buffer)), "init_args": buffer.settings()}


def stored_buffer(given: Buffer | None, stored: Mapping[str, Any], default: Buffer) -> Buffer:
    """Return a buffer with the `stored` settings, apart from those that `given` was made with."""
    if given is not None:
        if path_of(type(given)) == stored["class_path"]:
            take_stored(given, upgraded_settings(type(given), stored["init_args"]))
        return given
    if stored == buffer_settings(default):
        return default
    refuse_placeholders("data.buffer", stored)
    require_trusted(stored)
    cls = import_class("data.buffer.class_path", stored["class_path"], Buffer)
    return cls(**upgraded_settings(cls, stored["init_args"]))


def spaces_of_copies(env: EnvConfig) -> tuple[Spaces, int]:
    """Return the spaces, and how many copies there can be, where `num_envs` is only a default."""
    if env.vectorized or env.num_envs == 1:
        return read_spaces(env), env.num_envs
    spaces = read_spaces(one := replace(env, num_envs=1, workers=min(env.workers, 1)))
    if spaces.batch_size == 1:  # A batched simulator, which may take its size from us.
        with suppress(UsageError):
            return read_spaces(env), env.num_envs
    if spaces.batch_size is not None:
        return spaces, spaces.batch_size
    return spaces, env.num_envs if env.workers or _has_copies(one) else 1


def _has_copies(env: EnvConfig) -> bool:
    """`lambda: env` gives the same one at every call, and a device or a port may allow only one."""
    with ExitStack() as opened, suppress(UsageError):
        opened.callback(close_env, first := make_env(env))
        opened.callback(close_env, second := make_env(env))
        return first.unwrapped is not second.unwrapped
    return False
