"""An algorithm's part of a checkpoint: enough to rebuild it from that file alone."""

import copy
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from pytorch_lightning.trainer.states import TrainerFn

from lightning_rl.errors import RunError, UsageError
from lightning_rl.imports import path_of
from lightning_rl.networks.ensemble import Ensemble
from lightning_rl.schedules import Clock
from lightning_rl.settings import refuse_changes
from lightning_rl.spaces import Spaces
from lightning_rl.training.checkpoint_file import (
    FORMAT_VERSION,
    INFO_KEY,
    read_checkpoint,
    run_info,
)
from lightning_rl.trust import require_trusted

if TYPE_CHECKING:
    from lightning_rl.training.algorithm import Algorithm


def describe(module: "Algorithm", checkpoint: dict[str, Any]) -> None:
    assert module.spaces is not None
    for name, weights in module.named_parameters():
        if not torch.isfinite(weights).all():
            raise RunError(
                f"The weights {name} are not finite (NaN or infinite) at step "
                f"{module.clock.steps}, and were not saved. Lower model.lr, or scale the rewards "
                "or observations down."
            )
    checkpoint["hyper_parameters"] = module.settings
    checkpoint.pop("hparams_name", None)
    checkpoint.setdefault(INFO_KEY, {}).update(
        format_version=FORMAT_VERSION,
        algorithm=path_of(type(module)),
        spaces=module.spaces.to_plain(),
        env=module.env_settings,
        env_kwargs=module.env_kwargs,
        action_masks=module.has_action_masks,
        clock=dataclasses.asdict(module.clock),
    )


def prepare_to_load(module: "Algorithm", checkpoint: dict[str, Any]) -> None:
    """Check that `checkpoint` fits `module`, build the networks if need be, and set the clock."""
    info, trainer = run_info(checkpoint), module._trainer
    clock = info["clock"]
    if trainer is not None and trainer.state.fn == TrainerFn.FITTING:
        check_resumable(checkpoint)
        refuse_changes(
            "model.", {"class_path": info["algorithm"]}, {"class_path": path_of(type(module))}
        )
        refuse_changes("model.", checkpoint["hyper_parameters"], module.settings, module.adjustable)
        refuse_changes("data.env.", info["env"], module.env_settings or {}, ["workers"])
        clock = _with_budget(clock, module.clock)
    else:
        if module.spaces is None:  # `load_from_checkpoint` has given it the file's settings.
            require_trusted(module.settings)
        module.env_settings, module.env_kwargs = info["env"], info["env_kwargs"]
    module.has_action_masks = info.get("action_masks")  # Format 1 did not say.
    module.build_for(Spaces.from_plain(info["spaces"]))
    _check_weights(module.state_dict(), checkpoint["state_dict"], "The checkpoint")
    vars(module.clock).update(clock)  # In place, as the dataset holds it too.


def _with_budget(saved: dict[str, Any], current: Clock) -> dict[str, Any]:
    if current.is_spent(saved["round_start"], 0):
        raise UsageError(
            f"data.total_steps={current.total_steps}, but the run is already at step "
            f"{saved['steps']}. Raise it."
        )
    if current.is_spent(0, saved.get("round_start_episodes", 0)):  # Format 1 had none.
        raise UsageError(
            f"data.total_episodes={current.total_episodes}, but the run is already at episode "
            f"{saved['episodes']}. Raise it."
        )
    return saved | {"total_steps": current.total_steps, "total_episodes": current.total_episodes}


def check_resumable(checkpoint: dict[str, Any]) -> None:
    if "optimizer_states" not in checkpoint:
        raise UsageError(
            "This checkpoint holds a policy but no training state. Resume from last.ckpt, or "
            "start a new run from these weights with --model.warm_start."
        )


def warm_start(module: "Algorithm", path: str) -> None:
    weights = read_checkpoint(Path(path).expanduser())["state_dict"]
    _check_weights(module.state_dict(), weights, f"model.warm_start={str(path)!r}")
    module.load_state_dict(weights)


def load_members(ensemble: Ensemble, key: str, paths: Sequence[str | None]) -> None:
    """Start each member from the `online` network of a checkpoint: all of it, or that member."""
    if isinstance(paths, str) or len(paths) != ensemble.members:
        raise UsageError(f"{key}={paths!r} is not allowed. Give {ensemble.members} paths or nulls.")
    for k, path in enumerate(paths):
        if path is None:
            continue
        saved = read_checkpoint(Path(path).expanduser())["state_dict"]
        weights = {x.removeprefix("online."): saved[x] for x in saved if x.startswith("online.")}
        if weights.keys() == ensemble.state_dict().keys():
            _check_weights(ensemble.state_dict(), weights, f"{key}={str(path)!r}")
            (twin := copy.deepcopy(ensemble)).load_state_dict(weights)
            weights = twin.member_state(k)
        _check_weights(ensemble.member_state(k), weights, f"{key}={str(path)!r}")
        ensemble.load_member(k, weights)


def _check_weights(own: dict[str, Any], weights: dict[str, Any], source: str) -> None:
    def shapes(state: dict[str, Any]) -> dict[str, Any]:
        return {name: list(getattr(value, "shape", ())) for name, value in state.items()}

    theirs, mine = shapes(weights), shapes(own)
    for name in sorted(theirs.keys() | mine.keys()):
        if theirs.get(name) != mine.get(name):
            raise UsageError(
                f"{source} does not fit the model: {name} is {theirs.get(name, 'absent')} there "
                f"and {mine.get(name, 'absent')} here. Use the same network settings and spaces."
            )
