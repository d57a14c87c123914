"""`fit --help_settings`: each key with its meaning, from the constructors' own docstrings."""

import textwrap
from typing import Any

import docstring_parser
import pytorch_lightning as pl

from lightning_rl.cli.parsing.layers import Config
from lightning_rl.envs.config import EnvConfig
from lightning_rl.settings.class_paths import import_path
from lightning_rl.settings.recording import as_setting, init_parameters
from lightning_rl.training.datamodule import RLDataModule
from lightning_rl.training.run_config import CALLBACK_SECTIONS
from lightning_rl.training.trainer import Trainer


def explain_settings(config: Config) -> str:
    sections: dict[str, Any] = {
        "model": import_path("model", config["model"]["class_path"]),
        "data": RLDataModule,
        "data.env": EnvConfig,
        "data.buffer": import_path("data.buffer", config["data"]["buffer"]["class_path"]),
        **CALLBACK_SECTIONS,
        "trainer": Trainer,
    }
    lines = []
    for section, cls in sections.items():
        meanings = _meanings(cls)
        for name, parameter in init_parameters(cls).items():
            if name in meanings and name not in ("run_dir", "factory"):
                required = parameter.default is parameter.empty
                default = "" if required else f"  (default: {as_setting(parameter.default)})"
                lines.append(f"--{section}.{name}{default}")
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
