"""Weights on their way into a checkpoint, and out of one."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import nn

from lightning_rl.core.errors import RunError, UsageError
from lightning_rl.runs.checkpoint_file import read_checkpoint
from lightning_rl.settings import checks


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
