"""Costs of every run that change no result, and that thousands of tiny runs would add up."""

import functools
import gc
import os

from lightning_fabric.utilities import registry


def cut():
    os.fsync = os.fstat  # Only a power cut could tell. A closed file still fails.
    # Each Trainer looks through every installed package for callbacks.
    registry.entry_points = functools.cache(registry.entry_points)


def keep_onnx_operators():
    """Each export would read the source of every operator again."""
    from torch.onnx._internal.exporter._registration import onnxscript_apis

    onnxscript_apis.get_torchlib_ops = functools.cache(onnxscript_apis.get_torchlib_ops)


def spare_lasting_objects():
    """Keep all that has been imported out of garbage collections, and make those rarer."""
    gc.freeze()
    gc.set_threshold(20_000)
