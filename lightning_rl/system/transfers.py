"""Copies between the host and a GPU, made so that the host waits as seldom as it can."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


def is_on_host(tensor: Tensor) -> bool:
    """Whether its numbers are at hand for a loop over an array. In a traced graph they are not."""
    return tensor.is_cpu and not (torch.compiler.is_compiling() or torch.jit.is_tracing())


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """From pinned memory, a copy need not wait for the work that is queued on the GPU."""
    if device.type != "cuda":
        return tensor.to(device)
    return tensor.pin_memory().to(device, non_blocking=True)


def fetch(tensors: Sequence[Tensor]) -> list[np.ndarray]:
    """Return tensors of one dtype as arrays. From a GPU they cross together, in one wait."""
    if tensors[0].is_cpu:
        return [tensor.numpy(force=True) for tensor in tensors]
    flat = torch.cat([tensor.flatten() for tensor in tensors]).numpy(force=True)
    parts = np.split(flat, np.cumsum([tensor.numel() for tensor in tensors[:-1]], dtype=int))
    return [part.reshape(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]


def fetch_any(tensors: Sequence[Tensor]) -> list[np.ndarray]:
    """`fetch` for any dtypes. Floats that NumPy lacks become float32."""
    tensors = [x.float() if x.dtype == torch.bfloat16 else x for x in tensors]
    if (device := next((x.device for x in tensors if not x.is_cpu), None)) is None:
        return fetch(tensors)
    moved = (send(x, device) if x.is_cpu else x for x in tensors)
    raw = fetch([x.contiguous().view(-1).view(torch.uint8) for x in moved])
    return [
        part.copy().view(str(x.dtype).removeprefix("torch.")).reshape(x.shape)
        for part, x in zip(raw, tensors, strict=True)
    ]
