"""Whether `accelerator: auto` takes a GPU that is there."""

import copy

import torch

from lightning_rl.core.errors import notices
from lightning_rl.training.datamodule import RLDataModule
from lightning_rl.training.learner import Learner
from lightning_rl.training.processes.threads import WORK_A_THREAD, work_of


def needs_gpu(model: Learner, data: RLDataModule) -> bool:
    """Acting waits for a GPU at every step, which only an update too large for one core repays."""
    if model.spaces is None:
        model = copy.deepcopy(model)  # The run builds its own networks, from its seed.
        was_quiet, notices.disabled = notices.disabled, True  # The run gives these notices too.
        try:
            with torch.random.fork_rng(devices=[]):
                model.build_for(data.read_spaces())
        finally:
            notices.disabled = was_quiet
    return work_of(model, data.batch_size) > WORK_A_THREAD
