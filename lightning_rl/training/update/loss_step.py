"""One loss's share of an update: its gradients, their clipping and its optimizer's step."""

import functools
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from lightning_rl.core.errors import RunError
from lightning_rl.core.nested import Tree
from lightning_rl.core.records import Batch
from lightning_rl.system import torch_private
from lightning_rl.training.ranks import laid_out_like
from lightning_rl.training.update.compiling import Compiled, OnFailure
from lightning_rl.training.update.losses import LossSpec
from lightning_rl.training.update.optimizers import Stepper
from lightning_rl.training.update.unrolling import Unrolled

# What a loss gave: "loss", perhaps "errors", and its metrics.
Record = dict[str, Tensor]
Gradients = tuple[Tensor, ...]


class LossStep:
    """`places` are those of the memories that it trains."""

    def __init__(
        self,
        spec: LossSpec,
        stepper: Stepper,
        autocast: Callable[[], AbstractContextManager[Any]],
        hooks: Callable[..., None] | None = None,
        places: Sequence[int] = (),
    ) -> None:
        self.spec, self.places = spec, places
        self.stepper = stepper
        self._autocast, self._hooks = autocast, hooks
        self.gradients: Callable[..., tuple[Record, Gradients]] = self._gradients
        self.step: Callable[[Gradients], None] = self._step

    def compile(self, device: torch.device, on_failure: OnFailure = None) -> None:
        self.gradients = Compiled(self._gradients, device, on_failure)
        self.step = Compiled(self._step, device, on_failure)

    def through_memories(self, runs: Unrolled, scale: Tensor | None) -> tuple[Record, Gradients]:
        """`gradients`, for a minibatch of sequences."""
        seen = [x.detach().requires_grad_(k in self.places) for k, x in enumerate(runs.batch.obs)]
        record, gradients = self.gradients(replace(runs.batch, obs=tuple(seen)).as_tree(), scale)
        if "errors" in record:
            record["errors"] = runs.priorities(record["errors"])
        if not self.places:
            return record, gradients
        parameters = self.stepper.parameters
        further = runs.backward(self.places, gradients[len(parameters) :], parameters)
        pairs = zip(gradients, further, strict=False)
        return record, tuple(
            [x if more is None else laid_out_like(x + more, x) for x, more in pairs]
        )

    def _gradients(self, fields: Tree, scale: Tensor | None) -> tuple[Record, Gradients]:
        """Those of the parameters, and then those of what its memories saw."""
        batch = Batch(*fields)
        inputs = [*self.stepper.parameters, *[batch.obs[place] for place in self.places]]
        with self._autocast():
            loss = self.spec.function(batch)
        value = loss.value.float()
        self._call_hook("on_before_backward", value)
        gradients = torch.autograd.grad(
            value if scale is None else value * scale, inputs, allow_unused=True
        )
        record = {name: x.detach().float() for name, x in (loss.metrics or {}).items()}
        record["loss"] = value.detach()
        if loss.errors is not None:
            if loss.errors.shape != batch.weight.shape:
                raise RunError(
                    f"Loss.errors has shape {list(loss.errors.shape)}, but needs one value per "
                    f"transition: {list(batch.weight.shape)}."
                )
            record["errors"] = loss.errors.detach().float()
        pairs = zip(gradients, inputs, strict=True)
        return record, tuple([_fitted(gradient, parameter) for gradient, parameter in pairs])

    def _step(self, gradients: Gradients) -> None:
        with torch.no_grad():
            if (limit := self.spec.optimizer.max_grad_value) is not None:
                gradients = tuple([gradient.clamp(-limit, limit) for gradient in gradients])
            self.stepper.step(_clipped(list(gradients), self.spec.optimizer.max_grad_norm))

    def plain_step(self, gradients: Gradients, scaler: torch.amp.GradScaler | None) -> None:
        """Step through `.grad`, where a scaler and Lightning's hooks look for the gradients.

        They are unscaled before they are clipped, and an overflow skips the step.
        """
        parameters, optimizer = self.stepper.parameters, self.stepper.optimizer
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient.clone()  # They are changed in place, and may alias.
        self._call_hook("on_after_backward")
        if scaler is not None:
            scaler.unscale_(optimizer)
        self._call_hook("on_before_optimizer_step", optimizer)
        if scaler is None:
            self._step(tuple([_fitted(x.grad, x) for x in parameters]))
        else:
            if (limit := self.spec.optimizer.max_grad_value) is not None:
                nn.utils.clip_grad_value_(parameters, limit)
            if (limit := self.spec.optimizer.max_grad_norm) is not None:
                nn.utils.clip_grad_norm_(parameters, limit)
            scaler.step(optimizer)
        self._call_hook("on_before_zero_grad", optimizer)
        optimizer.zero_grad()

    def _call_hook(self, name: str, *arguments: Any) -> None:
        if self._hooks is not None:
            self._hooks(name, *arguments)


def _fitted(gradient: Tensor | None, parameter: Tensor) -> Tensor:
    return torch.zeros_like(parameter) if gradient is None else laid_out_like(gradient, parameter)


def _clipped(gradients: list[Tensor], limit: float | None) -> list[Tensor]:
    if limit is None:
        return gradients
    if torch.compiler.is_compiling():  # Inductor cannot fuse the list form.
        squares = functools.reduce(torch.add, [gradient.square().sum() for gradient in gradients])
        share = (limit * squares.rsqrt()).clamp(max=1.0)
        return [gradient * share for gradient in gradients]
    norms = torch_private.norms(gradients)
    # On the CPU it costs nothing to look, and most gradients need no clipping.
    if norms[0].is_cpu and math.hypot(*[norm.item() for norm in norms]) <= limit:
        return gradients
    excess = (torch.linalg.vector_norm(torch.stack(list(norms))) / limit).clamp(min=1.0)
    return list(torch_private.divided(gradients, excess))
