"""A config for reading: abridged, or with each key's meaning from the docstrings."""

import copy
import json
import textwrap
from typing import Any

import docstring_parser
import pytorch_lightning as pl

from lightning_rl.cli.parsing.layers import Config, lookup
from lightning_rl.core.errors import UsageError
from lightning_rl.envs.config import EnvConfig
from lightning_rl.settings.class_paths import import_path
from lightning_rl.settings.recording import as_setting, init_parameters
from lightning_rl.training.datamodule import RLDataModule
from lightning_rl.training.run_config import CALLBACK_SECTIONS
from lightning_rl.training.trainer import Trainer


def _sections(config: Config) -> dict[str, Any]:
    return {
        "model": import_path("model", config["model"]["class_path"]),
        "data": RLDataModule,
        "data.env": EnvConfig,
        "data.buffer": import_path("data.buffer", config["data"]["buffer"]["class_path"]),
        **CALLBACK_SECTIONS,
        "trainer": Trainer,
    }


def abridged(config: Config, options: str) -> Config:
    """Leave out what `--print_config=skip_null,skip_default` asks."""
    asked = set(filter(None, options.split(",")))
    if unknown := asked - {"skip_null", "skip_default"}:
        raise UsageError(
            f"--print_config={min(unknown)} is not offered. Choose skip_null or skip_default; for "
            "what each key means, use --help_settings."
        )
    config = copy.deepcopy(config)
    for section, cls in _sections(config).items():
        given = lookup(config, section)
        given = given.get("init_args", given)
        for name, parameter in init_parameters(cls).items():
            # For the Trainer, ours are not Lightning's.
            is_default = cls is not Trainer and given.get(name) == as_setting(parameter.default)
            is_null = given.get(name) is None
            if (is_null and "skip_null" in asked) or (is_default and "skip_default" in asked):
                given.pop(name, None)
    return config


def explain_settings(config: Config) -> str:
    sections = _sections(config)
    lines = []
    for section, cls in sections.items():
        meanings, in_force = _meanings(cls), lookup(config, section)
        in_force = in_force.get("init_args", in_force)
        for name, parameter in init_parameters(cls).items():
            if name in meanings and name not in ("run_dir", "factory"):
                value = json.dumps(in_force.get(name, as_setting(parameter.default)))
                is_section = f"{section}.{name}" in sections
                lines.append(f"--{section}.{name}{'' if is_section else f' {value}'}")
                lines += textwrap.wrap(
                    meanings[name], 96, initial_indent="    ", subsequent_indent="    "
                )
    return "\n".join([*lines, "--trainer.*", "    Any other argument of Lightning's Trainer."])


def _meanings(cls: type) -> dict[str, str]:
    return {
        parameter.arg_name: parameter.description or ""
        for base in reversed(cls.__mro__)
        if not base.__module__.startswith(("torch", pl.__name__))
        for parameter in docstring_parser.parse(base.__doc__ or "").params
    }
