"""Lightning's callbacks that watch values, and its `self.log`."""

from datetime import timedelta
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
from pytest import approx
from pytorch_lightning.callbacks import (
    DeviceStatsMonitor,
    EarlyStopping,
    LearningRateMonitor,
    ModelCheckpoint,
)
from torchmetrics import MaxMetric

import lightning_rl as rl
from tests.support import runs
from tests.support.algorithms import small_dqn
from tests.support.runs import StopAfter


def train(*callbacks, model=None, **kwargs):
    ours = [rl.Evaluator(96, 2), rl.TrainingLog(80)]
    return runs.train(model or small_dqn(), "CartPole-v1", callbacks=[*ours, *callbacks], **kwargs)


def kept(folder):
    """Return the steps of each checkpoint."""
    return sorted(runs.clock(x.parent, x.name)["steps"] for x in Path(folder).glob("*.ckpt"))


def top_three():
    return ModelCheckpoint(monitor="eval/return", mode="max", save_top_k=3)


def test_the_three_best_are_kept_and_open_beside_an_exact_resume():
    straight = train(saver := top_three())
    scores = sorted(score for _, score in runs.curves(straight)["eval/return"])
    seeds = rl.RLDataModule("CartPole-v1").episode_seeds("evaluation", 2)
    paths = list((straight / "checkpoints").iterdir())
    assert sorted(rl.load_policy(x).score(seeds).mean_return for x in paths) == scores[-3:]
    assert saver.best_model_score == scores[-1]

    train(top_three(), StopAfter(27), run_dir="stopped")
    train(top_three(), run_dir="stopped", ckpt_path="last")
    runs.assert_same_run(straight, "stopped")
    assert kept("stopped/checkpoints") == kept(straight / "checkpoints")

    from_saver = train(top_three(), ckpt_path=min(paths))
    assert runs.weight_bytes(from_saver) == runs.weight_bytes(straight)
    assert runs.episodes(from_saver) == runs.episodes(straight)


@pytest.mark.parametrize(
    "name", ["episode/return", "train/loss", "buffer/size", "returns/observed"]
)
@pytest.mark.parametrize("is_stock", [False, True])
def test_any_curve_can_be_monitored(name, is_stock):
    saver = ModelCheckpoint("saves", monitor=name, save_weights_only=True)
    if is_stock:
        callbacks = [saver, rl.TrainingLog(80), rl.Diagnostics(80)]
        trainer = pl.Trainer(accelerator="cpu", callbacks=callbacks, enable_progress_bar=False)
        data = rl.RLDataModule("CartPole-v1", total_steps=400, warmup_steps=0, steps_per_round=80)
        trainer.fit(small_dqn(), datamodule=data)
        run = trainer.log_dir
    else:
        run = train(saver, rl.Diagnostics(80), total_steps=400)
    step, least = min(runs.curves(run)[name], key=lambda point: point[1])
    assert (kept("saves"), saver.best_model_score) == ([step], approx(least))
    assert rl.load_policy(saver.best_model_path).act([0, 0, 0, 0]) in (0, 1)


@pytest.mark.parametrize(
    ("trigger", "steps"),
    [
        ({}, [96, 192, 288, 320]),
        ({"every_n_epochs": 2}, [192, 320]),
        ({"every_n_train_steps": 50}, [160, 256]),  # At 56 and 104 updates.
        ({"train_time_interval": timedelta(0)}, list(range(64, 321, 16))),
    ],
)
def test_each_of_a_savers_triggers_fires(trigger, steps):
    train(ModelCheckpoint("saves", save_top_k=-1, **trigger), total_steps=320)
    assert kept("saves") == steps


def test_a_saver_may_not_write_among_the_runs_own_files():
    with pytest.raises(rl.UsageError, match="other than the run's own"):
        train(ModelCheckpoint("run", save_last=True), run_dir="run")


def test_early_stopping_counts_points_of_its_value():
    run = train(EarlyStopping("buffer/size", mode="min", patience=2))
    assert runs.clock(run)["steps"] == 3 * 80


def test_a_value_that_nothing_logs_is_named(caplog):
    train(ModelCheckpoint(monitor="eval/reward"), total_steps=320)
    assert caplog.text.count("'eval/reward'") == 1
    assert "Did you mean 'eval/return'" in caplog.text
    with pytest.raises(rl.UsageError, match=r"evaluation\.every_steps"):
        runs.train(small_dqn(), "CartPole-v1", callbacks=[top_three()])


class Logs(rl.DQN):
    def __init__(self):
        super().__init__(hidden_sizes=[8], lr=rl.Schedule(1e-3, 0, steps=800))
        self.most = MaxMetric()

    def training_step(self, item, batch_idx):
        steps = float(self.clock.steps)
        self.log("now", steps)
        self.log("mean", steps, on_step=False, on_epoch=True)
        self.most.update(-steps)
        self.log("most", self.most)
        return super().training_step(item, batch_idx)


def test_what_lightning_logs_stands_at_environment_steps():
    monitors = LearningRateMonitor("step"), DeviceStatsMonitor()
    curves = runs.curves(train(*monitors, model=Logs(), trainer={"log_every_n_steps": 10}))
    assert curves["now"] == [(x, x) for x in range(160, 801, 160)]
    assert curves["mean"] == [(x, x - 32) for x in range(80, 801, 80)]
    assert curves["most"] == [(x, 64 - x) for x in range(80, 801, 80)]
    assert curves["lr-Adam"] == [(x, approx(1e-3 * (1 - x / 800))) for x in range(144, 800, 160)]
    memory = curves["DeviceStatsMonitor.on_train_batch_end/cpu_vm_percent"]
    assert [step for step, _ in memory] == list(range(160, 801, 160))


@pytest.mark.parametrize("name", ["now", "mean"])
def test_a_users_own_value_can_be_monitored(name):
    run = train(EarlyStopping(name, mode="max", stopping_threshold=200), model=Logs())
    assert runs.clock(run)["steps"] == 240


def test_gradient_hooks_see_and_may_change_each_updates_gradients():
    calls = []

    class Watches(pl.Callback):
        def on_before_backward(self, trainer, module, loss):
            calls.append("before")

        def on_after_backward(self, trainer, module):
            calls.append("after")
            self.log(
                "norm", torch.nn.utils.get_total_norm(x.grad for x in module.online.parameters())
            )

    class Frozen(rl.DQN):
        def on_before_optimizer_step(self, optimizer):
            self.online.head.layers[0].weight.grad.zero_()

    run = train(Watches(), total_steps=160, trainer={"log_every_n_steps": 10})
    assert calls == ["before", "after"] * 56
    assert runs.curves(run)["norm"][0][1] > 0
    assert runs.weight_bytes(run) == runs.weight_bytes(train(total_steps=160))

    first, later = (
        runs.weight_bytes(train(model=Frozen(normalize_observations=False), total_steps=x))
        for x in (16, 160)
    )
    same = {name for name in first if name.startswith("online") and first[name] == later[name]}
    assert same == {"online.head.layers.0.weight"}
    with pytest.raises(rl.UsageError, match=r"Watches\.on_before_backward .* compiled"):
        train(Watches(), model=small_dqn(compile=True))


def test_hooks_and_optimizers_that_would_be_passed_over_are_refused():
    class OwnStep(rl.DQN):
        def optimizer_step(self, *arguments):
            pass

    class Scheduled(rl.DQN):
        def configure_optimizers(self):
            optimizers = super().configure_optimizers()
            return optimizers, [torch.optim.lr_scheduler.StepLR(optimizers[0], 1)]

    class Other(rl.DQN):
        def configure_optimizers(self):
            return torch.optim.Adagrad(self.online.parameters())

    for cls, words in [(OwnStep, "optimizer_step"), (Scheduled, "model.lr"), (Other, "Adagrad")]:
        with pytest.raises(rl.UsageError, match=words):
            train(model=cls())
