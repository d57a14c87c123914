"""A program for two ranks: each algorithm's first updates, beside plain torch's on their mean."""

import json
from pathlib import Path
from unittest.mock import patch

import pytorch_lightning as pl
import torch
import torch.distributed as dist
from torchmetrics import SumMetric

import lightning_rl as rl
from lightning_rl.training.update.loss_step import LossStep
from tests.support import runs, tiny_envs
from tests.support.algorithms import ROSTER

own_gradients, step = LossStep._gradients, LossStep._step
checked = []


class OddLayouts(pl.Callback):
    def on_fit_start(self, trainer, module):
        for weight in module.parameters():
            if weight.ndim == 4:
                weight.data = weight.data.contiguous(memory_format=torch.channels_last)
            elif weight.ndim > 1:
                weight.data = weight.data.mT.contiguous().mT


def noted_gradients(self, *arguments):
    record, self.own = own_gradients(self, *arguments)
    return record, self.own


def checked_step(self, gradients):
    ours = self.stepper.optimizer
    if not hasattr(self, "plain"):
        weights = [
            x.detach().clone().contiguous().requires_grad_() for x in self.stepper.parameters
        ]
        self.plain = type(ours)(weights, foreach=False, lr=0, **self.spec.optimizer._kwargs)
    (group,) = self.plain.param_groups
    group["lr"] = ours.param_groups[0]["lr"]
    dist.all_gather_object(both := [None, None], self.own)
    for weight, first, second in zip(group["params"], *both, strict=True):
        weight.grad = ((first + second) / 2).contiguous()
    if limit := self.spec.optimizer.max_grad_norm:
        torch.nn.utils.clip_grad_norm_(group["params"], limit)
    self.plain.step()
    step(self, gradients)
    torch.testing.assert_close(self.stepper.parameters, group["params"], atol=2e-5, rtol=0)
    checked.append(any(not torch.equal(*pair) for pair in zip(*both, strict=True)))


class SumsRanks(pl.Callback):
    def __init__(self):
        self.metric = SumMetric()

    def on_train_batch_start(self, trainer, *_):
        self.metric.update(10.0**trainer.global_rank)
        self.log("ranks", self.metric)


class Pictures(tiny_envs.Guess):
    def __init__(self, continuous=False):
        super().__init__("hwc")
        self.action_space = tiny_envs.Tiny(continuous=continuous).action_space

    def move(self, action):
        return float(self.np_random.random()), self.time == 2


if __name__ == "__main__":
    counts, two = {}, {"devices": 2}
    with patch.multiple(LossStep, _gradients=noted_gradients, _step=checked_step):
        for name, member in ROSTER.items():
            for env in (member.classic, member.tiny(Pictures)):
                checked.clear()
                pace = {"total_steps": 64, "warmup_steps": 0, "batch_size": 8}
                pace |= member.replay(99, updates_per_round=2)
                runs.train(member.make(), env, callbacks=[OddLayouts()], trainer=two, **pace)
                counts[name] = min(counts.get(name, 99), sum(checked))
    saver = pl.callbacks.ModelCheckpoint(monitor="returns/observed", save_top_k=2)
    callbacks = [SumsRanks(), rl.TrainingLog(96), rl.Diagnostics(96), saver]
    given = {"run_dir": "logged", "callbacks": callbacks, "trainer": two}
    runs.train(ROSTER["dqn"].make(), "CartPole-v1", total_steps=384, **given)
    if dist.get_rank() == 0:
        Path("counts.json").write_text(json.dumps(counts))
