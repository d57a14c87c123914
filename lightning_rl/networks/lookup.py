"""Linear layers that also take a one-hot input as its index, and then only look a row up."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_rl.system.transfers import is_on_host

# BLAS makes so few columns from so many numbers four times as fast if they are its rows.
_FEW_OUTPUTS, _MANY_INPUTS = 8, 2**14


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
    members, inputs, outputs = weight.shape
    if not is_index(x):
        if is_on_host(x) and outputs < _FEW_OUTPUTS and x.shape[1] * inputs >= _MANY_INPUTS:
            return torch.baddbmm(bias.mT, weight.mT.contiguous(), x.mT).mT
        return torch.baddbmm(bias, x, weight)
    firsts = torch.arange(members, device=x.device)[:, None] * inputs
    return F.embedding(x + firsts, weight.flatten(0, 1)) + bias
