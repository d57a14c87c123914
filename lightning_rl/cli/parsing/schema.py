"""Checks a config's keys and types against the constructors that it will be given to.

LightningCLI checks them too, but buries the cause among the alternatives that it tried.
"""

import collections.abc
import dataclasses
import inspect
import types
import typing
from collections.abc import Sequence
from typing import Any

from torch import nn

from lightning_rl.algorithms.base import Algorithm
from lightning_rl.buffers.base import Buffer
from lightning_rl.cli.parsing.layers import Config, Merged, flag_layer, lookup, merge, read_flags
from lightning_rl.cli.parsing.yaml_reader import as_number
from lightning_rl.core.errors import UsageError
from lightning_rl.envs.agents.config import AgentsConfig
from lightning_rl.envs.config import NO_ENV, EnvConfig
from lightning_rl.settings import checks
from lightning_rl.settings.class_paths import import_class, import_path, path_of
from lightning_rl.settings.recording import init_parameters, refuse_placeholders
from lightning_rl.training.datamodule import RLDataModule
from lightning_rl.training.run_config import CALLBACK_SECTIONS, escaped
from lightning_rl.training.trainer import Trainer

_WANTED = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    list: "a list, as in [64, 64]",
    dict: "keys with values, as in {key: value}",
    types.NoneType: "null",
}
# The one word that a switch takes.
_SWITCH = {bool: "true, false", str: checks.AUTO}
# Set from Python or by a flag of their own, never by a config.
_NOT_IN_CONFIGS = ("run_dir", "factory")
_LIGHTNINGS_KEYS = {
    "optimizer": "each algorithm has its own, as model.optimizer and model.optimizer_kwargs",
    "lr_scheduler": "give model.lr a schedule, as in '{start: 1e-3, end: 0, steps: 1e5}'",
    "ckpt_path": "give it on the command line, as --ckpt_path",
    "weights_only": "a checkpoint is always opened without running code from it",
}


def checked(merged: Merged) -> Config:
    """Return the config with whole floats as integers where those are wanted."""
    config = merged.config
    plain_sections = CALLBACK_SECTIONS | {"trainer": Trainer}
    for key, instead in _LIGHTNINGS_KEYS.items():
        if config.pop(key, None) is not None:
            raise UsageError(f"{key} is not a setting here: {instead}.")
    checks.known_keys("", config, ("seed_everything", "model", "data", *plain_sections))
    if lookup(config, "data.total_updates") and lookup(config, "data.env.id") is None:
        config["data"]["env"] = _mapping("data.env", config["data"].get("env")) | {"id": NO_ENV}
    for key, example in (("model.class_path", "lightning_rl.DQN"), ("data.env.id", "CartPole-v1")):
        if lookup(config, key) is None:
            checks.known_keys("data.", _mapping("data", config.get("data")), _names(RLDataModule))
            checks.known_keys(
                "data.env.", _mapping("data.env", lookup(config, "data.env")), _names(EnvConfig)
            )
            raise UsageError(
                f"{key} is not set. Start from a config, as in --config dqn (`lightning-rl "
                f"configs` lists them), or add --{key} {example}."
            )
    refuse_placeholders("config", config)

    algorithm = _class_of(merged, "model", Algorithm)
    if lookup(config, "model.init_args.encoder.class_path"):
        _class_of(merged, "model.init_args.encoder", nn.Module)
    model = config["model"] | {
        "init_args": _arguments("model", config["model"]["init_args"], algorithm)
    }
    data = _arguments("data", config["data"], RLDataModule)
    data["env"] = _arguments("data.env", data["env"], EnvConfig)
    if data.get("agents") is not None:
        data["agents"] = _arguments("data.agents", data["agents"], AgentsConfig)
    data["buffer"] = _buffer(merged, algorithm)
    sections = {
        name: _arguments(name, config.get(name), cls) for name, cls in plain_sections.items()
    }
    if (changes := sections["evaluation"].get("env")) is not None:
        sections["evaluation"]["env"] = _arguments("evaluation.env", changes, EnvConfig)
    return {"seed_everything": _seed(config), "model": model, "data": data, **sections}


def env_changes(arguments: Sequence[str], saved: Config) -> Config:
    """Return what flags such as `--data.env.kwargs.size 9` change in the `saved` environment."""
    given = [flag_layer(flag) for flag in read_flags(arguments)]
    for layer in given:
        checks.known_keys("", layer, ["data"])
        checks.known_keys("data.", _mapping("data", layer["data"]), ["env"])
    env = merge([{"data": {"env": escaped(saved)}}, *given]).config["data"]["env"]
    env = _arguments("data.env", env, EnvConfig)
    # What is unchanged stays as the checkpoint has it, with the tuples and arrays that YAML loses.
    kwargs = {k: x for k, x in env["kwargs"].items() if (k, x) not in saved["kwargs"].items()}
    return {name: x for name, x in env.items() if saved.get(name) != x} | {"kwargs": kwargs}


def free_form_arguments(model: Config) -> Config:
    """Return the model's mappings that are plain data, as opposed to a class for LightningCLI."""
    parameters = init_parameters(import_path("model.class_path", model["class_path"]))
    return {
        name: value
        for name, value in model["init_args"].items()
        if isinstance(value, dict)
        and parameters[name].default is not inspect.Parameter.empty
        and any(typing.get_origin(x) is dict for x in _options(parameters[name].annotation))
    }


def _seed(config: Config) -> int | bool:
    seed = config.get("seed_everything", 0)
    if isinstance(seed, str) and as_number(seed) is not None:
        seed = as_number(seed)
    if seed is None or isinstance(seed, bool):
        return bool(seed)
    checks.number("seed_everything", checks.count("seed_everything", seed, low=0), high=2**32 - 1)
    return int(seed)


def _buffer(merged: Merged, algorithm: type[Algorithm]) -> Config:
    """What the config leaves out of the buffer comes from the algorithm's default one."""
    default = algorithm.default_buffer()
    given: Config = {"class_path": path_of(type(default)), "init_args": {}} | (
        merged.config["data"].get("buffer") or {}
    )
    merged.config["data"]["buffer"] = given
    cls = _class_of(merged, "data.buffer", Buffer)
    defaults = default.settings() if cls is type(default) else {}
    return given | {"init_args": _arguments("data.buffer", defaults | given["init_args"], cls)}


def _class_of(merged: Merged, section: str, base: Any) -> Any:
    """Import a section's class, and drop what an earlier class took and this one does not."""
    spec = lookup(merged.config, section)
    cls = import_class(f"{section}.class_path", spec["class_path"], base)
    for name in merged.inherited.get(section, set()) - init_parameters(cls).keys():
        spec["init_args"].pop(name, None)
    return cls


def _names(cls: type) -> list[str]:
    return [name for name in init_parameters(cls) if name not in _NOT_IN_CONFIGS]


def _mapping(key: str, value: Any) -> Config:
    if value is not None and not isinstance(value, dict):
        raise UsageError(f"{key}={value!r} is not allowed. Give {_WANTED[dict]}.")
    return value or {}


def _arguments(key: str, given: Any, cls: type) -> Config:
    given, parameters = _mapping(key, given), init_parameters(cls)
    checks.known_keys(f"{key}.", given, _names(cls))
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and name not in given:
            raise UsageError(f"{key}.{name} is not set, and {cls.__name__} has no default for it.")
    return {
        name: _conformed(f"{key}.{name}", value, parameters[name].annotation)
        for name, value in given.items()
    }


def _conformed(key: str, value: Any, hint: Any) -> Any:
    options = {_kind(option): option for option in _options(hint)}
    if isinstance(value, str) and not options.keys() & {str, None}:
        number = as_number(value)  # In quotes, or from an environment variable.
        value = value if number is None else number
    if isinstance(value, list) and list in options:
        items = typing.get_args(options[list])
        return [_conformed(key, item, items[0]) for item in value] if len(items) == 1 else value
    if type(value) in options or (type(value) is int and float in options):
        return value
    if type(value) is float and int in options and value.is_integer():
        return int(value)
    if None in options:  # A type that only LightningCLI can judge.
        return value
    words = _WANTED | (_SWITCH if {bool, str} <= options.keys() else {})
    wanted = " or ".join(text for kind, text in words.items() if kind in options)
    if value is None:
        raise UsageError(f"{key} is empty. Give {wanted}; or remove it, for its default.")
    raise UsageError(f"{key}={value!r} is not allowed. Give {wanted}.")


def _options(hint: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    return typing.get_args(hint) if is_union else (hint,)


def _kind(hint: Any) -> type | None:
    """Return the kind of YAML value that the type `hint` takes, or None if that is not plain."""
    origin = typing.get_origin(hint) or hint
    if origin in (list, tuple, collections.abc.Sequence):
        return list
    if origin is collections.abc.Mapping or dataclasses.is_dataclass(origin):
        return dict
    return origin if origin in _WANTED else None
