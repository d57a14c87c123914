"""Whether a person is at a prompt, whose process holds more than the run."""

import sys
from typing import Any


def ipython_shell() -> Any:
    """Return the running shell, or None. IPython is never imported for it."""
    ipython = sys.modules.get("IPython")
    return ipython and ipython.get_ipython()


def is_interactive() -> bool:
    return hasattr(sys, "ps1") or ipython_shell() is not None


def is_notebook() -> bool:
    """IPython in a terminal shows no HTML."""
    shell = ipython_shell()
    return shell is not None and "text/html" in shell.display_formatter.active_types
