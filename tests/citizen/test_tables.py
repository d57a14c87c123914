"""Each row of the tables in docs/lightning.md."""

import inspect
import re
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning import callbacks, loggers
from pytorch_lightning.plugins.environments import LightningEnvironment

import lightning_rl as rl
from lightning_rl.training.lightning import refusals
from tests.support import runs
from tests.support.algorithms import small_dqn
from tests.support.callbacks import Notebook

PAGE = (runs.ROOT / "docs/lightning.md").read_text()
ROWS = [
    (name, status)
    for names, status in re.findall(r"^\| (`.+`) \| (works|refused) \|", PAGE, re.M)
    for name in re.findall(r"\w+", names)
]
# A value other than the default for each argument, and the arguments that a class needs.
VALUES = {
    "accelerator": "auto",
    "strategy": pl.strategies.SingleDeviceStrategy,
    "devices": "auto",
    "num_nodes": 1,
    "precision": "bf16-mixed",
    "logger": False,
    "callbacks": pl.Callback,
    "max_steps": 16,
    "max_time": {"hours": 1},
    "log_every_n_steps": 1,
    "enable_checkpointing": False,
    "gradient_clip_algorithm": "value",
    "inference_mode": False,
    "use_distributed_sampler": False,
    "profiler": "simple",
    "plugins": LightningEnvironment,
    "default_root_dir": "elsewhere",
    "enable_autolog_hparams": False,
    "model_registry": "team/model",
}
FLAGS = ("enable_progress_bar", "enable_model_summary", "deterministic", "benchmark", "barebones")
VALUES |= dict.fromkeys([*FLAGS, "detect_anomaly", "sync_batchnorm"], True)
NEEDS = {
    "EarlyStopping": {"monitor": "train/loss", "patience": 99},
    "ThroughputMonitor": {"batch_size_fn": lambda item: 16 * item.updates or 1},
    "OnExceptionCheckpoint": {"dirpath": "."},
    "GradientAccumulationScheduler": {"scheduling": {0: 2}},
    "ModelPruning": {"pruning_fn": "l1_unstructured"},
    "StochasticWeightAveraging": {"swa_lrs": 0.1},
    "TensorBoardLogger": {"save_dir": "logs"},
    "CSVLogger": {"save_dir": "logs"},
}
UPDATES = {"max_steps": 16, "fast_dev_run": 2}


def test_the_tables_have_a_row_for_everything():
    arguments = list(inspect.signature(pl.Trainer).parameters)
    assert sorted(x for x, _ in ROWS) == sorted([*arguments, *callbacks.__all__, *loggers.__all__])


def arguments_for(name):
    if name in callbacks.__all__:
        return {"callbacks": getattr(callbacks, name)(**NEEDS.get(name, {}))}
    if name in loggers.__all__:
        # Those that need a package or an account stand for any logger; see `test_loggers.py`.
        return {"logger": getattr(loggers, name)(**NEEDS[name]) if name in NEEDS else Notebook()}
    value = VALUES.get(name, 2)
    return {name: value() if isinstance(value, type) else value}


def fitted(**arguments):
    pl.seed_everything(0, verbose=False)
    model, trainer = small_dqn(), rl.Trainer(**{"accelerator": "cpu"} | arguments)
    pace = {"warmup_steps": 64, "steps_per_round": 16, "batch_size": 16, "test_episodes": 1}
    trainer.fit(model, datamodule=(data := rl.RLDataModule("CartPole-v1", total_steps=112, **pace)))
    return model, trainer, data


@pytest.fixture(scope="module")
def plain_weights(tmp_path_factory):
    return fitted(run_dir=tmp_path_factory.mktemp("plain"))[0].state_dict()


@pytest.fixture(autouse=True)
def _torch_flags_put_back():
    yield
    torch.use_deterministic_algorithms(False)
    torch.backends.cudnn.benchmark = False


@pytest.mark.parametrize("name", [name for name, status in ROWS if status == "works"])
def test_what_works_changes_nothing_of_the_run_that_it_should_not(name, plain_weights):
    model, trainer, data = fitted(**arguments_for(name))
    assert model.clock.updates == UPDATES.get(name, 32)
    if name not in (*UPDATES, "precision"):
        torch.testing.assert_close(model.state_dict(), plain_weights, rtol=0, atol=0)
    if name.startswith("limit_") or name == "inference_mode":
        assert trainer.test(model, datamodule=data, verbose=False)[0]["test/return"] > 0
        assert trainer.validate(model, datamodule=data, verbose=False)[0]["validation/return"] > 0


@pytest.mark.parametrize("name", [name for name, status in ROWS if status == "refused"])
def test_what_is_refused_is_named_before_anything_is_written(name):
    with pytest.raises(rl.UsageError, match=rf"{name}.* is not supported: \w"):
        fitted(**arguments_for(name))
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"strategy": "ddp_notebook", "devices": 2}, "Use ddp from a script"),
        ({"strategy": "ddp_spawn", "devices": 2}, "Use ddp from a script"),
        ({"callbacks": callbacks.Timer("00:00:01:00", "epoch")}, "interval='step'"),
        ({"callbacks": callbacks.ModelCheckpoint(save_on_exception=True)}, "half an update"),
        ({"callbacks": callbacks.ModelCheckpoint("memory://bucket")}, "a local folder"),
    ],
)
def test_so_are_the_exceptions_in_the_notes(arguments, message):
    with pytest.raises(rl.UsageError, match=message):
        fitted(**arguments)
    assert not list(Path().iterdir())


def test_apples_gpu_is_refused(monkeypatch):
    trainer = rl.Trainer(accelerator="cpu")
    trainer.strategy.accelerator = pl.accelerators.MPSAccelerator()
    with pytest.raises(rl.UsageError, match="float64"):
        refusals.check_strategy(trainer)


def test_predict_names_the_policy():
    model, trainer, data = fitted()
    with pytest.raises(rl.UsageError, match="load_policy"):
        trainer.predict(model, datamodule=data)


@pytest.mark.parametrize("make", [rl.DQN, rl.PPO, rl.PIN])
@pytest.mark.parametrize("kind", [rl.Trainer, pl.Trainer])
def test_a_fast_dev_run_makes_one_real_update_and_keeps_nothing(make, kind):
    model, own = make(), {"run_dir": "run"} if kind is rl.Trainer else {}
    trainer = kind(fast_dev_run=True, accelerator="cpu", **own)
    trainer.fit(model, datamodule=rl.RLDataModule("CartPole-v1"))
    assert model.clock.updates == 1
    assert all(x["step"] == 1 for x in trainer.optimizers[0].state.values())
    assert not list(Path().iterdir())


def test_the_twin_packages_own_callbacks_and_loggers_work_and_its_built_ins_are_refused(capsys):
    twin = pytest.importorskip("lightning.pytorch")

    class Counts(twin.Callback):
        items = 0

        def on_train_batch_end(self, *_):
            self.items += 1

    fitted(callbacks=(counts := Counts()), logger=(logger := twin.loggers.CSVLogger("logs")))
    assert (counts.items, capsys.readouterr().err) == (7, "")
    assert "eval/return" in Path(logger.log_dir, "metrics.csv").read_text()
    for arguments, line in [
        ({"callbacks": twin.callbacks.EarlyStopping("a")}, "callbacks import EarlyStopping"),
        ({"callbacks": twin.callbacks.ModelCheckpoint()}, "callbacks import ModelCheckpoint"),
        ({"strategy": twin.strategies.DDPStrategy()}, "strategies import DDPStrategy"),
    ]:
        with pytest.raises(rl.UsageError, match=f"from pytorch_lightning.{line}"):
            fitted(**arguments)
