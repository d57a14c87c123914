"""An algorithm's part of a checkpoint: enough to rebuild it from that file alone."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from pytorch_lightning.trainer.states import TrainerFn

from lightning_rl.errors import RunError, UsageError
from lightning_rl.imports import path_of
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
        if module.clock.total_steps <= clock["round_start"]:
            raise UsageError(
                f"data.total_steps={module.clock.total_steps}, but the run is already at step "
                f"{clock['steps']}. Raise it."
            )
        clock = clock | {"total_steps": module.clock.total_steps}
    else:
        if module.spaces is None:  # `load_from_checkpoint` has given it the file's settings.
            require_trusted(module.settings)
        module.env_settings, module.env_kwargs = info["env"], info["env_kwargs"]
    module.build_for(Spaces.from_plain(info["spaces"]))
    _check_weights(module, checkpoint["state_dict"], "The checkpoint")
    vars(module.clock).update(clock)  # In place, as the dataset holds it too.


def check_resumable(checkpoint: dict[str, Any]) -> None:
    if "optimizer_states" not in checkpoint:
        raise UsageError(
            "This checkpoint holds a policy but no training state. Resume from last.ckpt, or "
            "start a new run from these weights with --model.warm_start."
        )


def warm_start(module: "Algorithm", path: str) -> None:
    weights = read_checkpoint(Path(path).expanduser())["state_dict"]
    _check_weights(module, weights, f"model.warm_start={str(path)!r}")
    module.load_state_dict(weights)


def _check_weights(module: "Algorithm", weights: dict[str, Any], source: str) -> None:
    def shapes(state: dict[str, Any]) -> dict[str, Any]:
        return {name: list(getattr(value, "shape", ())) for name, value in state.items()}

    theirs, mine = shapes(weights), shapes(module.state_dict())
    for name in sorted(theirs.keys() | mine.keys()):
        if theirs.get(name) != mine.get(name):
            raise UsageError(
                f"{source} does not fit the model: {name} is {theirs.get(name, 'absent')} there "
                f"and {mine.get(name, 'absent')} here. Use the same network settings and spaces."
            )
