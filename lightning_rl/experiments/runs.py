"""Run folders, finished or not, as curves, and in groups that differ only by seed."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import lightning_rl
from lightning_rl.core.errors import UsageError, notices
from lightning_rl.settings.recording import as_setting, init_parameters
from lightning_rl.system.text import read_lines
from lightning_rl.training.saving.run_folder import CONFIG, EPISODES

# What does not change what is learned.
_IGNORED = (
    *("seed_everything", "logging.", "diagnostics.", "checkpoint.", "data.env.workers"),
    *("data.env.max_restarts", "data.env.step_timeout", "data.env.names", "data.env.cluster"),
    *("evaluation.video", "evaluation.overlay", "trainer.enable_", "trainer.max_time"),
)
_NAMED_FIRST = ("model.class_path", "data.env.id")
_ALWAYS_WRITTEN = ("env", "kwargs", "wrappers", "factory")
_MOST_KEYS_IN_A_LABEL, _LONGEST_VALUE = 3, 24


class Curve(NamedTuple):
    x: np.ndarray
    y: np.ndarray


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            self.config = dict(yaml.safe_load((folder / CONFIG).read_bytes()))
        except (OSError, TypeError, ValueError, yaml.YAMLError) as error:
            raise UsageError(f"{folder / CONFIG} cannot be read: {error}") from error

    @cached_property
    def columns(self) -> dict[str, np.ndarray]:
        """`episodes.csv`, without a last line that is still being written."""
        path = self.folder / EPISODES
        header, *rows = [line.replace('"', "").split(",") for line in read_lines(path) or [""]]
        if rows and not path.read_bytes().rstrip(b"\0").endswith((b"\n", b"\r")):
            rows.pop()
        if header[0] != "step" and rows:
            raise UsageError(f"{path} does not start with its header, step,return,length.")
        numbers = [[_number(cell) for cell in row] for row in rows if len(row) == len(header)]
        if damaged := len(rows) - sum(np.isfinite(row[:3]).all() for row in numbers):
            notices.warning("%s has %d rows that cannot be read.", path, damaged)
        return dict(zip(header, np.reshape(numbers, (len(numbers), len(header))).T, strict=True))

    @cached_property
    def _scalars(self) -> dict[str, Curve]:
        events = EventAccumulator(str(self.folder), {"scalars": 0, "images": 1}).Reload()
        return {
            tag: Curve(*np.array([(x.step, x.value) for x in points]).T)
            for tag in events.Tags()["scalars"]
            if (points := events.Scalars(tag))
        }

    @property
    def quantities(self) -> list[str]:
        return [*self._scalars, *(name for name in self.columns if name != "step")]

    def title(self, quantity: str) -> str:
        """Return `quantity`, with the name of its objective or action if it has one."""
        stem, _, number = (quantity if "/" in quantity else f"episode/{quantity}").rpartition("_")
        start = f"{stem.replace('/', '_')}/{number}_"
        name = next((x.removeprefix(start) for x in self._scalars if x.startswith(start)), None)
        return quantity if name is None else f"{quantity} ({name})"

    def curve(self, quantity: str, x_axis: str = "steps") -> Curve | None:
        """Return a TensorBoard tag or a column of `episodes.csv`, if it has a point yet."""
        if quantity not in self.quantities:
            return None
        steps, y = self._scalars.get(quantity) or (self.columns["step"], self.columns[quantity])
        x = steps
        if x_axis == "time":
            x = self._seconds(steps)
        elif x_axis == "episodes" and quantity in self._scalars:
            x = np.searchsorted(self.columns.get("step", []), steps, side="right")
        elif x_axis == "episodes":
            x = np.arange(1, len(y) + 1)
        known = np.isfinite(x) & np.isfinite(y)
        return Curve(x[known], y[known]) if known.any() else None

    def _seconds(self, steps: np.ndarray) -> np.ndarray:
        """From the logged speed, so that the time between a stop and a resume does not count."""
        if (speed := self._scalars.get("speed/steps_per_second")) is None:
            return np.full(len(steps), np.nan)
        lengths = np.diff(speed.x, prepend=0) / np.where(speed.y > 0, speed.y, np.inf)
        return np.asarray(np.interp(steps, [0, *speed.x], [0, *np.cumsum(lengths)]))


def find_runs(paths: Sequence[str | Path]) -> list[Run]:
    """Return the runs in and below `paths`, each once."""
    folders: dict[Path, Path] = {}
    for path in (Path(x).expanduser() for x in paths):
        if path.is_dir():
            next(path.iterdir(), None)  # `rglob` would pass over a folder that it may not read.
        found = [x.parent for x in sorted(path.rglob(EPISODES)) if x.with_name(CONFIG).is_file()]
        if not found:
            raise UsageError(f"There is no run in {path}: no folder with {CONFIG} and {EPISODES}.")
        folders |= {folder.resolve(): folder for folder in found}
    return [Run(folder) for folder in folders.values()]


def grouped(runs: Sequence[Run]) -> dict[str, list[Run]]:
    """Return the runs of each setting, under a label that tells it from the others."""
    groups: dict[tuple[tuple[str, str], ...], list[Run]] = {}
    for run in runs:
        setting = sorted(x for x in _settings_of(run).items() if not x[0].startswith(_IGNORED))
        groups.setdefault(tuple(setting), []).append(run)
    settings = list(map(dict, groups))
    keys, unnamed = _telling_keys(settings)
    labels = _labels(settings, keys)
    if unnamed:  # Or the few settings that are named would seem to be the cause.
        homes = [
            os.path.commonpath([x.folder.absolute() for x in runs]) for runs in groups.values()
        ]
        labels = [
            f"{Path(home).name}: {label}, +{unnamed} settings"
            for home, label in zip(homes, labels, strict=True)
        ]
    return dict(zip([x or "default" for x in labels], groups.values(), strict=True))


def _settings_of(run: Run) -> dict[str, str]:
    """A run of an earlier release lacks the settings that came since, whose defaults it had."""
    given = dict(_flat(run.config))
    name = given.get("model.class_path", "").removeprefix("lightning_rl.")
    classes = {"data.": "RLDataModule", "data.env.": "EnvConfig"} | (
        {"model.": name} if name in lightning_rl.__all__ else {}
    )
    defaults = {
        f"{prefix}{key}": _as_text(as_setting(parameter.default))
        for prefix, name in classes.items()
        for key, parameter in init_parameters(getattr(lightning_rl, name)).items()
        if key not in _ALWAYS_WRITTEN and not any(x.startswith(f"{prefix}{key}.") for x in given)
    }
    return defaults | given


def _telling_keys(settings: Sequence[dict[str, str]]) -> tuple[list[str], int]:
    """Return the keys to name in labels, and how many others differ too."""

    def kinds(keys: Sequence[str]) -> int:
        return len({tuple(setting.get(key) for key in keys) for setting in settings})

    differing = [key for key in sorted(set().union(*settings)) if kinds([key]) > 1]
    differing.sort(key=lambda key: key not in _NAMED_FIRST)
    if len(differing) <= _MOST_KEYS_IN_A_LABEL:
        return differing or list(_NAMED_FIRST), 0
    needed: list[str] = []
    for key in differing:
        needed += [key] if kinds([*needed, key]) > kinds(needed) else []
    return needed, len(differing) - len(needed)


def _flat(config: dict[Any, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in config.items():
        if isinstance(value, dict):
            yield from _flat(value, prefix if key == "init_args" else f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", _as_text(value)


def _as_text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if isinstance(value, str) else json.dumps(value, default=str)


def _labels(settings: Sequence[dict[str, str]], keys: Sequence[str]) -> list[str]:
    short = {key: _shortened([x[key] for x in settings if key in x]) for key in keys}
    labels = [", ".join(_worded(k, short[k][x[k]]) for k in keys if k in x) for x in settings]
    briefer = [label.replace("env.kwargs.", "") for label in labels]
    is_needed = max(map(len, labels)) > 2 * _LONGEST_VALUE
    return briefer if is_needed and len(set(briefer)) == len(briefer) else labels


def _worded(key: str, value: str) -> str:
    if key in _NAMED_FIRST:
        return value.removeprefix("lightning_rl.")
    return f"{key.removeprefix('model.').removeprefix('data.')}={value}"


def _shortened(values: Sequence[str]) -> dict[str, str]:
    """Return for long values the part in which they differ, and a number if that is long too."""
    distinct = list(dict.fromkeys(values))
    if len(distinct) == 1 or max(map(len, distinct)) <= _LONGEST_VALUE:
        return {value: value for value in distinct}
    words = [re.findall(r"[\w.-]+|.", value) for value in distinct]
    first = _shared_start(words)
    last = _shared_start([x[first:][::-1] for x in words])
    cores = ["".join(x[first : len(x) - last]) for x in words]
    cut = [x if len(x) <= _LONGEST_VALUE else f"{x[:10]}…{x[-12:]}" for x in cores]
    return {
        value: f"{'…' * bool(first)}{core}{'…' * bool(last)}" + f" #{n}" * (cut.count(core) > 1)
        for n, (value, core) in enumerate(zip(distinct, cut, strict=True), 1)
    }


def _shared_start(lists: Sequence[list[str]]) -> int:
    columns = zip(*lists, strict=False)
    return len(list(takewhile(lambda words: len(set(words)) == 1, columns)))


def _number(cell: str) -> float:
    with suppress(ValueError):
        return float(cell)
    return np.nan
