"""`action_decoder` for tensors, as an exported graph and a simulator on a GPU need it."""

from collections.abc import Callable
from typing import Any

import torch
from gymnasium.spaces import Box
from torch import Tensor

from lightning_rl.core.actions import middle_and_reach


def tensor_decoder(
    space: Any, action_range: Any, device: torch.device | None = None
) -> Callable[[Tensor], Tensor]:
    """Return what turns an algorithm's actions [N, ...] into members of a space without parts."""
    shape, dtype = (-1, *space.shape), getattr(torch, space.dtype.name)
    if not isinstance(space, Box):
        start = torch.tensor(getattr(space, "start", 0), device=device).long()
        return lambda action: (action.reshape(shape).long() + start).to(dtype)
    middle, reach, low, high = (
        torch.tensor(x, dtype=torch.float64, device=device)
        for x in (*middle_and_reach(space, action_range), space.low, space.high)
    )

    def decode(action: Tensor) -> Tensor:
        action = middle + reach * action.reshape(shape).double()
        action = action if dtype.is_floating_point else action.round()
        return action.maximum(low).minimum(high).to(dtype)

    return decode
