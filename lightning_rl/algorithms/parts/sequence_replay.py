"""Q-learning on replayed sequences (Kapturowski et al., 2019), by a loss for transitions."""

from dataclasses import replace

from torch import Tensor

from lightning_rl.buffers.reading.sequences import AHEAD, RESTART, STATE, VALID
from lightning_rl.buffers.reading.window import INNER
from lightning_rl.core.records import Batch
from lightning_rl.networks.recurrent import Recurrent
from lightning_rl.training.update.losses import Loss

# A sequence's priority is mostly its largest error, which a mean over many steps would hide.
_SHARE_OF_LARGEST = 0.9


def as_transitions(batch: Batch, memory: Recurrent, burn_in: int) -> Batch:
    """Return the B * L steps of what `Sequences.read` gave, as `memory` sees them."""
    seen = memory.unroll(batch.obs, batch.extras[STATE], batch.extras[RESTART], burn_in)
    ahead, valid = batch.extras[AHEAD], batch.extras[VALID]
    length = valid.shape[1]
    later = ahead + ahead.new_ones(length).cumsum(0) - 1
    steps = replace(
        batch,
        obs=seen[:, :length],
        next_obs=seen.detach().take_along_dim(later[..., None], dim=1),
        weight=batch.weight[:, None] * _shares(valid),
        index=batch.index[:, None].expand(-1, length),
        extras={},
    )
    if inner := batch.extras.get(INNER):
        after = seen.detach()[:, 1:-1].unfold(1, inner["discount"].shape[2], 1)
        steps.extras[INNER] = inner | {"obs": after.transpose(2, 3)}
    steps = steps.map(lambda x: x.flatten(0, 1))
    return replace(steps, extras=batch.extras | steps.extras)


def by_sequence(loss: Loss, batch: Batch) -> Loss:
    """Turn the loss of `as_transitions` into that of `batch`. Padding reaches no mean."""
    assert loss.errors is not None
    valid = batch.extras[VALID]
    errors = loss.errors.view(valid.shape).abs() * valid
    priorities = (errors.sum(dim=1) / valid.sum(dim=1)).lerp(errors.amax(dim=1), _SHARE_OF_LARGEST)
    metrics = {name: x * _shares(valid).flatten() for name, x in (loss.metrics or {}).items()}
    return Loss(loss.value, priorities, metrics)


def _shares(valid: Tensor) -> Tensor:
    """Return the factors that turn a mean over all steps into one over the valid ones."""
    return valid / valid.float().mean()
