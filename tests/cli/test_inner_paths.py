"""A stored config or checkpoint may name a public class by where any release kept it."""

from pathlib import Path

import pytest
import torch
import yaml

import lightning_rl as rl
from lightning_rl.cli.main import main
from lightning_rl.settings.class_paths import import_path
from tests.support import runs, stored_runs

SCALE = {"class_path": "lightning_rl.envs.gone.ScaleReward", "init_args": {"divisor": 2}}


@pytest.mark.parametrize(
    "path",
    [
        "lightning_rl.algorithms.dqn.DQN",
        "lightning_rl.algorithms.pin.PIN",
        "lightning_rl.training.evaluator.Evaluator",
        "lightning_rl.training.reporting.evaluator.Evaluator",
        "lightning_rl.training.losses.LossSpec",
    ],
)
def test_an_inner_path_gives_the_public_class(path):
    assert import_path("key", path) is getattr(rl, path.rpartition(".")[2])


def test_a_name_that_is_not_public_keeps_its_path():
    assert import_path("key", "lightning_rl.networks.mlp.in_float32").__name__ == "in_float32"
    with pytest.raises(rl.UsageError, match=r"cannot import 'lightning_rl\.gone'"):
        import_path("key", "lightning_rl.gone.Learner")


def test_a_config_is_read_with_public_paths(capsys):
    config = {
        "model": {"class_path": "lightning_rl.algorithms.gone.DQN"},
        "data": {
            "env": {"id": "CartPole-v1", "wrappers": [SCALE]},
            "buffer": {"class_path": "lightning_rl.buffers.prioritized.PrioritizedReplayBuffer"},
        },
        "trainer": {"callbacks": [{"class_path": "lightning_rl.training.collector.Collector"}]},
    }
    Path("mine.yaml").write_text(yaml.safe_dump(config))
    assert main(["fit", "--config", "mine.yaml", "--print_config"]) == 0
    printed = capsys.readouterr().out
    for name in ("DQN", "ScaleReward", "PrioritizedReplayBuffer", "Collector"):
        assert f"class_path: lightning_rl.{name}\n" in printed


@pytest.mark.parametrize("by_script", [False, True])
def test_a_checkpoint_with_inner_paths_opens_and_resumes(by_script):
    stored_runs.unpack("own_buffer")
    checkpoint = torch.load("run/last.ckpt", weights_only=True)
    info = checkpoint["lightning_rl"]
    info["algorithm"] = info["config"]["model"]["class_path"] = "lightning_rl.algorithms.gone.DQN"
    info["env"]["wrappers"] = info["config"]["data"]["env"]["wrappers"] = [SCALE]
    torch.save(checkpoint, "run/last.ckpt")
    assert type(rl.load_policy("run/last.ckpt").module) is rl.DQN
    if by_script:
        data = rl.RLDataModule(rl.EnvConfig("CartPole-v1", wrappers=[SCALE]), total_steps=224)
        rl.Trainer(logger=False).fit(rl.DQN(), datamodule=data, ckpt_path="run/last.ckpt")
    else:
        rl.resume("run", total_steps=224)
    info = runs.checkpoint("run")["lightning_rl"]
    assert info["clock"]["steps"] == 224
    assert info["env"]["wrappers"][0]["class_path"] == "lightning_rl.ScaleReward"
