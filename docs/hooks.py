"""Lets a link to a file of `examples/` work both in a clone and on the built site."""

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

_ROOT = Path(__file__).parents[1]
_LINK = re.compile(r"\]\(\.\./(examples/[^)]+)\)")


def on_files(files: Files, config: Any) -> None:
    pages = "".join(page.read_text() for page in (_ROOT / "docs").glob("*.md"))
    for name in sorted(set(_LINK.findall(pages))):
        files.append(File.generated(config, name, abs_src_path=str(_ROOT / name)))


def on_page_markdown(markdown: str, **_: Any) -> str:
    return _LINK.sub(r"](\1)", markdown)
