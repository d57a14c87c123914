"""What the loop does for an algorithm, whatever that is."""

from typing import ClassVar

import numpy as np
import pytest
import torch

import lightning_rl as rl
from lightning_rl.networks.scaling.reward_scales import BoundingScale, ReturnScale
from lightning_rl.training.ranks import Ranks
from tests.support import runs


class Turns(rl.DQN):
    """Its only loss has two copies, whose first steps come after 80 and after 40 others."""

    rank_attributes: ClassVar = {"acted": "acted"}
    acted = 0

    def __init__(self, **kwargs):
        super().__init__(n_step=1, hidden_sizes=[4], **kwargs)
        self.weights = {}

    def act(self, *arguments):
        self.acted += 1
        mine = {f"mine.{k}": np.array([self.acted > start]) for k, start in enumerate((80, 40))}
        return rl.Actions(super().act(*arguments).action, mine)

    def prepare(self, batch, sampler):
        self.weights[self.clock.steps] = (batch.weight > 0).float().mean(dim=0).tolist()
        return {}

    def losses(self):
        return {"q": rl.LossSpec(self.both, self.online.parameters(), where="mine", copies=2)}

    def both(self, batch):
        errors = self.online(batch.obs.flatten(0, 1))[:, 0].view_as(batch.reward) - batch.reward
        return rl.Loss((batch.weight * errors.square()).mean(), errors)


def fit(model, steps, **kwargs):
    pace = {"warmup_steps": 0, "steps_per_round": 16, "updates_per_round": 2, "batch_size": 8}
    torch.manual_seed(0)
    trainer = rl.Trainer(accelerator="cpu", logger=False, callbacks=[rl.Evaluator(0)], **kwargs)
    data = rl.RLDataModule("CartPole-v1", total_steps=steps, **pace)
    trainer.fit(model, datamodule=data, ckpt_path="last" if kwargs else None)
    return trainer.run_dir


def test_the_first_loss_starts_as_soon_as_any_of_its_copies_can():
    fit(model := Turns(), 112)
    assert model.weights == {48: [0, 1], 64: [0, 1], 80: [0, 1], 96: [1, 1], 112: [1, 1]}


def test_declared_attributes_are_resumed_beside_those_of_the_bases():
    fit(Turns(), 64, run_dir="run")
    fit(resumed := Turns(), 112, run_dir="run")
    assert resumed.acted == 112
    assert runs.weight_bytes("run") == runs.weight_bytes(fit(Turns(), 112))


def test_flash_sac_draws_a_length_also_for_noise_that_it_does_not_hold():
    """Its stored runs did, so they would otherwise go on with other numbers."""
    model, rng = rl.FlashSAC(longest_noise=1), np.random.default_rng(0)
    model.build_for(rl.RLDataModule("Pendulum-v1").read_spaces())
    model.explore(np.zeros((2, 3), np.float32), None)
    rng.standard_normal(2, np.float32), rng.random(2)
    assert model.rng.random() == rng.random()


@pytest.mark.parametrize(
    ("scale", "size"),
    [(lambda: ReturnScale(0.5), (121 / 5) ** 0.5), (lambda: BoundingScale(0.5, 1.0), 8)],
)
def test_a_reward_scale_sums_each_stream_apart(scale, size):
    # The sums are 2 and 4 + 1 in stream 0, which then ends, and 4, 6 + 2 in stream 1.
    reward, stream = np.array([4, 2, 4, 6, 12**0.5]), np.array([1, 0, 0, 1, 0])
    ended = np.array([0, 0, 1, 0, 0], bool)
    steps = rl.Steps(None, None, reward, None, ended, np.zeros(5, bool), stream=stream)
    (scale := scale()).observe(steps, 2, Ranks(rl.Trainer()))
    assert scale.returns.tolist() == pytest.approx([12**0.5, 8])
    assert scale.size == pytest.approx(size)
