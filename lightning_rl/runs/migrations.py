"""All that is known of what earlier releases stored. Readers know only the newest format.

Formats 1 to 3 kept no copy of their defaults, and formats 1 and 2 none of their shipped configs.
The two JSON files here stand in for those copies, and so must never change.
"""

import json
import math
from collections.abc import Callable, Mapping
from copy import copy
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from lightning_rl.core import nested
from lightning_rl.core.actions import FIRST_ACTION_RANGE
from lightning_rl.core.tensor_codec import from_plain, to_plain
from lightning_rl.runs.added_settings import ADDED_SETTINGS
from lightning_rl.settings.class_paths import with_public_paths
from lightning_rl.settings.recording import init_parameters, is_ours

# Raise it when an older release could misread a new file.
FORMAT_VERSION = 4

# What an earlier format may lack, with the values that it implied.
_INFO = {"action_masks": None, "deterministic": True, "may_draw": False}
_DATA_SETTINGS = {"held_out": False, "dataset": None, "total_updates": None, "dataset_share": None}
_CALLBACKS: dict[str, dict[str, Any]] = {
    "Collector": {"logs": {}},
    "TrainingLog": {"episodes": []},
    "Advice": {"ceiling": None},
}
_RANK: dict[str, Any] = {"reports": None, "recall": {}, "restarts": 0, "after_failure": False}
_ENV: dict[str, Any] = {"details": {}, **dict.fromkeys(["earlier", "latest", "carried", "streams"])}
_REPLAY: dict[str, Any] = {"first_batch": 0, "first_by_hand": None, "success_ends": False}

# Loads the array of that name into the one given.
Fill = Callable[[str, np.ndarray], None]


def upgrade_checkpoint(checkpoint: dict[str, Any], info: dict[str, Any]) -> None:
    """Bring it and `info`, our part, up to date in place, as far as that needs no classes."""
    if info["format_version"] == FORMAT_VERSION:
        return
    _complete(info, _INFO)
    _complete(info.get("clock"), {"round_start_episodes": 0})
    _complete(checkpoint.get("RLDataModule", {}).get("settings"), _DATA_SETTINGS)
    for name, state in checkpoint.get("callbacks", {}).items():
        _complete(state, _CALLBACKS.get(name, {}))
    for owner in (checkpoint, info):
        for key in owner.keys() & {"hyper_parameters", "algorithm", "env", "config"}:
            owner[key] = with_public_paths(owner[key])
    _keep_first_action_range(info)
    env = info.get("env") or {}
    if "find_masks" not in env and "NormalizeReward" in repr(env.get("wrappers")):
        info.pop("eval_return", None)  # It was not in the game's units.


def upgrade_rank_state(state: dict[str, Any]) -> None:
    """Bring a rank's own state up to date in place. It names no format, so its form must tell."""
    _complete(state, _RANK)
    if isinstance(envs := state.get("envs"), list):
        for env in envs:
            _complete(env, _ENV)
    # Format 2 kept each environment's reports under its number.
    if isinstance(totals := from_plain(state["reports"]), dict):
        rows = [totals.get(env, 0) for env in range(len(envs or ()))]
        state["reports"] = to_plain(np.array(np.broadcast_arrays(*rows)) if totals else None)


def upgrade_rollout(state: Mapping[str, Any]) -> dict[str, Any]:
    return {"least_size": 0, **state}


def upgrade_replay(header: Mapping[str, Any], fill: Fill) -> tuple[dict[str, Any], Fill]:
    """Return a replay's header and its arrays' loader. A buffer's own file names no format."""
    header = _REPLAY | dict(header)
    if header["storage"] is None:
        return header, fill
    storage, settings = {"frames": {}, **header["storage"]}, header["settings"]
    if "ticks" not in storage:
        storage |= _turns(storage["counters"][0], len(storage["waiting"]), settings["n_step"])
    leaves = nested.leaves(storage["layouts"]["obs"])
    raw = {
        at: _raw_frames(f"frames{at}", pool["size"], leaves[at], settings["capacity"], fill)
        for at, pool in storage["frames"].items()
        if "free" in pool
    }

    def fill_but_starts(name: str, array: np.ndarray) -> None:
        if "/starts" not in name:  # Raw frames start where a new block expects them.
            fill(name, array)

    pools = storage["frames"] | raw
    storage["frames"] = {at: {"xor_frames": x["size"]} | x for at, x in pools.items()}
    return header | {"storage": storage}, fill_but_starts if raw else fill


def upgrade_weights(checkpoint: dict[str, Any], version: int, module: nn.Module) -> None:
    """Fit the `state_dict` of format `version` to `module`, which was built from its settings."""
    weights = checkpoint["state_dict"]
    for name in [x for x in weights if x.startswith("return_scale.moments.")]:  # Until format 3.
        weights[name.replace("return_", "reward_", 1)] = weights.pop(name)


def upgraded_settings(cls: type, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the stored arguments of an algorithm or buffer, with those added since."""
    added, names = _inherited(ADDED_SETTINGS, cls), init_parameters(cls)
    return {name: x for name, x in added.items() if name in names} | dict(settings)


def defaults_of(info: Mapping[str, Any], algorithm: type) -> dict[str, Any]:
    """Return the defaults that a run began with, under "model" and "data"."""
    defaults = info.get("defaults") or {
        "model": _inherited(_read("first_defaults.json"), algorithm),
        "data": {},
    }
    return dict(defaults, model=_inherited(ADDED_SETTINGS, algorithm) | defaults["model"])


def first_shipped_configs() -> dict[str, Any]:
    return _read("first_shipped_configs.json")


def is_written_by_a_run(config: Mapping[str, Any]) -> bool:
    """A run's `config.yaml` names no format, but it has keys that nobody writes by hand."""
    data = config.get("data")
    keys = {"max_updates_per_item", "test_episodes", "env", "buffer"}
    return isinstance(data, dict) and keys <= data.keys() and {"logging", "trainer"} <= set(config)


def _complete(state: dict[str, Any] | None, implied: Mapping[str, Any]) -> None:
    if state is not None:
        state.update({name: copy(x) for name, x in implied.items() if name not in state})


def _turns(added: int, envs: int, n_step: int) -> dict[str, Any]:
    """Before format 3 there were no idle rows, so the environments had always added in turn."""
    upcoming, ages = added + np.arange(envs)[:, None], np.arange(1, n_step + 1)
    ticks, recent = upcoming // max(envs, 1), np.zeros((envs, n_step), np.int64)
    np.put_along_axis(recent, (ticks - ages) % n_step, upcoming - ages * envs, axis=1)
    return {"ticks": ticks.ravel(), "recent": recent}


def _raw_frames(name: str, size: int, leaf: Any, capacity: int, fill: Fill) -> dict[str, Any]:
    """Format 2 kept the frames of stacks raw, in 16 blocks, with when each was last shown."""
    dtype, _, *shape = leaf
    frame_bytes, length = np.dtype(dtype).itemsize * math.prod(shape), max(64, -(-capacity // 16))
    fill(f"{name}/last_shown", shown := np.zeros(size, np.int64))
    parts = [shown[first : first + length] for first in range(0, size, length)]
    blocks = {k: (len(x), len(x) * frame_bytes, int(x.max())) for k, x in enumerate(parts)}
    known = {number: at for number, at in enumerate(shown.tolist()) if at >= 0}
    return {"size": size, "block_length": length, "blocks": blocks, "shown": known}


def _inherited(table: Mapping[str, Mapping[str, Any]], cls: type) -> dict[str, Any]:
    rows = [table.get(base.__name__, {}) for base in reversed(cls.__mro__) if is_ours(base)]
    return {name: value for row in rows for name, value in row.items()}


def _read(name: str) -> dict[str, Any]:
    return dict(json.loads(Path(__file__).with_name(name).read_bytes()))


def _keep_first_action_range(info: dict[str, Any]) -> None:
    """A run from before the setting had that range also where an action has one bound."""
    env, action = info.get("env"), info.get("spaces", {}).get("action", {})
    is_earlier_box = env and "action_range" not in env and action.get("kind") == "Box"
    if env and is_earlier_box and np.any(np.isinf(action["low"]) != np.isinf(action["high"])):
        for settings in (env, info.get("config", {}).get("data", {}).get("env", {})):
            settings["action_range"] = FIRST_ACTION_RANGE.copy()
