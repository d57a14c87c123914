"""Losses on held-out replay."""

import math
from functools import partial

import torch

from lightning_rl.buffers.sampling.held_out import held_out_sampler
from lightning_rl.core.records import Batch
from lightning_rl.training.context import data_of
from lightning_rl.training.dataset import side_by_side
from lightning_rl.training.learner import Learner, prepare
from lightning_rl.training.update.unrolling import Unrolled
from lightning_rl.training.update.updater import loss_tags, split_evenly


@torch.no_grad()
def held_out_losses(module: Learner, names: list[str], updates: int) -> dict[str, float]:
    """Return the means of the losses `names`, on minibatches in proportion to `updates`.

    The module is in evaluation mode, so they leave its batch statistics alone.
    """
    data, means = data_of(module.trainer), {}
    if (held_out := module.run_plan.buffer_needs.held_out) is None:
        return {}
    count = math.ceil(round(updates * held_out.share, 6))
    for name in names:
        spec = module.loss_specs[name]
        buffer, samplers = data.dataset.buffer, list(map(held_out_sampler, spec.samplers))
        if min(map(buffer.drawable, samplers)) < data.batch_size:
            return {}
        drawn = [buffer.sample_many(count, data.batch_size, sampler) for sampler in samplers]
        batch = (side_by_side(drawn) if spec.copies else drawn[0]).map(module.tensors)
        ready = partial(prepare, module, sampler=spec.sampler)
        batches = [Batch(*x) for x in split_evenly(ready(batch).as_tree(), count)]
        if module.memories is not None:
            batches = [Unrolled(module.memories, x, ready).batch for x in batches]
        losses = [spec.function(x).value for x in batches]
        means[name] = torch.stack(losses).mean().item()
    return loss_tags("val", means, module.loss_specs)
