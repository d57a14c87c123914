import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support import runs


@pytest.mark.slow
def test_a_wheel_holds_the_configs_and_trains_from_an_empty_folder(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path / "dist"]
    subprocess.run(build, cwd=runs.ROOT, check=True)
    (wheel,) = Path("dist").iterdir()
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall("site")
    shipped = {path.name for path in Path("site/lightning_rl/configs").iterdir()}
    assert shipped == set(os.listdir(runs.ROOT / "configs"))

    Path("empty").mkdir()
    line = ("fit", "--config", "dqn_cartpole", "--data.total_steps", 100)
    installed = {"program": (*runs.FRESH, "-m", "lightning_rl"), "cwd": "empty"}
    runs.run_program(*line, env={"PYTHONPATH": str(tmp_path / "site")}, **installed)
    assert len(list(Path("empty").glob("checkpoints/*/best.ckpt"))) == 1
