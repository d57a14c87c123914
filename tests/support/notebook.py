"""Runs a notebook's cells in IPython, and prints what they displayed as JSON on its last line.

It is a program, since a shell takes the place of `__main__` in its process.
"""

import json
import re
import sys
from pathlib import Path

from IPython.core.interactiveshell import InteractiveShell

shown = []
shell = InteractiveShell.instance(ipython_dir=".ipython")
shell.display_pub.publish = lambda data, *_, transient=None, update=False, **__: shown.append(
    {"data": data, "id": (transient or {}).get("display_id"), "update": update}
)
for cell in json.loads(Path(sys.argv[1]).read_text())["cells"]:
    if cell["cell_type"] == "code":
        source = re.sub(r"steps=\d+_000", "steps=200", "".join(cell["source"]))
        shell.run_cell(source).raise_error()
print("\n" + json.dumps(shown))
