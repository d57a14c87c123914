"""The examples, by the lines that the docs give. The new algorithm is also on the roster."""

import json
import re
import sys

import pytest

import lightning_rl as rl
from lightning_rl.cli.main import main
from tests.support import runs

EXAMPLES = runs.ROOT / "examples"


def score(capsys):
    capsys.readouterr()
    assert main(["test", "--ckpt_path", "run/best.ckpt", "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.slow
def test_the_maze_is_solved_by_a_shortest_path(capsys):
    assert (
        main(
            [
                "fit",
                "--config",
                "dqn",
                "--config",
                str(EXAMPLES / "custom_env.yaml"),
                "--run_dir",
                "run",
            ]
        )
        == 0
    )
    assert set(score(capsys)["returns"]) <= {-6, -7, -8}
    policy, cells = rl.load_policy("run/best.ckpt"), [(0, 0), (0, 1), (1, 1)]
    masks = [(row > 0, True, column > 0, True) for row, column in cells]
    assert set(policy.act_batch([{"cell": x} for x in cells], masks)) <= {1, 3}  # Down or right.


@pytest.mark.slow
def test_the_custom_network_learns(capsys):
    layer = str(EXAMPLES / "custom_network.yaml")
    assert (
        main(
            [
                "fit",
                "-c",
                "dqn_cartpole",
                "-c",
                layer,
                "--data.total_steps",
                "5000",
                "--run_dir",
                "run",
            ]
        )
        == 0
    )
    assert any("block" in name for name in runs.weight_bytes("run"))
    assert score(capsys)["mean_return"] > 100  # Random play: 22.


@pytest.mark.slow
def test_the_custom_algorithm_is_short_and_trains_on_two_devices_and_resumes():
    assert len((EXAMPLES / "custom_algorithm.py").read_text().splitlines()) < 60
    line = (
        "fit",
        *runs.SHORT,
        "--model",
        "examples.custom_algorithm.ExpectedSARSA",
        "--run_dir",
        "run",
    )
    output = runs.run_program(*line, "--trainer.devices", 2).stdout
    assert "run/last.ckpt --allow_import examples.custom_algorithm" in output
    resume = (
        "fit",
        "--ckpt_path",
        "run/last.ckpt",
        "--allow_import",
        "examples",
        "--data.total_steps",
        704,
    )
    assert runs.run_program(*resume).stderr == ""
    assert runs.clock("run")["updates"] == 10 * 8


@pytest.mark.slow
def test_the_batched_simulator_is_learned_and_exported(capsys):
    layer = str(EXAMPLES / "batched_env.yaml")
    assert main(["fit", "-c", "ppo", "-c", layer, "--run_dir", "run"]) == 0
    assert score(capsys)["docked"] >= 0.9
    pytest.importorskip("onnxscript")
    assert main(["export", "--ckpt_path", "run/last.ckpt", "--out", "docking.onnx"]) == 0
    assert "[batch, 4]" in capsys.readouterr().out


@pytest.mark.slow
def test_the_battery_goes_from_its_prices_to_onnx_without_this_package(capsys):
    pytest.importorskip("onnxscript")
    python = {"program": [sys.executable, "-X", "importtime", "-m"]}
    runs.run_program("examples.battery.make_prices", **python)
    line = ("fit", "-c", "ppo", "-c", str(EXAMPLES / "battery/config.yaml"), "--run_dir", "run")
    assert main([*line, "--data.total_steps", "20000", "--evaluation.episodes", "3"]) == 0
    assert main(["export", "--ckpt_path", "run/best.ckpt", "--out", "battery.onnx"]) == 0
    served = runs.run_program("examples.battery.serve", "battery.onnx", **python)
    assert not re.search(r"\| +(lightning_rl|torch)$", served.stderr, re.M)
    profit = float(served.stdout.split()[1].replace(",", ""))
    held_out = {"kwargs": {"csv": "prices_held_out.csv"}}
    score = rl.load_policy("run/best.ckpt").score(range(50), env=held_out)
    assert profit == pytest.approx(score.mean_return, abs=5)
    assert profit > 20_000  # Doing nothing earns 0.
