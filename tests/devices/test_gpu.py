"""The GPU's path: on a real one if there is one, and else on an emulation."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import lightning_rl as rl
from tests.support import runs, tiny_envs
from tests.support.algorithms import small_dqn
from tests.support.features import FEATURES
from tests.support.on_a_gpu import CASES


def built_emulation():
    home, source = Path(torch.__file__).parent, runs.ROOT / "tests/support/emulated_gpu/device.cpp"
    line = ["c++", "-std=c++20", "-shared", "-fPIC", f"-I{home}/include", source, "-o", "device.so"]
    line += [f"-L{home}/lib", f"-Wl,-rpath,{home}/lib", "-lc10", "-ltorch_cpu"]
    subprocess.run(line, check=True)
    return Path("device.so").resolve()


@pytest.mark.slow
@pytest.mark.long
@runs.needs_compiler
def test_every_algorithm_trains_resumes_and_waits_once_an_item():
    if not torch.cuda.is_available() and (torch.version.cuda or sys.platform != "linux"):
        pytest.skip("the emulation needs torch's CPU build for Linux")
    emulation = [] if torch.cuda.is_available() else [built_emulation()]
    result = runs.run_program("-m", "tests.support.on_a_gpu", *emulation, program=runs.FRESH)
    report = json.loads(Path("report.json").read_text())
    for case in CASES | FEATURES:
        found = report[case]
        assert found.get("updates"), found.get("error")
        assert (len(found["training_step"]), len(found["act"]) <= 1) == (1, True), (case, found)
        assert rl.load_policy(f"{case}/last.ckpt").score([0], 3).lengths[0] > 0
    assert isinstance(report["simulator"], list), report["simulator"]
    straight, evaluated, resumed = report["simulator"]
    assert straight == evaluated == resumed and len({x["return"] for x in straight}) > 20
    for found in report["rollouts"]:  # The rollout, its values, those after it, and the updates.
        assert len(found.get("waits", ())) == 4, found
    # Entities are known to need the host. Others show it in the first of each round's 8 ticks.
    assert report["drawn_ahead"] == [0, 2 * (8 + 1)]
    assert not report["left_deterministic"]
    assert report["auto"] == ["cpu", "cuda", "cuda"]
    assert "cpu, 32-true) on CartPole-v1" in result.stdout
    assert "cuda:0, 32-true) on Pendulum-v1" in result.stdout


@pytest.mark.slow
@pytest.mark.long
@runs.needs_compiler
def test_compiled_training_learns_from_pixels_on_the_best_device():
    env = rl.EnvConfig(factory=tiny_envs.Guess, kwargs={"space": "hwc"})
    trainer = {"accelerator": "auto", "precision": "bf16-mixed"}
    runs.train(model := small_dqn(compile=True), env, updates_per_round=1, trainer=trainer)
    pictures = torch.stack([torch.from_numpy(tiny_envs.picture(coin)) for coin in (0, 1)])
    assert model.greedy_actions(pictures.numpy(), None).tolist() == [0, 1]
