"""GPU kernels that give the same sums every time, without which no resume is exact."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def deterministic_kernels(device: torch.device, settings: Mapping[str, Any]) -> Iterator[None]:
    """Use them within a block, unless the Trainer's own `settings` have made the choice."""
    if device.type != "cuda" or "deterministic" in settings or settings.get("benchmark"):
        yield
        return
    cudnn = torch.backends.cudnn
    cudnn_before = cudnn.deterministic, cudnn.benchmark
    was_on = torch.are_deterministic_algorithms_enabled()
    only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    cudnn.deterministic, cudnn.benchmark = True, False
    # A user's layer that has no such kernel should still train. Torch then names it.
    torch.use_deterministic_algorithms(True, warn_only=only_warned or not was_on)
    try:
        yield
    finally:
        cudnn.deterministic, cudnn.benchmark = cudnn_before
        torch.use_deterministic_algorithms(was_on, warn_only=only_warned)
