"""Float32 products through oneDNN, on processors where torch's BLAS is at half their rate.

The choice goes by the processor and the shapes, and never by a timing, so a resume stays exact.
"""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor

# In a smaller product, oneDNN's set-up costs more than it saves.
_FEWEST_MULTIPLICATIONS = 2**21


def best_library(
    parameters: Iterable[Tensor], rows: int
) -> Callable[[], AbstractContextManager[None]]:
    """Return a context for updates of these weights, on minibatches of `rows`."""
    sizes = [math.prod(x.shape[-2:]) for x in parameters if x.is_cpu and x.ndim > 1]
    is_wide = rows * max(sizes, default=0) >= _FEWEST_MULTIPLICATIONS
    return through_onednn if is_wide and prefers_onednn() else nullcontext


@functools.cache
def prefers_onednn() -> bool:
    """MKL uses AVX-512 only on Intel's processors. Only AMD's have SSE4a, and VP2 came in Zen 5."""
    has: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    return bool(has.get("sse4a") and has.get("avx512_vp2intersect")) and _keeps_every_bit()


@contextmanager
def through_onednn() -> Iterator[None]:
    """Torch hands products to oneDNN when it may round to bf16, which it does only with AMX.

    That covers every product, of any layer, eager or compiled, forward or backward.
    """
    settings = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, settings.fp32_precision = settings.fp32_precision, "bf16"
    try:
        yield
    finally:
        settings.fp32_precision = before


def _keeps_every_bit() -> bool:
    numbers = torch.full((256, 256), 1 + 2**-23)
    with through_onednn():
        return torch.equal(numbers @ torch.eye(256), numbers)
