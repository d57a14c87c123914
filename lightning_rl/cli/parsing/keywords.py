"""The keyword arguments of `rl.train`, as layers of a config and objects that none can hold."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from lightning_rl.algorithms.base import Algorithm
from lightning_rl.cli.parsing.layers import Config
from lightning_rl.core.errors import UsageError
from lightning_rl.envs.building.registered import config_of_instance
from lightning_rl.envs.config import EnvConfig, given_in
from lightning_rl.envs.copies import is_env
from lightning_rl.schedules import Schedule
from lightning_rl.settings.class_paths import import_class, path_of
from lightning_rl.settings.recording import as_setting, init_parameters
from lightning_rl.settings.sb3_hints import instead_of
from lightning_rl.training.datamodule import RLDataModule
from lightning_rl.training.run_config import CALLBACK_SECTIONS
from lightning_rl.training.trainer import Trainer

# By section, the arguments that go to its constructor as they are. `data.env` is a section too.
Objects = dict[str, dict[str, Any]]
_OTHER_SECTIONS = CALLBACK_SECTIONS | {"trainer": Trainer}
_SECTIONS = ("model", "data", *_OTHER_SECTIONS)
_TAKE_OBJECTS = ("model", "data", "data.env", "data.env.kwargs", "evaluation", "trainer")


def full_keys(settings: Mapping[str, Any], algorithm: str | type | None) -> dict[str, Any]:
    """Return `settings` by keys such as `model.lr`, from that, `model={"lr": ...}` or `lr`."""
    found: dict[str, Any] = {}
    for name, value in settings.items():
        is_full = "." in name or name in ("seed_everything", *_SECTIONS)
        for key, x in _spread(name if is_full else _key_of(name, algorithm), value).items():
            if key in found:
                raise UsageError(f"{key} is given twice. Keep one.")
            found[key] = x
    return found


def layers_and_objects(settings: Mapping[str, Any]) -> tuple[list[Config], Objects]:
    """Split what `full_keys` gave. An environment's arguments keep their tuples and arrays."""
    layers: list[Config] = []
    objects: Objects = {section: {} for section in _TAKE_OBJECTS}
    for key, value in settings.items():
        section, _, name = key.rpartition(".")
        value = path_of(value) if name == "class_path" and isinstance(value, type) else value
        if not _is_plain(value, exactly="env" in key.split(".")):
            if section not in objects:
                raise UsageError(f"{key}={value!r} is not allowed. Give a plain value.")
            objects[section][name] = value
            if key != "data.env.id":
                continue
            value = "python"  # The config must name one.
        layer = as_setting(value)
        for part in reversed(key.split(".")):
            layer = {part: layer}
        layers.append(layer)
    return layers, objects


def with_objects(data: Config, objects: Objects) -> Config:
    """Return the arguments of `RLDataModule`, with their objects put back."""
    env = data["env"] | objects["data.env"]
    if arguments := objects["data.env.kwargs"]:
        env["kwargs"] = env.get("kwargs", {}) | arguments
    return data | objects["data"] | {"env": EnvConfig(**env)}


def _key_of(name: str, algorithm: str | type | None) -> str:
    if name == "callbacks":
        return "trainer.callbacks"
    model = import_class("model.class_path", algorithm or Algorithm, Algorithm)
    owners = {"model": model, "data": RLDataModule, "data.env": EnvConfig}
    if keys := [f"{key}.{name}" for key, cls in owners.items() if name in init_parameters(cls)]:
        if len(keys) == 1:
            return keys[0]
        raise UsageError(f"{name} could be {' or '.join(keys)}. Write **{{'{keys[0]}': ...}}.")
    others = [key for key, cls in _OTHER_SECTIONS.items() if name in init_parameters(cls)]
    known = [x for cls in owners.values() for x in init_parameters(cls)]
    forms = " or ".join(f"{key}={{'{name}': ...}}" for key in others)
    hint = f"Write {forms}." if others else instead_of(name, known)
    raise UsageError(f"{name} is not a setting of {model.__name__} or its data. {hint}")


def _spread(key: str, value: Any) -> dict[str, Any]:
    if key == "data.env" and not isinstance(value, Mapping):
        value = config_of_instance(value) if is_env(value) else value
        value = given_in(value) if isinstance(value, EnvConfig) else {"id": value}
    if key not in (*_SECTIONS, "model.init_args", "data.env", "data.env.kwargs"):
        return {"data.env.id" if key == "data.env.factory" else key: value}
    if not isinstance(value, Mapping):
        raise UsageError(f"{key}={value!r} is not allowed. Give a dict of its settings.")
    prefix = key.removesuffix(".init_args")
    return {k: x for name, y in value.items() for k, x in _spread(f"{prefix}.{name}", y).items()}


def _is_plain(value: Any, *, exactly: bool) -> bool:
    """Whether a config can hold it. Unless `exactly`, also as a list or a mapping in its place."""
    if type(value) is dict:
        return all(type(k) is str and _is_plain(x, exactly=exactly) for k, x in value.items())
    if type(value) is list or (type(value) is tuple and not exactly):
        return all(_is_plain(x, exactly=exactly) for x in value)
    is_alike = isinstance(value, Schedule | os.PathLike | np.generic | range)
    return value is None or type(value) in (bool, int, float, str) or (is_alike and not exactly)
