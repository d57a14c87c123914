"""The one place where a loss becomes new weights: backward, all-reduce, unscale, clip, step."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch import nn

from lightning_rl.core import nested
from lightning_rl.core.errors import RunError, UsageError
from lightning_rl.core.records import Batch
from lightning_rl.networks.frozen import trained_layers
from lightning_rl.networks.recurrent import Memories
from lightning_rl.schedules import Clock
from lightning_rl.system.transfers import fetch
from lightning_rl.training.lightning import internals
from lightning_rl.training.lightning.refusals import AUTOCAST_DTYPES
from lightning_rl.training.ranks import Ranks
from lightning_rl.training.update.compiling import Compiled, OnFailure
from lightning_rl.training.update.gradient_hooks import gradient_hooks
from lightning_rl.training.update.item import Item
from lightning_rl.training.update.loss_step import LossStep, Record
from lightning_rl.training.update.losses import LossSpec
from lightning_rl.training.update.optimizers import Stepper
from lightning_rl.training.update.unrolling import Unrolled
from lightning_rl.training.update.wide_products import best_library

# On a small network, calling a graph costs a good part of an update. Several updates in one graph
# share that cost. Compiling takes longer with each update and each tensor of weights.
_UNROLLED_UPDATES, _MOST_WEIGHTS, _MOST_TENSORS = 4, 100_000, 20
_Names = tuple[str, ...]


class Updater:
    """Makes the updates of an item. In each update, every loss takes one step, in order.

    Outside of updates the module is in evaluation mode, for acting and for targets. Where a
    sampler has `memories`, `prepare` readies each of its minibatches, once that is unrolled.
    """

    def __init__(
        self,
        trainer: pl.Trainer,
        losses: Mapping[str, LossSpec],
        after_update: Callable[[], None],
        *,
        batch_size: int,
        compiled: bool,
        on_failure: OnFailure = None,
        memories: Mapping[str, Memories],
        prepare: Callable[[Batch, str], Batch],
    ) -> None:
        self._memories, self._prepare = memories, prepare
        module = trainer.lightning_module
        self._ranks = Ranks(trainer)
        self._dtype = AUTOCAST_DTYPES[trainer.precision]
        self._scaler = getattr(trainer.precision_plugin, "scaler", None)
        self._after_update, self._on_failure = after_update, on_failure
        self._batch_size = batch_size
        self._trainer, self._hooks = trainer, gradient_hooks(trainer)
        if trainer.lr_scheduler_configs:
            raise UsageError(
                "A scheduler from configure_optimizers would never be stepped. Give model.lr a "
                "schedule, such as rl.Schedule(1e-3, 0, steps=100_000)."
            )
        self._steps = {
            name: LossStep(
                spec,
                Stepper(optimizer),
                self._autocast,
                self._hooks,
                memories[spec.sampler].places_of(spec.parameters) if memories else (),
            )
            for (name, spec), optimizer in zip(losses.items(), trainer.optimizers, strict=True)
        }
        self._trained_layers = trained_layers(module)
        self._statistics = _batch_statistics(self._trained_layers)
        self.best_library = best_library(module.parameters(), self._batch_size)

        self._unroll = 0
        self._runners: dict[tuple[_Names, int], Callable[..., dict[str, Record]]] = {}
        self._graphs: dict[Callable[..., Any], Compiled] = {}
        self._period = math.lcm(*[spec.every for spec in losses.values()])
        if compiled and self._ranks.size == 1 and self._scaler is None and not memories:
            sizes = [p.numel() for spec in losses.values() for p in spec.parameters]
            is_small = sum(sizes) <= _MOST_WEIGHTS and len(sizes) <= _MOST_TENSORS
            self._unroll = _UNROLLED_UPDATES if is_small else 1
        elif compiled:  # The all-reduce, the scaler and the memories stay outside the graphs.
            for step in self._steps.values():
                step.compile(self._ranks.device, on_failure)

    def learn(self, item: Item, clock: Clock, due: Sequence[str]) -> dict[str, float]:
        """Update by the losses `due`, write the priorities back, and return means to log."""
        for step in self._steps.values():
            step.stepper.set_lr(step.spec.optimizer.lr_at(clock))
        self._set_training(True)
        try:
            # Lightning's autocast spans the whole step, but only a loss's forward pass needs one.
            with self._autocast(enabled=False):
                records = self._run(item, tuple(due), clock.updates)
        finally:
            self._set_training(False)
        for mine, mean in zip(self._statistics, self._ranks.mean(self._statistics), strict=True):
            mine.copy_(mean)

        means: dict[str, float] = {}
        losses = {}
        # This is the item's only wait for the device.
        arrays = iter(fetch([x for record in records.values() for x in record.values()]))
        for name, record in records.items():
            results = {key: next(arrays) for key in record}
            means |= _means(name, results, clock.steps, named=len(self._steps) > 1)
            losses[name] = means.pop("train/loss")
            if "errors" in results:
                spec = self._steps[name].spec
                made = slice(-clock.updates % spec.every, None, spec.every)
                item.update_priorities(spec.sampler, results["errors"], made)
        means |= loss_tags("train", losses, {name: x.spec for name, x in self._steps.items()})
        clock.count_updates(item.updates)
        # `global_step` counts updates, so `max_steps` and Lightning's own callbacks work.
        internals.set_global_step(self._trainer, clock.updates)
        return means

    def for_item(self, function: Callable[..., Any], fields: nested.Tree, updates: int) -> Any:
        """Call `function` on `fields`: as a graph, if they are the minibatches of `updates`."""
        if not self._unroll or len(nested.leaves(fields)[0]) != updates * self._batch_size:
            return function(*fields)
        if function not in self._graphs:
            self._graphs[function] = Compiled(function, self._ranks.device, self._on_failure)
        return self._graphs[function](*fields)

    def _run(self, item: Item, names: _Names, first: int) -> dict[str, Record]:
        count = math.gcd(item.updates, self._unroll)
        fields = {name: batch.as_tree() for name, batch in item.batches.items()}
        parts = [
            self._runner(names, (first + k * count) % self._period)(part)
            for k, part in enumerate(split_evenly(fields, item.updates // count))
        ]
        return parts[0] if len(parts) == 1 else _joined(parts, torch.cat)

    def _runner(self, names: _Names, phase: int) -> Callable[..., dict[str, Record]]:
        """`phase` is the first update's place in the cycle of losses that skip updates."""
        if (names, phase) not in self._runners:

            def run(fields: nested.Tree) -> dict[str, Record]:
                return self._updates(fields, names, phase)

            compiled = Compiled(run, self._ranks.device, self._on_failure)
            self._runners[names, phase] = compiled if self._unroll else run
        return self._runners[names, phase]

    def _updates(self, fields: nested.Tree, names: _Names, phase: int) -> dict[str, Record]:
        """Make the updates that each sampler's fields [updates * B, ...] hold."""
        parts = split_evenly(fields, len(nested.leaves(fields)[0]) // self._batch_size)
        records = [
            self._update(part, [x for x in names if (phase + k) % self._steps[x].spec.every == 0])
            for k, part in enumerate(parts)
        ]
        return _joined(records, torch.stack)

    def _update(self, fields: nested.Tree, names: Sequence[str]) -> dict[str, Record]:
        records, scaler = {}, self._scaler
        unrolled: dict[str, Unrolled] = {}
        for name in names:
            step = self._steps[name]
            scale = scaler and scaler.scale(torch.ones((), device=self._ranks.device))
            sampler = step.spec.sampler
            if not self._memories:
                records[name], gradients = step.gradients(fields[sampler], scale)
            else:
                if sampler not in unrolled or unrolled[sampler].trained.intersection(step.places):
                    unrolled[sampler] = self._unrolled(Batch(*fields[sampler]), sampler)
                records[name], gradients = step.through_memories(unrolled[sampler], scale)
            if self._ranks.size > 1:
                gradients = tuple(self._ranks.mean(list(gradients)))
            if scaler is None and self._hooks is None:
                step.step(gradients)
            else:
                step.plain_step(gradients, scaler)
            if step.spec.after_step is not None:
                with torch.no_grad():
                    step.spec.after_step()
        if scaler is not None:
            scaler.update()
        with torch.no_grad():
            self._after_update()
        return records

    def _unrolled(self, batch: Batch, sampler: str) -> Unrolled:
        memories = self._memories[sampler]
        with self._autocast():
            return Unrolled(memories, batch, lambda steps: self._prepare(steps, sampler))

    def _autocast(self, *, enabled: bool = True) -> AbstractContextManager[Any]:
        if self._dtype is None:
            return nullcontext()
        # A cached half-precision weight would go stale at the next update.
        return torch.autocast(self._ranks.device.type, self._dtype, enabled, cache_enabled=False)

    def _set_training(self, mode: bool) -> None:
        for layer in self._trained_layers:
            vars(layer)["training"] = mode  # `Module.train` takes as long as an update.
        # Adam's moments decay into denormal numbers, which CPUs handle slowly.
        torch.set_flush_denormal(mode)


def _joined(parts: list[dict[str, Record]], join: Callable[..., Any]) -> dict[str, Record]:
    names = dict.fromkeys([name for part in parts for name in part])
    return {name: nested.join([x[name] for x in parts if name in x], join) for name in names}


def split_evenly(tree: nested.Tree, parts: int) -> list[nested.Tree]:
    """Cut each leaf's first axis into equal parts."""
    if isinstance(tree, torch.Tensor):
        return [tree] if parts == 1 else list(tree.chunk(parts))
    if isinstance(tree, tuple):
        return list(zip(*[split_evenly(branch, parts) for branch in tree], strict=True))
    if not tree:
        return [tree] * parts
    rows = zip(*[split_evenly(branch, parts) for branch in tree.values()], strict=True)
    return [dict(zip(tree.keys(), row, strict=True)) for row in rows]


def loss_tags(
    group: str, means: dict[str, float], specs: Mapping[str, LossSpec]
) -> dict[str, float]:
    """Return the sum of the losses that every update has, and where there are several, each one."""
    tags = {f"{group}/loss_{name}": mean for name, mean in means.items() if len(specs) > 1}
    total = sum(mean for name, mean in means.items() if specs[name].is_in_every_update)
    return tags | {f"{group}/loss": total}


def _means(
    name: str, results: dict[str, np.ndarray], step: int, *, named: bool
) -> dict[str, float]:
    """Return one loss's means by tag, after checking that it can be learned from."""
    means = {}
    for key, values in results.items():
        mean = float((np.abs(values) if key == "errors" else values).sum(dtype=float)) / values.size
        if key in ("loss", "errors") and not math.isfinite(mean):
            raise RunError(
                f"The {'loss' if key == 'loss' else 'priority'} of '{name}' is not finite (NaN "
                f"or infinite) at step {step}. Lower model.lr, or scale the rewards or "
                "observations down."
            )
        if key == "errors":
            key = f"td_error_{name}" if named else "td_error"
        means[f"train/{key}"] = mean
    return means


def _batch_statistics(layers: list[nn.Module]) -> list[torch.Tensor]:
    names = ("running_mean", "running_var")
    return [
        x for layer in layers for name, x in layer.named_buffers(recurse=False) if name in names
    ]
