"""Weights on their way into a checkpoint, and out of one."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import nn

from lightning_rl.errors import RunError, UsageError
from lightning_rl.networks.ensemble import Ensemble
from lightning_rl.settings import checks
from lightning_rl.training.checkpoint_file import read_checkpoint


def require_finite(module: nn.Module, step: int) -> None:
    for name, weights in module.named_parameters():
        if not torch.isfinite(weights).all():
            raise RunError(
                f"The weights {name} are not finite (NaN or infinite) at step {step}, and were "
                "not saved. Lower model.lr, or scale the rewards or observations down."
            )


def scaling_for(given: dict[str, Any], warm_start: str | None) -> dict[str, bool | str]:
    """Check the `normalize_...` settings. "auto" follows the weights that a run starts from."""
    given = {name: checks.flag_or_auto(f"model.{name}", x) for name, x in given.items()}
    if warm_start is not None and checks.AUTO in given.values():
        with suppress(UsageError):  # The start names what is wrong with the file.
            saved = read_checkpoint(Path(warm_start).expanduser())["hyper_parameters"]
            return {k: saved.get(k, False) if x == checks.AUTO else x for k, x in given.items()}
    return given


def load_members(ensemble: Ensemble, key: str, paths: Sequence[str | None], *, prefix: str) -> None:
    """Start each member from a checkpoint's weights under `prefix`: all, or that member's."""
    if isinstance(paths, str) or len(paths) != ensemble.members:
        raise UsageError(f"{key}={paths!r} is not allowed. Give {ensemble.members} paths or nulls.")
    for k, path in enumerate(paths):
        if path is None:
            continue
        saved = read_checkpoint(Path(path).expanduser())["state_dict"]
        weights = {x.removeprefix(prefix): saved[x] for x in saved if x.startswith(prefix)}
        if weights.keys() == ensemble.state_dict().keys():
            require_fit(ensemble.state_dict(), weights, f"{key}={str(path)!r}")
            (twin := copy.deepcopy(ensemble)).load_state_dict(weights)
            weights = twin.member_state(k)
        require_fit(ensemble.member_state(k), weights, f"{key}={str(path)!r}")
        ensemble.load_member(k, weights)


def require_fit(own: dict[str, Any], weights: dict[str, Any], source: str) -> None:
    def shapes(state: dict[str, Any]) -> dict[str, Any]:
        return {name: list(getattr(value, "shape", ())) for name, value in state.items()}

    theirs, mine = shapes(weights), shapes(own)
    for name in sorted(theirs.keys() | mine.keys()):
        if theirs.get(name) != mine.get(name):
            raise UsageError(
                f"{source} does not fit the model: {name} is {theirs.get(name, 'absent')} there "
                f"and {mine.get(name, 'absent')} here. Use the same network settings and spaces."
            )
