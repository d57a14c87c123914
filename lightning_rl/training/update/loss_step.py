"""One loss's share of an update: its gradients, their clipping and its optimizer's step."""

import functools
import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn

from lightning_rl.buffers.batch import Batch
from lightning_rl.errors import RunError
from lightning_rl.nested import Tree
from lightning_rl.training.update.compiling import Compiled
from lightning_rl.training.update.losses import LossSpec
from lightning_rl.training.update.optimizers import Stepper

# What a loss gave: "loss", perhaps "errors", and its metrics.
Record = dict[str, Tensor]
Gradients = tuple[Tensor, ...]


class LossStep:
    def __init__(
        self, spec: LossSpec, stepper: Stepper, autocast: Callable[[], AbstractContextManager[Any]]
    ) -> None:
        self.spec = spec
        self.stepper = stepper
        self._autocast = autocast
        self.gradients: Callable[..., tuple[Record, Gradients]] = self._gradients
        self.step: Callable[[Gradients], None] = self._step

    def compile(self, device: torch.device) -> None:
        self.gradients = Compiled(self._gradients, device)
        self.step = Compiled(self._step, device)

    def _gradients(self, fields: Tree, scale: Tensor | None) -> tuple[Record, Gradients]:
        batch = Batch(*fields)
        with self._autocast():
            loss = self.spec.function(batch)
        value = loss.value.float()
        gradients = torch.autograd.grad(
            value if scale is None else value * scale, self.stepper.parameters, allow_unused=True
        )
        record = {name: x.detach().float() for name, x in (loss.metrics or {}).items()}
        record["loss"] = value.detach()
        if loss.errors is not None:
            if loss.errors.shape != batch.weight.shape:
                raise RunError(
                    f"errors has shape {list(loss.errors.shape)}: give one a transition."
                )
            record["errors"] = loss.errors.detach().float()
        pairs = zip(gradients, self.stepper.parameters, strict=True)
        return record, tuple([_laid_out_like(gradient, parameter) for gradient, parameter in pairs])

    def _step(self, gradients: Gradients) -> None:
        with torch.no_grad():
            if (limit := self.spec.optimizer.max_grad_value) is not None:
                gradients = tuple([gradient.clamp(-limit, limit) for gradient in gradients])
            self.stepper.step(_clipped(list(gradients), self.spec.optimizer.max_grad_norm))

    def scaled_step(self, gradients: Gradients, scaler: torch.amp.GradScaler) -> None:
        """Step unless the gradients overflowed. They are unscaled before they are clipped."""
        parameters, optimizer = self.stepper.parameters, self.stepper.optimizer
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient.clone()  # Unscaling is in place, and gradients may alias.
        scaler.unscale_(optimizer)
        if (limit := self.spec.optimizer.max_grad_value) is not None:
            nn.utils.clip_grad_value_(parameters, limit)
        if (limit := self.spec.optimizer.max_grad_norm) is not None:
            nn.utils.clip_grad_norm_(parameters, limit)
        scaler.step(optimizer)
        optimizer.zero_grad()


def _laid_out_like(gradient: Tensor | None, parameter: Tensor) -> Tensor:
    """Fused optimizers walk memory and not indices, so the strides must agree."""
    if gradient is None:
        return torch.zeros_like(parameter)
    if gradient.stride() == parameter.stride():
        return gradient
    return torch.empty_like(parameter).copy_(gradient)


def _clipped(gradients: list[Tensor], limit: float | None) -> list[Tensor]:
    if limit is None:
        return gradients
    if torch.compiler.is_compiling():  # Inductor cannot fuse the list form.
        squares = functools.reduce(torch.add, [gradient.square().sum() for gradient in gradients])
        share = (limit * squares.rsqrt()).clamp(max=1.0)
        return [gradient * share for gradient in gradients]
    norms = torch._foreach_norm(gradients)
    # On the CPU it costs nothing to look, and most gradients need no clipping.
    if norms[0].is_cpu and math.hypot(*[norm.item() for norm in norms]) <= limit:
        return gradients
    excess = (torch.linalg.vector_norm(torch.stack(list(norms))) / limit).clamp(min=1.0)
    return list(torch._foreach_div(gradients, excess))
