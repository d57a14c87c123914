"""Files and flags as layers of one config."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lightning_rl.cli.parsing import references
from lightning_rl.cli.parsing.yaml_reader import MAX_DEPTH, parse
from lightning_rl.core.errors import UsageError
from lightning_rl.settings.class_paths import with_public_paths

Config = dict[str, Any]

# Sections that hold a `class_path` and its `init_args`, outer ones first.
CLASS_SECTIONS = ("model", "data.buffer", "model.init_args.encoder")


@dataclass
class Merged:
    """A resolved config, and for each class section the arguments given for an earlier class."""

    config: Config
    inherited: dict[str, set[str]] = field(default_factory=dict)


class Flag(NamedTuple):
    key: str
    text: str


def read_flags(arguments: Sequence[str]) -> Iterator[Flag]:
    """Yield each `--KEY VALUE` or `--KEY=VALUE`."""
    remaining = list(arguments)
    while remaining:
        flag, equals, text = remaining.pop(0).partition("=")
        if not flag.startswith("--"):
            raise UsageError(
                f"'{flag}' is not a flag. Write --config NAME or --KEY VALUE, and quote a value "
                "with spaces."
            )
        if not equals:
            if not remaining or remaining[0].startswith("--"):
                raise UsageError(f"{flag} needs a value, as in `{flag} true`.")
            text = remaining.pop(0)
        if flag.count(".") >= MAX_DEPTH:
            raise UsageError(f"{flag} is nested deeper than the limit of {MAX_DEPTH} levels.")
        yield Flag(flag[2:], text)


def flag_layer(flag: Flag) -> Config:
    # In a flag, "#" starts no comment.
    is_text = "#" in flag.text and not flag.text.startswith(tuple("[{'\""))
    layer: Any = flag.text if is_text else parse(flag.text, f"--{flag.key} {flag.text}")
    for key in reversed(flag.key.split(".")):
        layer = {key: layer}
    return dict(layer)


def merge(layers: Sequence[Config]) -> Merged:
    """Merge mappings key by key; any other value replaces the earlier one whole."""
    config: Config = {}
    inherited: dict[str, set[str]] = {}
    merged = OmegaConf.create()  # It is slow to make, so all layers go into one.
    for layer in map(_normalised, layers):
        for section in CLASS_SECTIONS:
            before, given = lookup(config, section) or {}, lookup(layer, section) or {}
            stale = inherited.setdefault(section, set())
            if "class_path" in before and given.get("class_path") not in (
                None,
                before["class_path"],
            ):
                stale.update(before.get("init_args", ()))
            stale.difference_update(given.get("init_args", ()))
        config = _updated(merged, _with_appends_made(config, layer))
    return Merged(references.resolve(config), inherited)


def lookup(config: Any, key: str) -> Any:
    for part in key.split("."):
        config = config.get(part) if isinstance(config, dict) else None
    return config


def _with_appends_made(config: Any, layer: Any) -> Any:
    """As in LightningCLI, a key that ends in `+` adds to its list."""
    if not isinstance(layer, dict):
        return layer
    made: Config = {}
    before = config if isinstance(config, dict) else {}
    for key, value in layer.items():
        if isinstance(key, str) and key.endswith("+") and key[:-1].isidentifier():
            earlier = made.get(key[:-1], before.get(key[:-1]))
            made[key[:-1]] = [*_as_list(earlier), *_as_list(value)]
        else:
            made[key] = value if key == "kwargs" else _with_appends_made(before.get(key), value)
    return made


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _updated(merged: DictConfig, layer: Config) -> Config:
    try:
        for key, value in _updates(layer):
            OmegaConf.update(merged, key, value)
    except (OmegaConfBaseException, TypeError, ValueError) as error:
        raise references.explain(error) from error
    result: Any = OmegaConf.to_container(merged, resolve=False)
    return dict(result)


def _updates(layer: Config, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield values with dotted keys that reach down to any place in a list, such as `.0`."""
    for name, value in layer.items():
        key = prefix + re.sub(r"[.\[\]=]", r"\\\g<0>", str(name))
        yield from _updates(value, f"{key}.") if _names_a_place(value) else [(key, value)]


def _names_a_place(value: Any) -> bool:
    return isinstance(value, dict) and any(
        (isinstance(key, str) and key.isdecimal()) or _names_a_place(x) for key, x in value.items()
    )


def _normalised(layer: Config) -> Config:
    """Return a copy, with public paths and with each class section in its long form."""
    layer = dict(with_public_paths(layer))
    for owner in map(layer.get, ("data", "evaluation")):
        if isinstance(owner, dict) and isinstance(owner.get("env"), str):
            owner["env"] = {"id": owner["env"]}
    for section in CLASS_SECTIONS:
        parent_key, _, name = section.rpartition(".")
        parent = lookup(layer, parent_key) if parent_key else layer
        if isinstance(parent, dict) and parent.get(name) is not None:
            parent[name] = _long_form(section, parent[name])
    return layer


def _long_form(section: str, value: Any) -> Config:
    if isinstance(value, str):
        value = {"class_path": value}
    init_args = (value.get("init_args") or {}) if isinstance(value, dict) else None
    if not isinstance(init_args, dict):
        raise UsageError(f"{section}={value!r} is not allowed. Give class_path and init_args.")
    short = {key: item for key, item in value.items() if key not in ("class_path", "init_args")}
    if twice := short.keys() & init_args.keys():
        raise UsageError(f"{section}.{min(twice)} is also given under init_args. Keep one.")
    long_form: Config = {"init_args": init_args | short}
    if (path := value.get("class_path")) is not None:
        is_bare = isinstance(path, str) and path.isidentifier()
        long_form["class_path"] = f"lightning_rl.{path}" if is_bare else path
    return long_form
