"""The reference names every public name, and its examples run."""

import doctest
import re
import shutil

import gymnasium as gym
import numpy as np
import pytest
import torch

import lightning_rl as rl
from tests.support.runs import ROOT


def test_each_public_name_is_in_the_reference():
    pages = "".join(path.read_text() for path in (ROOT / "docs/api").iterdir())
    assert sorted(re.findall(r"^::: lightning_rl\.(\w+)$", pages, re.M)) == sorted(rl.__all__)


@pytest.mark.parametrize("name", rl.__all__)
def test_each_public_name_has_an_example_that_runs(name, capsys):
    text = getattr(rl, name).__doc__
    examples = doctest.DocTestParser().get_examples(text)
    assert examples
    if "ale_py" in text:
        pytest.importorskip("ale_py")
    shutil.copytree(ROOT / "checkpoints/pretrained", "checkpoints/pretrained")
    names = {"gym": gym, "np": np, "rl": rl, "torch": torch}
    for example in examples:
        capsys.readouterr()
        exec(compile(example.source, name, "single"), names)
        assert not example.want or capsys.readouterr().out == example.want


@pytest.mark.parametrize("page", ["README.md", "CONTRIBUTING.md"])
def test_links_resolve_on_the_pages_outside_the_site(page):
    targets = re.findall(r'(?:\]\(|src=")(?!http)([^)"#]+)', (ROOT / page).read_text())
    assert targets
    assert [x for x in targets if not (ROOT / x).exists()] == []
