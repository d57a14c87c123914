"""A run's resolved config: every setting, as plain data that `fit --config` takes."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import pytorch_lightning as pl
import yaml

from lightning_rl.settings import variables
from lightning_rl.settings.class_paths import path_of
from lightning_rl.settings.recording import settings_of
from lightning_rl.training.context import callbacks_of, data_of, learner_of
from lightning_rl.training.datamodule import RLDataModule
from lightning_rl.training.learner import Learner
from lightning_rl.training.reporting.diagnostics import Diagnostics
from lightning_rl.training.reporting.evaluator import Evaluator
from lightning_rl.training.reporting.training_log import TrainingLog
from lightning_rl.training.saving.checkpointer import Checkpointer

CALLBACK_SECTIONS: dict[str, type] = {
    "logging": TrainingLog,
    "diagnostics": Diagnostics,
    "evaluation": Evaluator,
    "checkpoint": Checkpointer,
}


def run_config(
    seed: int,
    model: Learner,
    data: RLDataModule,
    callbacks: Iterable[Any],
    trainer: Mapping[str, Any],
) -> dict[str, Any]:
    sections = {
        section: settings_of(callback, kind)
        for callback in callbacks
        for section, kind in CALLBACK_SECTIONS.items()
        if isinstance(callback, kind)
    }
    return {
        "seed_everything": seed,
        "model": {"class_path": path_of(type(model)), "init_args": model.settings},
        "data": data.settings(),
        **sections,
        "trainer": dict(trainer),
    }


def config_of(trainer: pl.Trainer) -> dict[str, Any]:
    """A stock Trainer does not keep its arguments, so of those it has only the main ones."""
    data = data_of(trainer)
    main = {"devices": trainer.num_devices, "precision": trainer.precision}
    settings = getattr(trainer, "settings", main)
    return run_config(data.seed, learner_of(trainer), data, callbacks_of(trainer, object), settings)


def to_yaml(config: dict[str, Any]) -> str:
    return yaml.dump(
        escaped(config, spells_variables=True), Dumper=_Dumper, sort_keys=False, allow_unicode=True
    )


def escaped(value: Any, *, spells_variables: bool = False) -> Any:
    """Return `value` such that text which looks like a `${...}` reference stays text.

    With `spells_variables`, a reference to a variable becomes what a user would write.
    """
    if spells_variables and variables.is_reference(value):
        *pieces, last = value[variables.PIECES]
        # A backslash before a reference would escape it.
        pieces[::2] = [re.sub(r"\\+\Z", r"\g<0>\g<0>", escaped(text)) for text in pieces[::2]]
        return "".join([*pieces, escaped(last)])
    if isinstance(value, dict):
        return {key: escaped(x, spells_variables=spells_variables) for key, x in value.items()}
    if isinstance(value, list):
        return [escaped(x, spells_variables=spells_variables) for x in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        # Our reader takes more spellings as numbers than this writer knows, such as 1e6.
        style = "'" if re.fullmatch(r"[-+.\d][\w.+-]*", data) else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)
