"""Lightning's hooks around a backward pass and an optimizer's step."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import pytorch_lightning as pl

from lightning_rl.core.errors import UsageError
from lightning_rl.training.lightning import internals

_CALLED = (
    *("on_before_backward", "on_after_backward"),
    *("on_before_optimizer_step", "on_before_zero_grad"),
)
_NEVER_CALLED = {
    "backward": "on_after_backward",
    "optimizer_step": "on_before_optimizer_step",
    "optimizer_zero_grad": "on_before_zero_grad",
    "configure_gradient_clipping": "model.max_grad_norm or on_before_optimizer_step",
    "lr_scheduler_step": "a schedule as model.lr",
}
_BASES = ("Callback", "ModelHooks", "LightningModule")


def gradient_hooks(trainer: pl.Trainer) -> Callable[..., None] | None:
    """Return what calls a hook by name, or None if the run has none of them."""
    return partial(internals.call_hook, trainer) if any(_written(trainer, _CALLED)) else None


def check_gradient_hooks(trainer: pl.Trainer, *, compiled: bool) -> None:
    for owner, hook in _written(trainer, list(_NEVER_CALLED)):
        if owner is trainer.lightning_module:
            raise UsageError(
                f"{type(owner).__name__}.{hook} would never be called, as the loop makes the "
                f"updates itself. Use {_NEVER_CALLED[hook]}."
            )
    for owner, hook in _written(trainer, _CALLED if compiled else ()):
        raise UsageError(
            f"{type(owner).__name__}.{hook} cannot be called inside a compiled update. Set "
            "model.compile to false, or use on_train_batch_end."
        )


def _written(trainer: pl.Trainer, hooks: Sequence[str]) -> Iterator[tuple[Any, str]]:
    for owner in (trainer.lightning_module, *trainer.callbacks):  # type: ignore[attr-defined]
        for hook in hooks:
            home = getattr(getattr(owner, hook, None), "__qualname__", "").split(".")[0]
            if hasattr(owner, hook) and home not in _BASES:
                yield owner, hook
