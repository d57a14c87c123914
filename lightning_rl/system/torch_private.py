"""The private parts of torch that eager training uses, each with the public way as its fallback.

On small networks, Python's share of the public way is a good part of an update.
`benchmarks/kernels.py` measures that for each.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

Tensors = Sequence[Tensor]


def _adam_step(weights: Tensors, *tensors: Any, decoupled: bool, **options: Any) -> None:
    """`tensors` are lists of gradients, means, squares, largest squares and counts."""
    options |= {"fused": True, "decoupled_weight_decay": decoupled}
    adam(list(weights), *tensors, **options)


def _private_adam_step(weights: Any, *tensors: Any, decoupled: bool, **options: Any) -> None:
    counts = tensors[-1]
    torch._foreach_add_(counts, [counts[0].new_ones(())] * len(counts))
    (torch._fused_adamw_ if decoupled else torch._fused_adam_)(weights, *tensors, **options)


def _lerp(weights: Tensors, targets: Tensors, share: float) -> None:
    for weight, target in zip(weights, targets, strict=True):
        weight.lerp_(target, share)


def _norms(tensors: Tensors) -> Tensors:
    return [torch.linalg.vector_norm(tensor) for tensor in tensors]


def _divided(tensors: Tensors, divisor: Tensor) -> Tensors:
    return [tensor / divisor for tensor in tensors]


def _private(name: str, public: Callable[..., Any]) -> Callable[..., Any]:
    return getattr(torch, name, public)


_HAS_FUSED = all(hasattr(torch, x) for x in ("_foreach_add_", "_fused_adam_", "_fused_adamw_"))
adam_step = _private_adam_step if _HAS_FUSED else _adam_step
lerp = _private("_foreach_lerp_", _lerp)
norms = _private("_foreach_norm", _norms)
divided = _private("_foreach_div", _divided)
PUBLIC = {"adam_step": _adam_step, "lerp": _lerp, "norms": _norms, "divided": _divided}


def live_parameters(module: nn.Module) -> Mapping[str, Any]:
    """Return the module's own parameters by name, in a mapping that follows any change to them."""
    found: Mapping[str, Any] = vars(module).get("_parameters") or PublicParameters(module)
    return found


def live_additions(module: nn.Module) -> list[Mapping[Any, Any]]:
    """Return mappings that are all empty until the layer gains a hook or a parametrization."""
    hooks = [f"_{way}_{when}hooks" for way in ("forward", "backward") for when in ("", "pre_")]
    return [vars(module).get(name, {"unknown": True}) for name in ("_modules", *hooks)]


class PublicParameters(Mapping[str, Any]):
    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self._names = [name for name, _ in module.named_parameters(recurse=False)]

    def __getitem__(self, name: str) -> Any:
        return getattr(self._module, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
