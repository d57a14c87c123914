"""A new run that starts from a checkpoint's policy, or from one for each member of an ensemble."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pytorch_lightning as pl

from lightning_rl.core.errors import UsageError
from lightning_rl.core.seeds import spawn_seed
from lightning_rl.envs.config import NO_ENV
from lightning_rl.networks.ensemble import Ensemble
from lightning_rl.runs.checkpoint_file import read_checkpoint
from lightning_rl.settings.class_paths import path_of
from lightning_rl.settings.defaults import given_names, take_stored
from lightning_rl.training.context import data_of
from lightning_rl.training.ranks import Ranks
from lightning_rl.training.saving.imitation import ENCODER_SETTINGS, can_imitate, imitate
from lightning_rl.training.saving.made_for import Saved, misfit


class WarmStart:
    """Made before the networks are, since it gives `module` the settings that the weights need."""

    def __init__(self, module: Any, path: str) -> None:
        self.saved = saved = _opened("model.warm_start", path)
        given = given_names(module)
        found = saved.differences(module, given)
        is_foreign = found is None and saved.algorithm != path_of(type(module))
        self._teacher = None
        if is_foreign and can_imitate(module):
            self._teacher = saved.rebuilt(pl.LightningModule)
            settings = self._teacher.settings
            take_stored(module, {x: settings[x] for x in ENCODER_SETTINGS if x in settings})
        changing = {} if found is None else found.changing
        saved.require_settings(module, {name: x for name, x in changing.items() if name in given})
        if changing:
            take_stored(module, changing)
        starting = {} if found is None else found.starting
        self._kept = [tensor for name in starting.keys() & given for tensor in starting[name]]

    def apply(self, module: Any) -> None:
        self.saved.require_spaces(module.spaces)
        if self._teacher is not None:
            module.load_state_dict(Ranks(module.trainer).first(lambda: self._imitated(module)))
            return
        weights, own = self.saved.weights_for(module), module.state_dict()
        self.saved.require_tensors(module, weights)
        module.load_state_dict(weights | {name: own[name] for name in self._kept})

    def _imitated(self, student: Any) -> dict[str, Any]:
        teacher, data = self._teacher, data_of(student.trainer)
        assert teacher is not None
        if teacher.sequences or student.sequences or data.env.id == NO_ENV:
            raise UsageError(
                f"{self.saved.name} was trained by {self.saved.algorithm}, which "
                f"{path_of(type(student))} can imitate only if neither has a model.memory."
            )
        seed, takes_spread = (
            spawn_seed(data.seed, "imitation"),
            "log_std" not in given_names(student),
        )
        imitate(student, teacher, data.env, seed, takes_spread=takes_spread)
        return {name: x.cpu() for name, x in student.state_dict().items()}


def load_members(module: Any, name: str, key: str, paths: Sequence[str | None]) -> None:
    """Start each member of the ensemble `name` from a checkpoint's network of that name.

    That is a single network, or an ensemble whose member in the same place is taken.
    """
    ensemble: Ensemble = getattr(module, name)
    if isinstance(paths, str) or len(paths) != ensemble.members:
        raise UsageError(f"{key}={paths!r} is not allowed. Give {ensemble.members} paths or nulls.")
    if module.settings.get("normalize_rewards") is True and any(paths):
        raise UsageError(
            f"The values of {key} would change their meaning as model.normalize_rewards=True "
            "measures its scale. Leave that setting out."
        )
    for k, path in enumerate(paths):
        if path is None:
            continue
        (saved := _opened(key, path)).require_spaces(module.spaces)
        network: Any = getattr(source := saved.rebuilt(pl.LightningModule), name, None)
        is_like = isinstance(network, Ensemble) and network.members == ensemble.members
        weights = network.member_state(k) if is_like else network.state_dict() if network else {}
        if tensor := misfit(ensemble.member_state(k), weights):
            raise UsageError(
                f"{saved.name}, by {saved.algorithm}, does not fit the model: {tensor}. Use the "
                f"same network settings{_listed(module, source)}."
            )
        ensemble.load_member(k, _in_game_units(weights, source, k))


def _opened(key: str, path: str) -> Saved:
    return Saved(read_checkpoint(Path(path).expanduser()), f"{key}={str(path)!r}")


def _listed(module: Any, source: Any) -> str:
    shared = (module.settings.keys() & source.settings.keys()) - set(module.adjustable)
    differing = [x for x in sorted(shared) if module.settings[x] != source.settings[x]]
    return "".join(f"; it has model.{name}={source.settings[name]!r}" for name in differing)


def _in_game_units(weights: dict[str, Any], source: Any, k: int) -> dict[str, Any]:
    """Put the source's reward scale into its output layer, since each file has its own."""
    layers = [
        x.removesuffix(".bias") for x in weights if re.fullmatch(r"head\.layers\.\d+\.bias", x)
    ]
    baselines, unit = np.ravel(getattr(source.reward_scale, "baseline", 0.0)), source.reward_unit
    weight, bias = f"{layers[-1]}.weight", f"{layers[-1]}.bias"
    baseline = float(baselines[k % len(baselines)])
    return weights | {weight: weights[weight] * unit, bias: weights[bias] * unit + baseline}
