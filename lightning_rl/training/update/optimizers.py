"""Torch's optimizers, stepped through their functional forms, which compile into one graph."""

import inspect
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.radam import radam
from torch.optim.rmsprop import rmsprop
from torch.optim.sgd import sgd

from lightning_rl.core.errors import UsageError
from lightning_rl.schedules import Clock, ScheduleLike, as_schedule
from lightning_rl.settings import checks
from lightning_rl.system import torch_private
from lightning_rl.training.ranks import laid_out_like

_OPTIMIZERS: dict[str, tuple[type[torch.optim.Optimizer], tuple[str, ...]]] = {
    "adam": (torch.optim.Adam, ("betas", "eps", "weight_decay", "amsgrad")),
    "adamw": (torch.optim.AdamW, ("betas", "eps", "weight_decay", "amsgrad")),
    "radam": (torch.optim.RAdam, ("betas", "eps", "weight_decay")),
    "rmsprop": (torch.optim.RMSprop, ("alpha", "eps", "weight_decay", "momentum", "centered")),
    "sgd": (torch.optim.SGD, ("momentum", "weight_decay", "nesterov")),
}


class OptimizerSpec:
    """How a loss's gradients become new weights.

    Args:
        name: "adam", "adamw", "radam", "rmsprop" or "sgd".
        lr: The learning rate: a number or a schedule.
        max_grad_norm: Gradients are scaled down to this norm; None leaves them alone.
        kwargs: Further arguments of the torch optimizer.
        max_grad_value: If set, each element of a gradient is first cut to this size.

    Examples:
        >>> spec = rl.OptimizerSpec("adamw", lr=3e-4, kwargs={"weight_decay": 0.01})
    """

    def __init__(
        self,
        name: str = "adam",
        lr: ScheduleLike = 1e-3,
        max_grad_norm: float | None = None,
        kwargs: dict[str, Any] | None = None,
        *,
        max_grad_value: float | None = None,
    ) -> None:
        self._class, known = _OPTIMIZERS[checks.choice("model.optimizer", name, _OPTIMIZERS)]
        self.lr = as_schedule("model.lr", lr)
        self.lr_share = 1.0  # An algorithm may lower it as it goes.
        self.max_grad_norm = checks.limit("model.max_grad_norm", max_grad_norm)
        self.max_grad_value = checks.limit("model.max_grad_value", max_grad_value)
        self._kwargs = dict(kwargs or {})
        checks.known_keys("model.optimizer_kwargs.", self._kwargs, known)
        try:
            with torch.no_grad():
                Stepper(self.build([torch.zeros(1, requires_grad=True)])).step([torch.zeros(1)])
        except (ValueError, TypeError, IndexError) as error:
            cause = str(error).partition("\n")[0]
            raise UsageError(f"model.optimizer_kwargs={kwargs} is not allowed: {cause}") from error

    def lr_at(self, clock: Clock) -> float:
        return self.lr.at(clock) * self.lr_share

    def build(self, parameters: Iterable[Tensor]) -> torch.optim.Optimizer:
        fused = {"fused": True} if "fused" in inspect.signature(self._class).parameters else {}
        return self._class(parameters, **{"lr": self.lr.start, **fused, **self._kwargs})


class Stepper:
    """Does what `optimizer.step()` does, on the optimizer's own state, given the gradients.

    Make it after a checkpoint is restored, since restoring replaces the state's tensors.
    """

    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        self.optimizer = optimizer
        (self._group,) = optimizer.param_groups
        # Today's settings count, not those that a checkpoint brought back.
        self._group.update(optimizer.defaults)
        self._options = options = dict(optimizer.defaults)
        self.parameters: list[Tensor] = self._group["params"]
        self._lr = torch.zeros((), device=self.parameters[0].device)
        if isinstance(optimizer, torch.optim.Adam):
            self.step = self._adam
            slots = {"exp_avg": True, "exp_avg_sq": True, "max_exp_avg_sq": options["amsgrad"]}
        elif isinstance(optimizer, torch.optim.RAdam):
            self.step = self._radam
            slots = {"exp_avg": True, "exp_avg_sq": True, "max_exp_avg_sq": False}
        elif isinstance(optimizer, torch.optim.RMSprop):
            self.step = self._rmsprop
            slots = {"square_avg": True, "grad_avg": options["centered"]}
            slots["momentum_buffer"] = options["momentum"] > 0
        elif isinstance(optimizer, torch.optim.SGD):
            self.step = self._sgd
            slots = {"momentum_buffer": options["momentum"] > 0}
        else:
            raise UsageError(
                f"{type(optimizer).__name__} is not supported. Choose model.optimizer from: "
                f"{', '.join(_OPTIMIZERS)}."
            )
        self._state = [self._slot(name) if used else [] for name, used in slots.items()]
        self._counts = self._slot("step")

    def set_lr(self, lr: float) -> None:
        # A tensor, so that a compiled graph does not depend on its value.
        self._lr.fill_(lr)
        self._group["lr"] = lr

    def _slot(self, name: str) -> list[Tensor]:
        on_device = self._options.get("fused")
        for parameter in self.parameters:
            state = self.optimizer.state[parameter]
            if name == "step":
                state.setdefault(
                    name, torch.zeros((), device=parameter.device if on_device else "cpu")
                )
            elif name not in state:
                state[name] = torch.zeros_like(parameter)
            else:
                state[name] = laid_out_like(state[name], parameter)
        return [self.optimizer.state[parameter][name] for parameter in self.parameters]

    def _adam(self, gradients: list[Tensor]) -> None:
        if torch.compiler.is_compiling():
            self._traced_adam(gradients)
            return
        options = self._pick("eps", "weight_decay", "amsgrad", "maximize")
        options["beta1"], options["beta2"] = self._options["betas"]
        options["decoupled"] = self._options["decoupled_weight_decay"]
        tensors = (self.parameters, gradients, *self._state, self._counts)
        torch_private.adam_step(*tensors, lr=self._group["lr"], **options)

    def _radam(self, gradients: list[Tensor]) -> None:
        if torch.compiler.is_compiling():
            self._traced_adam(gradients, rectified=True)
            return
        options = self._pick("eps", "weight_decay")
        options["beta1"], options["beta2"] = self._options["betas"]
        tensors = (self.parameters, gradients, self._state[0], self._state[1], self._counts)
        radam(*tensors, foreach=True, lr=self._group["lr"], **options)

    def _traced_adam(self, gradients: list[Tensor], *, rectified: bool = False) -> None:
        """Torch's own form corrects the bias once a tensor, and divides twice for each weight."""
        (beta1, beta2), decay = self._options["betas"], self._options["weight_decay"]
        for count in self._counts:
            count.add_(1)
        count = self._counts[0].to(self._lr.device, torch.float64)  # RAdam counts on the CPU.
        factors = [self._lr / (1 - beta1**count), (1 - beta2**count).rsqrt()]
        factors.append(torch.full_like(count, self._options["eps"]))
        if rectified:
            factors = _rectified(factors, count, beta2)
        # A stack is stored. Inductor would work lone numbers out again for every weight.
        rate, correction, eps = torch.stack([factor.float() for factor in factors]).unbind()
        means, squares, largest = self._state
        for k, (weight, gradient) in enumerate(zip(self.parameters, gradients, strict=True)):
            if decay and self._options["decoupled_weight_decay"]:
                weight.mul_(1 - self._lr * decay)
            elif decay:
                gradient = gradient + decay * weight
            mean = means[k].copy_(beta1 * means[k] + (1 - beta1) * gradient)
            square = squares[k].copy_(beta2 * squares[k] + (1 - beta2) * gradient.square())
            if largest:
                square = largest[k].copy_(torch.maximum(largest[k], square))
            weight.sub_(rate * mean / (square.sqrt() * correction + eps))

    def _rmsprop(self, gradients: list[Tensor]) -> None:
        squares, means, momenta = self._state
        rmsprop(
            *(self.parameters, gradients, squares, means, momenta, self._counts),
            foreach=not torch.compiler.is_compiling(),
            lr=self._rate(),
            **self._pick("alpha", "eps", "weight_decay", "momentum", "centered"),
        )

    def _sgd(self, gradients: list[Tensor]) -> None:
        momenta: list[Any] = self._state[0] or [None] * len(gradients)
        sgd(
            *(self.parameters, gradients, momenta),
            foreach=False,
            fused=not torch.compiler.is_compiling(),
            lr=self._rate(),
            **self._pick("weight_decay", "momentum", "dampening", "nesterov", "maximize"),
        )

    def _rate(self) -> Any:
        return self._lr if torch.compiler.is_compiling() else self._group["lr"]

    def _pick(self, *names: str) -> dict[str, Any]:
        return {name: self._options[name] for name in names}


def _rectified(factors: list[Tensor], count: Tensor, beta2: float) -> list[Tensor]:
    """Turn Adam's factors into RAdam's (Liu et al., 2020), whose first steps use momentum alone."""
    rate, correction, eps = factors
    limit = 2 / (1 - beta2) - 1
    length = limit - 2 * count * beta2**count / (1 - beta2**count)
    share = ((length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length)).sqrt()
    is_adaptive = length > 5
    return [
        torch.where(is_adaptive, rate * share / correction, rate),
        is_adaptive.double(),
        torch.where(is_adaptive, eps, 1.0),
    ]
