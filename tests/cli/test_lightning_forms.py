"""The command lines that people know from LightningCLI."""

import json
from pathlib import Path

import pytest
import yaml

import lightning_rl as rl
from lightning_rl.cli.main import main
from tests.support import runs
from tests.support.runs import SHORT


@pytest.fixture
def printed(capsys):
    def config(*flags, how="--print_config"):
        assert main(["fit", "--config", "dqn", *flags, how]) == 0
        return yaml.safe_load(capsys.readouterr().out)

    return config


def test_callbacks_are_appended_and_built_up_flag_by_flag(printed):
    Path("more.yaml").write_text("trainer:\n  callbacks+: {class_path: LearningRateMonitor}\n")
    callbacks = printed(
        *("--config", "more.yaml", "--trainer.callbacks+=EarlyStopping"),
        *("--trainer.callbacks.monitor=eval/return", "--trainer.callbacks.patience", "5"),
        *("--trainer.callbacks+", "pytorch_lightning.callbacks.Timer"),
    )["trainer"]["callbacks"]
    names = [x["class_path"].rpartition(".")[2] for x in callbacks]
    assert names == ["LearningRateMonitor", "EarlyStopping", "Timer"]
    assert {"monitor": "eval/return", "patience": 5}.items() <= callbacks[1]["init_args"].items()


def test_any_list_can_be_appended_to(printed):
    config = printed("--model.hidden_sizes", "[4]", "--model.hidden_sizes+=8")
    assert config["model"]["init_args"]["hidden_sizes"] == [4, 8]


def test_a_logger_and_a_saver_by_flags_train_and_resume():
    line = ("--trainer.logger", "CSVLogger", "--trainer.logger.save_dir", "logs")
    line += ("--trainer.callbacks+=ModelCheckpoint", "--trainer.callbacks.monitor", "eval/return")
    line += ("--trainer.callbacks.save_top_k", "3", "--run_dir", "run")
    assert main(["fit", *SHORT, *line]) == 0
    assert main(["fit", "--ckpt_path", "run/last.ckpt", "--data.total_steps", "1000"]) == 0
    assert len(list(Path("logs").rglob("metrics.csv"))) == 2
    assert len(list(Path("run/checkpoints").iterdir())) == 3


def test_a_printed_config_may_skip_nulls_and_defaults(printed):
    whole, brief = printed(), printed(how="--print_config=skip_default")
    assert "null" in yaml.dump(whole)
    assert "null" not in yaml.dump(printed(how="--print_config=skip_null"))
    assert "n_step" not in brief["model"]["init_args"]
    Path("brief.yaml").write_text(yaml.dump(brief))
    assert printed("--config", "brief.yaml") == whole


@pytest.mark.parametrize(
    ("flags", "word"),
    [
        (["--model.help", "PPO"], "gae_lambda"),
        (["--model.help=lightning_rl.SAC"], "target_entropy"),
        (["--config", "dqn", "--model.help"], "dueling"),
        (["--model.help"], "gamma"),
        (["--data.help"], "warmup_steps"),
        (["--trainer.logger.help", "CSVLogger"], "save_dir"),
        (["--trainer.callbacks.help", "EarlyStopping"], "patience"),
    ],
)
def test_help_on_a_class(flags, word, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["fit", *flags])
    assert word in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--optimizer", "Adam", "--optimizer.lr", "0.1"], "model.optimizer"),
        (["--lr_scheduler", "StepLR"], "model.lr a schedule"),
        (["--print_config=comments"], "--help_settings"),
        (["--trainer.callbacks+=Nothing"], "Nothing"),
        (["--trainer.logger", "CSVLogger", "--trainer.logger.folder", "a"], "folder"),
        (["--trainer.callbacks+=lightning.pytorch.callbacks.Timer"], "pytorch_lightning.callbacks"),
        (
            ["--trainer.callbacks", "[{class_path: lightning.pytorch.callbacks.Timer}]"],
            "pytorch_lightning.callbacks",
        ),
    ],
)
def test_a_form_that_cannot_work_names_what_does(flags, words, capsys):
    assert main(["fit", *SHORT, *flags]) == 2
    assert words in capsys.readouterr().err


def test_test_and_validate_take_configs_and_keys(capsys):
    def report(*line):
        capsys.readouterr()
        assert main([*line, "--ckpt_path", "run/best.ckpt", "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    assert main(["fit", *SHORT, "--run_dir", "run"]) == 0
    some = ("--episodes", "3", "--seed", "5")
    assert report("test", "--config", "run/config.yaml", *some) == report("test", *some)
    assert report("test", "--data.env.kwargs.max_episode_steps", "4")["lengths"] == [4] * 10
    logger = ("--trainer.logger", "CSVLogger", "--trainer.logger.save_dir", "logs")
    seeds = rl.RLDataModule("CartPole-v1").episode_seeds("validation", 2)
    expected = rl.load_policy("run/best.ckpt").score(seeds).returns
    assert report("validate", "--data.test_episodes", "2", *logger)["returns"] == expected
    assert "validation/return" in next(Path("logs").rglob("metrics.csv")).read_text()
    assert main(["test", "--ckpt_path", "run/best.ckpt", "--data.env.id", "Acrobot-v1"]) == 2
    assert "They must agree" in capsys.readouterr().err


@pytest.mark.parametrize("stored", ["format_1", "format_2/job"])
def test_so_they_do_for_a_stored_run(stored, capsys):
    path = runs.ROOT / "tests/training" / stored / "best.ckpt"
    if "job" in stored:
        pytest.importorskip("bsuite")
    assert main(["validate", "--ckpt_path", str(path), "--episodes", "3", "--json"]) == 0
    seeds = rl.RLDataModule("CartPole-v1").episode_seeds("validation", 3)
    found, expected = json.loads(capsys.readouterr().out), rl.load_policy(path).score(seeds)
    assert (found["returns"], found["lengths"]) == (expected.returns, expected.lengths)
