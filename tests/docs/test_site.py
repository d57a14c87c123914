"""The manual's page of examples, as it is written and as it is built."""

import ast
import html
import re
from pathlib import Path

import pytest

from tests.support.runs import ROOT

PAGE = (ROOT / "docs/examples.md").read_text()
INCLUDED = re.findall(r"^--8<--\n(\S+)\n--8<--$", PAGE, re.M)


def test_no_include_reads_as_python_which_the_formatter_would_rewrite():
    for page in (ROOT / "docs").rglob("*.md"):
        for block in re.findall(r"^```python.*\n(--8(?s:.*?))^```", page.read_text(), re.M):
            with pytest.raises(SyntaxError):
                ast.parse(block)
    assert len(INCLUDED) == PAGE.count("```") / 2


def test_the_built_page_shows_each_file_and_links_to_it(monkeypatch, tmp_path):
    pytest.importorskip("mkdocs")
    from mkdocs.commands.build import build
    from mkdocs.config import load_config

    monkeypatch.chdir(ROOT)
    others = "*.md\n!examples.md"  # Building them takes long.
    build(load_config(site_dir=str(tmp_path), plugins=[], exclude_docs=others))
    built = (tmp_path / "examples.html").read_text()
    shown = html.unescape(re.sub(r"<[^>]+>", "", built))
    for name in INCLUDED:
        assert Path(name).read_text().strip() in shown
        assert f'href="{name}"' in built
        assert (tmp_path / name).read_text() == Path(name).read_text()
