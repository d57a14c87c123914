"""Large float32 products through oneDNN, on processors where torch's BLAS is at half their rate.

The choice goes by the processor and the shape, and never by a timing, so a resume stays exact.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

# Below these, oneDNN's set-up and the call through Python cost more than they save.
_FEWEST_MULTIPLICATIONS, _SHORTEST_SIDE, _FEWEST_WEIGHTS = 2**23, 32, 2**15


def _is_zen_5_or_later() -> bool:
    """MKL uses AVX-512 only on Intel's processors. Only AMD's have SSE4a."""
    has = getattr(torch.cpu, "get_capabilities", dict)()
    return bool(has.get("sse4a") and has.get("avx512_vp2intersect"))


prefers_onednn = _is_zen_5_or_later() and torch.backends.mkldnn.is_available()


def is_wide(left: Tensor, right: Tensor) -> bool:
    """Whether oneDNN takes the product of [..., M, K] and [..., K, N]."""
    if not prefers_onednn or left.ndim != right.ndim or left.ndim not in (2, 3):
        return False
    rows, inner, columns = *left.shape[-2:], right.shape[-1]
    is_large = rows * inner * columns >= _FEWEST_MULTIPLICATIONS
    is_plain = left.is_cpu and left.dtype == right.dtype == torch.float32
    return is_large and is_plain and min(rows, inner, columns) >= _SHORTEST_SIDE


@torch.library.custom_op("lightning_rl::wide_product", mutates_args=())
def wide_product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`. Inductor's own use of oneDNN needs weights that never change."""
    if left.ndim == 2:
        return _by_onednn(left, right)
    return torch.stack([_by_onednn(*pair) for pair in zip(left, right, strict=True)])


def _by_onednn(left: Tensor, right: Tensor) -> Tensor:
    weight = right.T if right.is_contiguous() else right.T.contiguous()
    product: Tensor = torch.ops.mkldnn._linear_pointwise(left, weight, None, "none", [], "")
    return product


def _gradients(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    left, right = ctx.saved_tensors
    pairs = zip(ctx.needs_input_grad, [(gradient, right.mT), (left.mT, gradient)], strict=True)
    return tuple(wide_product(*factors) if is_needed else None for is_needed, factors in pairs)


wide_product.register_fake(lambda left, right: left.new_empty(*left.shape[:-1], right.shape[-1]))
wide_product.register_autograd(
    _gradients, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs)
)


class _WideLayers(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        is_layer = func in (F.linear, torch.baddbmm) and len(args) == 3 and not kwargs
        if is_layer and not torch.is_autocast_enabled("cpu"):
            bias, left, right = (args[2], args[0], args[1].t()) if func is F.linear else args
            if is_wide(left, right):
                product = wide_product(left, right)
                return product if bias is None else product + bias
        return func(*args, **kwargs or {})


def wide_layers(parameters: Sequence[Tensor]) -> AbstractContextManager[Any]:
    """Within this block, eager linear layers take the same way as compiled ones, users' too."""
    if torch.compiler.is_compiling() or not prefers_onednn:
        return nullcontext()
    has_any = any(x.is_cpu and x.numel() >= _FEWEST_WEIGHTS for x in parameters)
    return _WideLayers() if has_any else nullcontext()
