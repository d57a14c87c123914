import csv
from pathlib import Path

import numpy as np
import pytest
import pytorch_lightning as pl
import yaml
from pytest import approx
from pytorch_lightning.loggers import CSVLogger, MLFlowLogger, TensorBoardLogger, WandbLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData
from torchmetrics import MaxMetric

import lightning_rl as rl
from lightning_rl.cli.main import main
from lightning_rl.envs.records import Episode
from tests.support import runs, tiny_envs
from tests.support.algorithms import small_dqn
from tests.support.batched import synced
from tests.support.callbacks import Notebook

CONFIG = {"model.gamma": 0.9, "data.env.id": "CartPole-v1", "evaluation.every_steps": 96}


def train(logger, *callbacks):
    evaluator = rl.Evaluator(96, 1, video=True, video_steps=3)
    callbacks = [evaluator, rl.Diagnostics(plots_every_steps=192), *callbacks]
    settings = {"total_steps": 192, "callbacks": callbacks, "trainer": {"logger": logger}}
    return runs.train(small_dqn(gamma=0.9), "CartPole-v1", **settings)


def test_any_logger_gets_the_config_the_curves_and_what_pictures_it_takes():
    run = train(logger := Notebook())
    assert CONFIG.items() <= logger.config.items()
    assert {x.partition(".")[0] for x in logger.config} == set(
        yaml.safe_load((run / "config.yaml").read_text())
    )
    assert logger.curves["eval/return"] == runs.curves(run)["eval/return"]
    assert {("video", "eval/video", 96), ("image", "plots/returns", 192)} <= set(logger.media)


def test_a_csv_log_is_written_as_the_run_goes():
    class Reads(pl.Callback):
        def on_train_batch_start(self, trainer, module, *_):
            if module.clock.steps == 112:
                self.text = Path(trainer.log_dir, "metrics.csv").read_text()

    run = train(logger := CSVLogger("logs"), reads := Reads())
    assert "eval/return" in reads.text
    with Path(logger.log_dir, "metrics.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["eval/return"]]
    assert [(int(x["step"]), float(x["eval/return"])) for x in rows] == runs.curves(run)[
        "eval/return"
    ]
    assert (
        CONFIG.items() <= yaml.safe_load(Path(logger.log_dir, "hparams.yaml").read_text()).items()
    )


def test_tensorboards_hparams_tab_has_the_config_and_the_score():
    run = train(theirs := TensorBoardLogger("logs"))
    for folder in (run, theirs.log_dir):
        contents = EventAccumulator(str(folder)).Reload().PluginTagToContent("hparams")
        experiment, start = (
            HParamsPluginData.FromString(contents[f"_hparams_/{tag}"])
            for tag in ("experiment", "session_start_info")
        )
        assert start.session_start_info.hparams["model.gamma"].number_value == 0.9
        assert experiment.experiment.metric_infos[0].name.tag == "eval/return"
        assert [step for step, _ in runs.curves(folder)["eval/return"]] == [96, 192]
        assert "eval/video" in runs.pictures(folder)


def test_a_callback_may_write_to_the_runs_log_before_training():
    class Early(pl.Callback):
        def setup(self, trainer, *_, **__):
            trainer.logger.experiment.add_scalar("early", 3, 0)

    assert runs.curves(train(None, Early()))["early"] == [(0, 3)]
    assert len(list(Path("checkpoints").iterdir())) == 1


@pytest.mark.slow
def test_mlflow_with_a_local_store(monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    pytest.importorskip("mlflow")
    run = train(logger := MLFlowLogger(save_dir=str(Path("mlruns").resolve())))
    client, name = logger.experiment, logger.run_id
    assert {k: str(x) for k, x in CONFIG.items()}.items() <= client.get_run(
        name
    ).data.params.items()
    history = client.get_metric_history(name, "eval/return")
    assert [(x.step, x.value) for x in history] == runs.curves(run)["eval/return"]
    assert len(client.list_artifacts(name, "eval/video")) == 2


@pytest.mark.slow
def test_weights_and_biases_offline(monkeypatch):
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    wandb = pytest.importorskip("wandb")
    try:
        train(logger := WandbLogger(offline=True, save_dir="."))
        assert CONFIG.items() <= dict(logger.experiment.config).items()
        assert logger.experiment.summary["trainer/global_step"] == 192
    finally:
        wandb.finish()
    assert {".gif", ".png"} <= {path.suffix for path in Path("wandb").rglob("*")}


def test_the_episode_metrics_by_hand():
    episodes = [Episode(float(x), 2 * abs(x)) for x in (100, 1, 2, 3, 4, 5, 6, -51)]
    episodes[:3] = [
        Episode(x.total, x.length, details={"success_rate": x.total > 1}) for x in episodes[:3]
    ]
    expected = {rl.MeanReturn: 8.75, rl.MeanLength: 43, rl.InterquartileMean: 3.5}
    for cls, value in (expected | {rl.SuccessRate: 2 / 3}).items():
        metric = cls()
        metric.update(episodes[:5]), metric.update(episodes[5:])
        assert metric.compute() == approx(value)
    assert rl.SuccessRate()(episodes[3:]).isnan()


class Spread(rl.EpisodeMetric):
    def reduce(self, values):
        return values.max() - values.min()


def test_users_add_metrics_to_episodes_and_evaluations_and_resume_exactly():
    def run(name, *others):
        log = rl.TrainingLog(160, metrics={"best": MaxMetric(), "spread": Spread})
        callbacks = [log, rl.Evaluator(160, 4, metrics={"spread": Spread()}), *others]
        settings = {"total_steps": 320, "run_dir": name, "ckpt_path": "last"}
        return runs.train(small_dqn(), "CartPole-v1", callbacks=callbacks, **settings)

    run("stopped", runs.StopAfter(15))
    runs.assert_same_run(run("straight"), run("stopped"))
    last = {tag: points[-1][1] for tag, points in runs.curves("straight").items()}
    returns = [row["return"] for row in runs.episodes("straight") if row["step"] > 160]
    assert (last["episode/best"], last["episode/spread"]) == (max(returns), np.ptp(returns))
    seeds = rl.RLDataModule("CartPole-v1").episode_seeds("evaluation", 4)
    returns = sorted(rl.load_policy("straight/last.ckpt").score(seeds).returns)
    assert (last["eval/spread"], last["eval/return_iqm"]) == (
        np.ptp(returns),
        np.mean(returns[1:3]),
    )


def test_a_metric_by_flag_is_kept_for_a_resume():
    line = ("fit", *runs.SHORT, "--logging.metrics.best", "torchmetrics.MaxMetric")
    assert main([*line, "--run_dir", "run"]) == 0
    assert main(["fit", "--ckpt_path", "run/last.ckpt", "--data.total_steps", "800"]) == 0
    assert runs.curves("run")["episode/best"][-1][0] == 800


class Succeeds(tiny_envs.TwoLoops):
    def info(self):
        return {"is_success": self.coin == 0 and self.time == 3}


@pytest.mark.parametrize("mode", [None, "NextStep", "SameStep"])
def test_is_success_gives_the_success_rate(mode):
    env = (lambda: synced(2, Succeeds, mode, limit=3)) if mode else lambda: Succeeds(limit=3)
    run = runs.train(small_dqn(), env, total_steps=96, callbacks=[rl.Evaluator(999, 8)])
    last = {tag: points[-1][1] for tag, points in runs.curves(run).items()}
    for group in ("episode", "eval"):
        assert 0 < last[f"{group}/success_rate"] == approx(last[f"{group}/return"] / 3)
