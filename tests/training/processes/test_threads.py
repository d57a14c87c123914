import pytest
import pytorch_lightning as pl
import torch

import lightning_rl as rl
from tests.support.runs import train


class SeeThreads(pl.Callback):
    def on_train_batch_end(self, *_):
        self.count = torch.get_num_threads()


@pytest.fixture(autouse=True)
def four_threads(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    torch.set_num_threads(4)
    yield
    torch.set_num_threads(1)


def threads_in_training(width, batch_size, **trainer):
    seen, model = SeeThreads(), rl.DQN(hidden_sizes=(width, width))
    train(
        model,
        "CartPole-v1",
        callbacks=[seen],
        trainer=trainer,
        total_steps=16,
        batch_size=batch_size,
    )
    assert torch.get_num_threads() == 4
    return seen.count


@pytest.mark.parametrize(
    ("width", "batch_size", "threads"), [(64, 32, 1), (256, 64, 1), (256, 512, 2), (1024, 256, 4)]
)
def test_the_default_grows_with_the_work_of_an_update(width, batch_size, threads):
    assert threads_in_training(width, batch_size) == threads


def test_the_environment_overrides_the_default_and_the_setting_overrides_both(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    assert threads_in_training(64, 32) == 4
    assert threads_in_training(64, 32, threads=3) == 3
