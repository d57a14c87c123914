"""What the manual tells a reader to type is run, on small budgets."""

import doctest
import itertools
import re
import shlex
import shutil
import sys
import tomllib
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

import lightning_rl as rl
from lightning_rl.cli.main import main
from tests.support.runs import ROOT

BLOCK = re.compile(r'^```(\w+)(?: title="(.+)")?\n((?s:.*?))^```', re.M)
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]


def run_line(words, budgets):
    """Installing and serving are not run, but what they name must exist."""
    match words:
        case ["lightning-rl", "fit", *rest] if "--data.dataset" in rest:
            assert main(["fit", *rest, "--data.total_updates=32"]) == 0
        case ["lightning-rl", "fit", *rest]:
            assert main(["fit", *rest, f"--data.total_steps={next(budgets)}"]) == 0
        case ["lightning-rl", *rest]:
            assert main(rest) == 0
        case ["python3", "bootstrap.py", command, *extras]:
            assert command in ("train", "test", "install")
            assert set(extras) <= EXTRAS.keys()
        case ["tensorboard", "--logdir", folder]:
            assert any(Path(folder).rglob("events.out.tfevents.*"))
        case _:
            assert words == ["source", ".venv/bin/activate"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    ["README.md", "docs/tutorial.md", "docs/from-stable-baselines3.md", "docs/logged-data.md"],
)
def test_every_block_of_a_page_runs(page, monkeypatch):
    pytest.importorskip("onnxscript")
    monkeypatch.setattr(sys, "path", [str(Path.cwd()), *sys.path])
    shutil.copytree(ROOT / "checkpoints/pretrained", "checkpoints/pretrained")
    blocks, budgets = BLOCK.findall((ROOT / page).read_text()), itertools.count(1100, 1100)
    assert blocks
    for language, file, text in blocks:
        if file:
            Path(file).write_text(text)
        elif language == "python":
            exec(re.sub(r"total_steps=[\d_]+", "total_steps=1100", text), {})
        elif language == "sh":
            for line in text.splitlines():
                run_line(shlex.split(line, comments=True), budgets)


def test_each_public_name_is_in_the_reference():
    pages = "".join(path.read_text() for path in (ROOT / "docs/api").iterdir())
    assert sorted(re.findall(r"^::: lightning_rl\.(\w+)$", pages, re.M)) == sorted(rl.__all__)


@pytest.mark.parametrize("name", rl.__all__)
def test_each_public_name_has_an_example_that_runs(name):
    text = getattr(rl, name).__doc__
    examples = doctest.DocTestParser().get_examples(text)
    assert examples
    if "ale_py" in text:
        pytest.importorskip("ale_py")
    shutil.copytree(ROOT / "checkpoints/pretrained", "checkpoints/pretrained")
    names = {"gym": gym, "np": np, "rl": rl, "torch": torch}
    for example in examples:
        exec(example.source, names)


@pytest.mark.parametrize("page", ["README.md", "CONTRIBUTING.md"])
def test_links_resolve_on_the_pages_outside_the_site(page):
    targets = re.findall(r'(?:\]\(|src=")(?!http)([^)"#]+)', (ROOT / page).read_text())
    assert targets
    assert [x for x in targets if not (ROOT / x).exists()] == []
