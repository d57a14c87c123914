"""The private parts of torch that eager training uses.

On small networks, Python's share of the public way is a good part of an update.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

# Each takes lists of tensors, and on a GPU starts one kernel for all of them.
lerp, norms, divided = torch._foreach_lerp_, torch._foreach_norm, torch._foreach_div


def adam_step(weights: Any, *tensors: Any, decoupled: bool, **options: Any) -> None:
    """`tensors` are lists of gradients, means, squares, largest squares and counts."""
    counts = tensors[-1]
    torch._foreach_add_(counts, [counts[0].new_ones(())] * len(counts))
    (torch._fused_adamw_ if decoupled else torch._fused_adam_)(weights, *tensors, **options)


def live_parameters(module: nn.Module) -> Mapping[str, Any]:
    """Return the module's own parameters by name, in a mapping that follows any change to them."""
    return module._parameters


def live_buffers(module: nn.Module) -> Mapping[str, Any]:
    return module._buffers


def live_additions(module: nn.Module) -> list[Mapping[Any, Any]]:
    """Return mappings that are all empty until the layer gains a hook or a parametrization."""
    hooks = [f"_{way}_{when}hooks" for way in ("forward", "backward") for when in ("", "pre_")]
    return [getattr(module, name) for name in ("_modules", *hooks)]
