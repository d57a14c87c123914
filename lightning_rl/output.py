"""Printing that a closed pipe cannot break."""

import os
import sys


def say(text: str) -> None:
    """Print a line. A reader that has left, as `| head` does, is no reason to lose a run."""
    try:
        print(text, flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
