"""Each private name of Lightning's that we use does what we take it to, and so do torch's."""

import re
import subprocess
import sys
from datetime import timedelta

import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint, Timer
from pytorch_lightning.plugins.environments import SLURMEnvironment
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities.exceptions import SIGTERMException

import lightning_rl as rl
from lightning_rl.training.lightning import internals
from lightning_rl.training.update import compiling
from tests.support import runs
from tests.support.algorithms import ROSTER
from tests.support.callbacks import Notebook


class Plain(pl.LightningModule):
    """No algorithm, so that each test shows Lightning's own behaviour."""

    def __init__(self, during):
        super().__init__()
        self.during, self.automatic_optimization = during, False
        self.weight = torch.nn.Parameter(torch.zeros(1))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())

    def training_step(self, batch, batch_idx):
        self.during(self, batch_idx)


def plain_trainer(**kwargs):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    return pl.Trainer(accelerator="cpu", max_epochs=1, **quiet | kwargs)


def seen_during(look, trainer=None):
    seen = []
    (trainer or plain_trainer()).fit(Plain(lambda *x: seen.append(look(*x))), [0, 1, 2, 3])
    return seen


def test_trainer_of_and_the_hooks_name():
    assert internals.trainer_of(Plain(None)) is None
    assert all(seen_during(lambda module, _: internals.trainer_of(module) is module.trainer))
    assert seen_during(lambda module, _: getattr(module, internals.HOOK_NAME))[0] == "training_step"


def test_cluster_of():
    assert internals.cluster_of(plain_trainer(plugins=[slurm := SLURMEnvironment()])) is slurm


def test_move():
    trainer = plain_trainer()
    internals.move(trainer.strategy, accelerator := object(), torch.device("meta"))
    assert (trainer.accelerator, trainer.strategy.root_device.type) == (accelerator, "meta")


def test_items_of():
    assert seen_during(lambda module, _: internals.items_of(module.trainer))[2] == (3, 3, 2, 2)


def test_set_global_step():
    trainer = plain_trainer(max_steps=20)
    seen_during(lambda _, batch: internals.set_global_step(trainer, 10 * batch), trainer)
    assert trainer.global_step == 20


def test_call_hook():
    logs = pl.callbacks.LambdaCallback(on_after_backward=lambda _, module: module.log("a", 1.0))
    trainer = plain_trainer(callbacks=[logs])
    seen_during(lambda *_: internals.call_hook(trainer, "on_after_backward"), trainer)
    assert trainer.callback_metrics == {"a": 1}


def test_changes_gradients_and_start_method():
    kinds = ({}, {"ddp_comm_hook": print}, {"model_averaging_period": 2})
    assert [internals.changes_gradients(DDPStrategy(**x)) for x in kinds] == [False, True, True]
    assert internals.start_method(DDPStrategy()) == "popen"
    assert internals.start_method(DDPStrategy(start_method="spawn")) == "spawn"


def test_take_child_ranks():
    trainer = plain_trainer(devices=2, strategy="ddp")
    with subprocess.Popen([sys.executable, "-c", ""]) as child:
        trainer.strategy.launcher.procs.append(child)
        assert [internals.take_child_ranks(trainer) for _ in "12"] == [[child], []]


def test_take_epoch_values():
    def look(module, batch):
        module.log("mean", float(batch), on_step=False, on_epoch=True, batch_size=1)
        module.log("now", float(batch))
        return batch % 2 and internals.take_epoch_values(module.trainer)

    assert seen_during(look)[3] == ({"mean": 2.5}, {"mean": 2.5, "now": 3})


def test_triggers_of_and_waits_for_epochs():
    kinds = ({}, {"every_n_train_steps": 5}, {"train_time_interval": timedelta(minutes=1)})
    triggers = [internals.triggers_of(ModelCheckpoint(**x)) for x in kinds]
    assert triggers == [(0, None, 1), (5, None, 0), (0, 60, 0)]
    assert [internals.waits_for_epochs(Timer(None, x)) for x in ("step", "epoch")] == [False, True]


@pytest.mark.parametrize("acts", [False, True])
def test_muted_and_act_now(acts):
    saver, stopper = ModelCheckpoint(monitor="a"), EarlyStopping("a", stopping_threshold=5)
    trainer = plain_trainer(callbacks=[saver, stopper], enable_checkpointing=True)

    def look(module, batch):
        module.log("a", 1.0)
        internals.set_global_step(trainer, 1)
        for watcher in (saver, stopper) * acts:
            internals.act_now(watcher, trainer)

    with internals.muted(saver), internals.muted(stopper):
        seen_during(look, trainer)
    assert (bool(saver.best_model_path), trainer.should_stop) == (acts, acts)


def test_counting_steps():
    trainer = plain_trainer(logger=(logger := Notebook()), log_every_n_steps=2)
    with internals.counting_steps(trainer, lambda: 77, lambda _: True):
        seen_during(lambda module, batch: module.log("a", float(batch)), trainer)
        assert "_broadcast_sigterm_tensor" in dir(type(trainer.fit_loop.epoch_loop).__base__)
        with pytest.raises(SIGTERMException):
            trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor()
    assert logger.curves["a"] == [(77, 1), (77, 3)]
    assert trainer.fit_loop.epoch_loop._batches_that_stepped == 0


def test_private_names_stand_nowhere_else():
    private = re.compile(
        r"\b(torch|trainer|strategy|pl|callback|logger)\.(\w+\.)*_[a-z]|fit_loop"
        r"|^\s*from (torch|pytorch_lightning|lightning_fabric)\S* import .*\b_\w",
        re.M,
    )
    files = (runs.ROOT / "lightning_rl").rglob("*.py")
    users = {path.name for path in files if private.search(path.read_text())}
    those_that_compile = {"compiling.py", "cpu_graphs.py"}
    assert users == {"internals.py", "torch_private.py"} | those_that_compile


def test_the_checkpoint_to_load_is_known_before_setup():
    seen = []

    class Early(pl.Callback):
        def setup(self, trainer, *_, **__):
            seen.append(internals.checkpoint_to_load(trainer))

    run = runs.train(ROSTER["dqn"].make(), "CartPole-v1", total_steps=16, callbacks=[Early()])
    data = rl.RLDataModule("CartPole-v1", test_episodes=1)
    pl.Trainer(logger=False, callbacks=Early()).test(rl.DQN(), data, run / "last.ckpt")
    assert seen[0] is None
    assert seen[1]["lightning_rl"]["clock"]["steps"] == 16


@runs.needs_compiler
def test_compiling_on_an_untested_torch_says_so(monkeypatch, caplog):
    monkeypatch.setattr(torch, "__version__", "2.99.0")
    compiling.require_compiler()
    assert "not been tested with torch 2.99.0" in caplog.text
    monkeypatch.setattr(torch, "__version__", "2.10.0")
    with pytest.raises(rl.UsageError, match=r"needs torch 2\.13"):
        compiling.require_compiler()
