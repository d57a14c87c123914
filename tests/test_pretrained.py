"""The shipped policies work before any training, and are as good as their README says."""

import re

import pytest

import lightning_rl as rl
from tests.support.runs import ROOT

FOLDER = ROOT / "checkpoints" / "pretrained"
LISTED = dict(
    re.findall(r"^\| `(\w+\.ckpt)` \| (-?\d+) \|", (FOLDER / "README.md").read_text(), re.M)
)
PACKAGES = {"ppo_lunarlander.ckpt": "Box2D", "w_learning_mountaincar.ckpt": "mo_gymnasium"}
PACKAGES["self_play_tictactoe.ckpt"] = "pettingzoo"


def test_all_are_listed_and_small():
    assert {path.name for path in FOLDER.glob("*.ckpt")} == set(LISTED)
    assert sum(path.stat().st_size for path in FOLDER.iterdir()) < 3e6


@pytest.mark.parametrize("name", LISTED)
def test_each_plays_as_well_as_listed(name):
    policy = rl.load_policy(FOLDER / name)
    if name in PACKAGES:
        pytest.importorskip(PACKAGES[name])
    score = policy.score(range(20))
    assert score.mean_return == pytest.approx(int(LISTED[name]), rel=0.1)
