"""Whether a checkpoint's weights give the same policy in another model, on other spaces.

Every way of loading asks here. Which settings matter is found by trying them, since tensors of
equal shapes can mean different things, and a subclass has settings of its own.
"""

import copy
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from lightning_rl.core import nested
from lightning_rl.core.entities import Entities
from lightning_rl.core.errors import UsageError, notices
from lightning_rl.core.ranges import SeenRanges
from lightning_rl.core.spaces import Spaces, leaf_spaces, require_same_meaning
from lightning_rl.logged.tables.schema import Schema
from lightning_rl.networks.vision.images import pixel_scale
from lightning_rl.runs import migrations
from lightning_rl.runs.checkpoint_file import INFO_KEY, run_info
from lightning_rl.settings.class_paths import import_class, path_of
from lightning_rl.settings.defaults import remade
from lightning_rl.settings.recording import is_placeholder, refuse_placeholders
from lightning_rl.settings.trust import require_trusted
from lightning_rl.training.actor import Actor
from lightning_rl.training.learner import scores_of, values_of

_PROBES = 16


@dataclass
class Differences:
    """What the settings that differ from a checkpoint's would do to its policy.

    Attributes:
        changing: the settings under which it is another policy, with the checkpoint's values.
        starting: the tensors for which a setting only gives another start, such as `log_std`.
    """

    changing: dict[str, Any] = field(default_factory=dict)
    starting: dict[str, list[str]] = field(default_factory=dict)


class Saved:
    """A checkpoint, under the `name` that messages give it."""

    def __init__(self, checkpoint: dict[str, Any], name: str = "The checkpoint") -> None:
        self.checkpoint, self.name, self.info = checkpoint, name, run_info(checkpoint)
        self.algorithm: str = self.info["algorithm"]
        action_range = self.info["env"].get("action_range")
        self.spaces = replace(Spaces.from_plain(self.info["spaces"]), action_range=action_range)
        self.seen_ranges = SeenRanges.from_plain(self.info.get("seen_ranges"))
        self.table = Schema.from_plain(self.info.get("table"))

    def settings_for(self, module: Any) -> dict[str, Any]:
        return migrations.upgraded_settings(type(module), self.checkpoint["hyper_parameters"])

    def weights_for(self, module: nn.Module) -> dict[str, Tensor]:
        kept = {key: copy.copy(self.checkpoint[key]) for key in ("state_dict", "hyper_parameters")}
        migrations.upgrade_weights(
            kept | {INFO_KEY: self.info}, self.info["format_version"], module
        )
        return dict(kept["state_dict"])

    def rebuilt(self, base: type[Any]) -> Any:
        """Return the algorithm that was saved, a subclass of `base`, with its weights."""
        model = {"class_path": self.algorithm, "init_args": self.checkpoint["hyper_parameters"]}
        refuse_placeholders(self.name, model)
        require_trusted(model)
        with _aside():
            module = import_class(self.name, self.algorithm, base)(**model["init_args"])
            module.on_load_checkpoint(checkpoint := copy.deepcopy(self.checkpoint))
        module.load_state_dict(checkpoint["state_dict"])
        return module

    def require_spaces(self, given: Spaces) -> None:
        """Refuse spaces on which networks that are built for them would misread these weights."""
        require_same_meaning(self.spaces, given, self.name.replace("The ", "the ", 1))
        pairs = (nested.leaves(leaf_spaces(x.observation)) for x in (self.spaces, given))
        for then, now in zip(*pairs, strict=True):
            if pixel_scale(then) != pixel_scale(now):
                raise UsageError(
                    f"{self.name} divides the bytes of {then} by their upper bound, which differs "
                    f"in {now}. Give the observation space the same bounds."
                )

    def require_tensors(self, module: nn.Module, weights: Mapping[str, Any]) -> None:
        if (tensor := misfit(module.state_dict(), weights)) is None:
            return
        if self.algorithm != path_of(type(module)):
            raise UsageError(
                f"{self.name} does not fit the model: it was trained by {self.algorithm}, whose "
                f"networks are not those of {path_of(type(module))}. Use the same algorithm."
            )
        raise UsageError(
            f"{self.name} does not fit the model: {tensor}. Use the same network settings and "
            "spaces."
        )

    def require_settings(self, module: Any, changing: Mapping[str, Any]) -> None:
        if changing := {name: x for name, x in changing.items() if x != module.settings[name]}:
            changes = "; ".join(
                f"model.{name} is {x!r} there and {module.settings[name]!r} here"
                for name, x in changing.items()
            )
            raise UsageError(
                f"{self.name} does not fit the model, and would be another policy in it: "
                f"{changes}. Leave those settings out, or give them its values."
            )

    def differences(
        self, module: Any, given: Collection[str], saved: Mapping[str, Any] | None = None
    ) -> Differences | None:
        """Try each setting that differs. Return None if no settings make the weights fit."""
        saved, theirs = saved or self.settings_for(module), {}
        if saved == module.settings and self.algorithm == path_of(type(module)):
            return Differences()
        with _aside():
            own = remade(module, {}).settings
        for name, value in saved.items():
            may_matter = name in own and name not in (*module.adjustable, "warm_start")
            if may_matter and own[name] != value and _can_try(name, value, given):
                theirs[name] = value
        if not theirs and self.algorithm == path_of(type(module)):
            return Differences()
        with _aside():
            if (reference := self._built(module, theirs)) is None:
                return None
            start, weights = copy.deepcopy(reference.state_dict()), self.weights_for(reference)
            if misfit(start, weights):
                return None
            expected, found = _behaviour(reference, weights), Differences()
            for name, value in theirs.items():
                others = {key: x for key, x in theirs.items() if key != name}
                started = _tried(self._built(module, others), start, weights, expected)
                if started is None:
                    found.changing[name] = value
                elif started:
                    found.starting[name] = started
        return found

    def _built(self, module: Any, changes: dict[str, Any]) -> Any:
        torch.default_generator.manual_seed(0)
        with suppress(UsageError, TypeError):
            (twin := remade(module, changes)).build_for(self.spaces)
            return twin
        return None


def misfit(own: Mapping[str, Any], weights: Mapping[str, Any]) -> str | None:
    """Describe the first tensor that is missing on one side, or has another shape."""
    theirs, mine = (
        {k: list(getattr(x, "shape", ())) for k, x in s.items()} for s in (weights, own)
    )
    for name in sorted(theirs.keys() | mine.keys()):
        if theirs.get(name) != mine.get(name):
            return (
                f"{name} is {theirs.get(name, 'absent')} there and {mine.get(name, 'absent')} here"
            )
    return None


def _can_try(name: str, value: Any, given: Collection[str]) -> bool:
    """Code that only the file names is never run, nor needed where the user gave other code."""
    try:
        require_trusted({name: value})
    except UsageError:
        if name not in given:
            raise
        return False
    return not is_placeholder(value)


def _tried(
    twin: Any, start: Mapping[str, Any], weights: dict[str, Tensor], expected: list[np.ndarray]
) -> list[str] | None:
    """Return the tensors that `twin` may start its own way, or None if it is another policy."""
    if twin is None or misfit(own := copy.deepcopy(twin.state_dict()), weights):
        return None
    started = [k for k, x in own.items() if isinstance(x, Tensor) and not torch.equal(x, start[k])]
    if _agree(_behaviour(twin, weights | {name: own[name] for name in started}), expected):
        return started
    # Another way to draw the first weights leaves no trace, unlike a constant in a buffer.
    is_only_a_draw = started and set(started) <= dict(twin.named_parameters()).keys()
    return [] if is_only_a_draw and _agree(_behaviour(twin, weights), expected) else None


@torch.no_grad()
def _behaviour(module: Any, weights: Mapping[str, Tensor]) -> list[np.ndarray]:
    """Return its actions, values and scores on some fixed observations."""
    module.load_state_dict(weights)
    rng = np.random.default_rng(0)
    obs = nested.map_leaves(lambda x: _probes(x, rng), leaf_spaces(module.spaces.observation))
    seen = module.tensors(Actor(module).see(obs, True))
    results = (
        module.greedy(seen, None),
        values_of(module, seen, None),
        scores_of(module, seen, None),
    )
    return [np.asarray(x) for x in results if x is not None]


def _probes(space: Any, rng: np.random.Generator) -> np.ndarray:
    if isinstance(space, Box) and np.issubdtype(space.dtype, np.floating):
        sizes = np.logspace(-1, 4, _PROBES).reshape(-1, *[1] * len(space.shape))
        normals = sizes * rng.standard_normal((_PROBES, *space.shape))
        if isinstance(space, Entities):
            normals[..., 0] = normals[..., 0] > 0
        return np.asarray(normals.clip(space.low, space.high), space.dtype)
    (space := copy.deepcopy(space)).seed(0)
    return np.stack([space.sample() for _ in range(_PROBES)])


def _agree(first: list[np.ndarray], second: list[np.ndarray]) -> bool:
    return len(first) == len(second) and all(
        x.shape == y.shape and np.allclose(x, y, atol=1e-6, equal_nan=True)
        for x, y in zip(first, second, strict=True)
    )


@contextmanager
def _aside() -> Iterator[None]:
    """Models that are only looked at use none of the run's random numbers, and give no notices."""
    was_quiet, notices.disabled = notices.disabled, True
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        notices.disabled = was_quiet
