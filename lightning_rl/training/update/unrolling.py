"""Lets a loss for transitions train memories, which it need not know of."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from lightning_rl.buffers.reading.folding import COLUMNS, VALID, as_transitions
from lightning_rl.buffers.reading.sequences import EPISODE_START, OBSERVED, RESTART, STATE
from lightning_rl.core.nested import map_leaves
from lightning_rl.core.records import Batch
from lightning_rl.networks.recurrent import Memories

# A sequence's priority is mostly its largest error, which a mean over many steps would hide.
_SHARE_OF_LARGEST = 0.9


class Unrolled:
    """One minibatch of sequences, after every memory has gone over it.

    The loss starts from what the memories saw, and `backward` carries its gradients on into them.
    So their many small steps stay out of a compiled graph, and an update's losses share them.

    Args:
        prepare: Readies replayed transitions for a loss. A rollout's are ready.

    Attributes:
        batch: The transitions, with what is seen in place of the observations.
        trained: The places of the memories that `backward` has been through.
    """

    def __init__(self, memories: Memories, batch: Batch, prepare: Callable[[Batch], Batch]) -> None:
        self.trained: set[int] = set()
        self._valid: Tensor | None = batch.extras.get(VALID)
        if self._valid is None:
            fields = (batch.obs, batch.extras[STATE], batch.extras[EPISODE_START])
            runs = map_leaves(lambda x: x.unflatten(0, (-1, memories.length)), fields)
            self._seen = map_leaves(lambda x: x.flatten(0, 1), memories.unroll(*runs))
            self.batch = replace(batch, obs=map_leaves(Tensor.detach, self._seen))
            return
        runs = batch.map(lambda x: x.flatten(0, batch.weight.ndim - 1))
        states, restart = runs.extras.pop(STATE), runs.extras.pop(RESTART)
        seen = memories.unroll(runs.obs, states, restart, memories.burn_in)
        self._seen = tuple([self._by_step(x[:, : memories.length].flatten(0, 1)) for x in seen])
        with torch.no_grad():
            rows = torch.arange(len(states), device=states.device)[:, None]
            columns = memories.burn_in + runs.extras[COLUMNS][0]
            runs.extras[OBSERVED] = map_leaves(lambda x: x[rows, columns], runs.obs)
            steps = as_transitions(runs, seen, rows).map(self._by_step)
            # A mean over all steps becomes one over those that count.
            share = self._valid.float().mean(dim=(0, -1), keepdim=True).clamp(min=1e-9)
            steps.weight = steps.weight * self._by_step((self._valid / share).flatten())
            self.batch = prepare(steps)

    def backward(
        self, places: Sequence[int], gradients: Sequence[Tensor], parameters: Sequence[Tensor]
    ) -> Sequence[Tensor | None]:
        """Turn the `gradients` of what the memories at `places` saw into those of `parameters`."""
        self.trained.update(places)
        if self._valid is not None:
            counts = self._by_step(self._valid.flatten())[..., None]
            gradients = [counts * gradient for gradient in gradients]
        seen = [self._seen[place] for place in places]
        return torch.autograd.grad(seen, parameters, gradients, allow_unused=True)

    def priorities(self, errors: Tensor) -> Tensor:
        """Turn the transitions' errors into those of what was drawn."""
        if (valid := self._valid) is None:
            return errors
        errors = torch.unflatten(errors, 0, (len(valid), -1)).movedim(1, -1).abs() * valid
        mean = errors.sum(dim=-1) / valid.sum(dim=-1).clamp(min=1)
        return mean.lerp(errors.amax(dim=-1), _SHARE_OF_LARGEST)

    def _by_step(self, rows: Tensor) -> Tensor:
        """With `LossSpec.copies`, turn [B * copies * L, ...] into [B * L, copies, ...]."""
        if self._valid is None or self._valid.ndim == 2:
            return rows
        return torch.unflatten(rows, 0, self._valid.shape).transpose(1, 2).flatten(0, 1)
