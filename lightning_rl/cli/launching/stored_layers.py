"""Layers that keep a stored run's configs and lines meaning what they did, after an upgrade."""

from collections.abc import Collection, Mapping
from typing import Any

from lightning_rl.algorithms.base import Algorithm
from lightning_rl.buffers.base import Buffer
from lightning_rl.cli.parsing.layers import Config, lookup, merge
from lightning_rl.runs import migrations
from lightning_rl.settings.class_paths import import_class
from lightning_rl.settings.defaults import our_defaults
from lightning_rl.settings.recording import as_setting, init_parameters
from lightning_rl.settings.trust import require_trusted
from lightning_rl.training.data_defaults import BUDGET

# A line that gives one key of a group has decided the others too.
_DATA_GROUPS = (
    BUDGET,
    ("steps_per_round", "episodes_per_round"),
    ("warmup_steps",),
    ("updates_per_round",),
    ("batch_size",),
)


def with_added_settings(config: Config) -> Config:
    """Return a run's own config, with the earlier behaviour for the settings that it lacks."""
    if not migrations.is_written_by_a_run(config):
        return config
    buffer = _upgraded("data.buffer", config["data"]["buffer"], Buffer)
    model = _upgraded("model", config.get("model"), Algorithm)
    return config | {"model": model, "data": config["data"] | {"buffer": buffer}}


def left_open_by(line: Config, run: Mapping[str, Any], allowed: Collection[str]) -> Config:
    """Return the layer with what a job script's merged `line` does not say of its `run`.

    A setting that may change has the default that the run began with, so that one dropped from the
    line is undone. Any other is the run's.
    """
    saved = run.get("config")
    if saved is None or lookup(line, "model.class_path") != saved["model"]["class_path"]:
        return {}
    algorithm = import_class("model.class_path", saved["model"]["class_path"], Algorithm)
    defaults = migrations.defaults_of(run, algorithm)
    model = _model(algorithm, saved["model"]["init_args"], defaults["model"])
    layer = {
        "model": {"init_args": _without(model, line["model"]["init_args"])},
        "data": _data(line, saved["data"], defaults["data"]),
    }
    require_trusted(layer, allowed)
    if "buffer" in layer["data"]:
        layer["data"]["buffer"] = _upgraded("data.buffer", layer["data"]["buffer"], Buffer)
    return layer


def open_to_warm_start(given: list[Config], shipped: list[Config]) -> list[Config]:
    """A default that a shipped config spells out is nobody's choice, and yields to the weights'."""
    keys = ("model.warm_start", "model.init_args.warm_start")
    if not (shipped and any(lookup(layer, key) for layer in given for key in keys)):
        return given
    path = lookup(merge(given).config, "model.class_path")
    algorithm = import_class("model.class_path", path, Algorithm)
    parameters = _without(init_parameters(algorithm), algorithm.adjustable)
    defaults = [(name, as_setting(x.default)) for name, x in parameters.items()]

    def opened(layer: Config) -> Config:
        arguments = lookup(layer, "model.init_args") or {}
        chosen = {name: x for name, x in arguments.items() if (name, x) not in defaults}
        return layer | {"model": layer["model"] | {"init_args": chosen}}

    return [opened(x) if any(x is config for config in shipped) else x for x in given]


def _model(algorithm: type[Algorithm], stored: Config, defaults: Config) -> Config:
    parameters = init_parameters(algorithm)
    today = {name: as_setting(x.default) for name, x in parameters.items()}
    ours = our_defaults(algorithm)
    kept = _without(migrations.upgraded_settings(algorithm, stored), algorithm.adjustable)
    for name in algorithm.adjustable:
        if name in defaults and today.get(name) == ours.get(name):  # Or else it is a subclass's.
            kept[name] = defaults[name]
    # LightningCLI refuses an argument that a subclass fixes, so only what matters is given.
    return {n: x for n, x in kept.items() if n in today and not x == today[n] == stored.get(n, x)}


def _data(line: Config, stored: Config, defaults: Config) -> Config:
    data: Config = {"env": {"num_envs": stored["env"]["num_envs"]}}
    for group in _DATA_GROUPS:
        if all(lookup(line, f"data.{name}") is None for name in group):
            data |= {name: (stored | defaults).get(name) for name in group}
    buffer = stored["buffer"]
    if lookup(line, "data.buffer.class_path") in (None, buffer["class_path"]):
        is_default = lookup(defaults, "buffer.class_path") == buffer["class_path"]
        data["buffer"] = defaults["buffer"] if is_default else buffer
    return data


def _upgraded(key: str, spec: Any, base: type) -> Any:
    if not (isinstance(spec, dict) and "class_path" in spec and "init_args" in spec):
        return spec
    cls: type = import_class(f"{key}.class_path", spec["class_path"], base)
    return spec | {"init_args": migrations.upgraded_settings(cls, spec["init_args"] or {})}


def _without(settings: Config, names: Collection[str]) -> Config:
    return {name: x for name, x in settings.items() if name not in names}
