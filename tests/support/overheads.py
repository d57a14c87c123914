"""Costs of every run that change no result, and that thousands of tiny runs would add up."""

import functools
import gc
import os

from lightning_fabric.utilities import registry


def cut():
    os.fsync = os.fstat  # Only a power cut could tell. A closed file still fails.
    # Each Trainer looks through every installed package for callbacks.
    registry.entry_points = functools.cache(registry.entry_points)


def spare_lasting_objects():
    """Keep all that has been imported out of garbage collections, and make those rarer."""
    gc.freeze()
    gc.set_threshold(20_000)
