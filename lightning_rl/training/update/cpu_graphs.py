"""Rewrites that make a compiled graph faster on a CPU. They go by shapes, so they suit any network.

Importing this is slow, since it loads Inductor.
"""

from typing import Any

import torch
from torch import Tensor, fx
from torch._inductor import inductor_prims
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files
from torch._inductor.pattern_matcher import (
    CallFunctionVarArgs,
    Match,
    PatternMatcherPass,
    register_graph_pattern,
)

aten = torch.ops.aten
# BLAS pads a side shorter than a vector register, and then runs at a tenth of its speed.
_THIN = 8


def inductor_options() -> dict[str, Any]:
    return {
        "cpp_wrapper": True,
        # These three halve a first compile. The wrapper only calls kernels, so it needs no tuning.
        "cpp_wrapper_build_separate": True,
        "cpp_cache_precompile_headers": False,
        "cpp.vec_isa_ok": True,  # Or it builds a trial program for each kind of vector.
        "cpp.use_decompose_tanh": True,
        "cpp.enable_floating_point_contract_flag": "fast",  # Multiply and add in one instruction.
        "post_grad_custom_post_pass": _Rewrites(),
    }


class _Rewrites(CustomGraphPass):
    def __call__(self, graph: fx.Graph) -> None:
        patterns: Any = PatternMatcherPass()
        for operation in (aten.mm, aten.bmm, aten.addmm, aten.baddbmm):
            pattern = CallFunctionVarArgs(operation.default)
            register_graph_pattern(pattern, pass_dict=patterns)(_rewrite_product)
        patterns.apply(graph)

    def uuid(self) -> bytes:
        return get_hash_for_files((__file__,))


def _rewrite_product(match: Match, *operands: fx.Node, **scales: Any) -> None:
    *bias, left, right = (node.meta["val"] for node in operands)
    # Rows chosen by a mask have a number that is not known while compiling.
    is_fixed = all(isinstance(size, int) for size in (*left.shape, *right.shape))
    if not is_fixed or scales or left.dtype != torch.float32:
        return
    if bias or _is_thin(left, right):
        match.replace_by_example(_with_bias if bias else product, operands)


def _is_thin(left: Tensor, right: Tensor) -> bool:
    return 0 < min(*left.shape[-2:], right.shape[-1]) < _THIN


def _with_bias(bias: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """BLAS would first fill its output with the bias. This way it is added with the activation."""
    return product(left, right) + bias


def product(left: Tensor, right: Tensor) -> Tensor:
    """Multiply [..., M, K] by [..., K, N]. A thin product becomes a loop along a long side.

    Its rows are contiguous, as BLAS's are, since the graph may go on to view it.
    """
    if not _is_thin(left, right):
        return torch.mm(left, right) if left.ndim == 2 else torch.bmm(left, right)
    if left.shape[-1] < _THIN:
        return _sum_of_rows(left, _packed(right))
    if right.shape[-1] < _THIN:
        return _packed(_few_rows(right.mT, left.mT).mT)
    return _packed(_few_rows(left, right))


def _few_rows(left: Tensor, right: Tensor) -> Tensor:
    """The large `right` is read in the order in which it lies."""
    if right.stride(-1) == 1:
        return _sum_of_rows(left, right)
    return (right.mT.unsqueeze(-2) * _packed(left).unsqueeze(-3)).sum(-1).mT


def _sum_of_rows(left: Tensor, right: Tensor) -> Tensor:
    return (left.unsqueeze(-1) * right.unsqueeze(-3)).sum(-2)


def _packed(x: Tensor) -> Tensor:
    """Inductor would skip the copy that `contiguous` asks for, and gather in its inner loop."""
    if x.stride(-1) == 1:
        return x
    packed: Tensor = inductor_prims.force_stride_order(x, x.contiguous().stride())
    return packed
