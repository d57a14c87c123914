"""Linear layers that also take a one-hot input as its index, and then only look a row up."""

import torch
import torch.nn.functional as F
from torch import Tensor


def is_index(x: Tensor) -> bool:
    return x.dtype == torch.int64


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`F.linear` of features [B, inputs] or indices [B], with `weight` [outputs, inputs]."""
    if not is_index(x):
        return F.linear(x, weight, bias)
    # Each has the same gradient every time on its own device only.
    rows = weight.index_select(1, x).T.contiguous() if x.is_cpu else weight.T[x]
    return rows if bias is None else rows + bias


def batched_linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """K layers on features [K, B, inputs] or indices [K, B], with `weight` [K, inputs, outputs]."""
    if not is_index(x):
        return torch.baddbmm(bias, x, weight)
    members, inputs, _ = weight.shape
    firsts = torch.arange(members, device=x.device)[:, None] * inputs
    return F.embedding(x + firsts, weight.flatten(0, 1)) + bias
