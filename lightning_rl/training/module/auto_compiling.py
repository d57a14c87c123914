"""What `model.compile: auto` chooses. It never depends on a timing, so a run can be repeated."""

import pytorch_lightning as pl
from torch import nn

from lightning_rl.core.errors import notices
from lightning_rl.training.context import learner_of
from lightning_rl.training.update.compiling import can_compile
from lightning_rl.training.update.gradient_hooks import gradient_hooks

# Compiling takes about as long as it saves in this many updates of a small network.
_UPDATES_THAT_REPAY = 30_000


def compiles(trainer: pl.Trainer, earlier: bool | None) -> bool:
    """`earlier` is what the run chose before it was stopped, which holds as far as it can."""
    is_possible = can_compile() and gradient_hooks(trainer) is None
    if earlier and not is_possible:
        notices.warning(
            "The run was compiled, which is not possible now, so the resume is not exact."
        )
    if earlier is not None:
        return earlier and is_possible
    is_suited = trainer.strategy.root_device.type == "cpu" and is_known(trainer.lightning_module)
    layers = trainer.lightning_module.modules()
    is_suited &= not any(hasattr(layer, "is_faster_uncompiled") for layer in layers)
    updates = learner_of(trainer).run_plan.total_updates
    return is_possible and is_suited and updates >= _UPDATES_THAT_REPAY


def is_known(module: nn.Module) -> bool:
    """A user's own code may not compile."""
    return all(
        type(layer).__module__.startswith(("lightning_rl.", "torch.")) for layer in module.modules()
    )
