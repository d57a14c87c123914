"""Ray only ever starts in a network namespace of its own. Checks share their cluster."""

import importlib.util
import json
import shutil
import subprocess
import sys

import pytest

from tests.support import runs

ISOLATED = ("unshare", "--map-root-user", "--net")


def can_isolate():
    return shutil.which("unshare") and not subprocess.run([*ISOLATED, "true"]).returncode


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs the extra ray")
@pytest.mark.parametrize(
    "checks", [("refusals", "local"), ("sweep", "tune", "lost_node")], ids="-".join
)
def test_ray_gives_the_same_run_survives_a_lost_node_and_keeps_to_itself(checks, tmp_path):
    if not can_isolate():
        pytest.skip("needs a network namespace")
    program = (*ISOLATED, sys.executable, "-m", "tests.support.programs.on_ray")
    result = runs.finish(runs.start(*checks, program=program), timeout=3000)
    assert result.returncode == 0, result.stderr
    outcomes = json.loads((tmp_path / "outcomes.json").read_text())
    assert outcomes == dict.fromkeys(checks), "\n".join(filter(None, outcomes.values()))
