"""Further inputs that tell a network with normalised layers how large a spike is.

Normalising keeps only a direction, in which a spike looks like any larger one. And rare rows hardly
move the weights that they share with the usual ones. So each half octave of size has an input of
its own, which is 0 for all usual rows.
"""

import torch
from torch import Tensor

from lightning_rl.networks.lookup import is_index
from lightning_rl.networks.loops import SMALLEST_SPIKE, SPIKE_INPUTS, with_spikes
from lightning_rl.system.transfers import is_on_host


def with_spike_inputs(x: Tensor) -> Tensor:
    """Map [..., F] to [..., F + SPIKE_INPUTS]. One-hot indices have no spikes, and stay."""
    if is_index(x):
        return x
    if is_on_host(x) and not x.requires_grad and x.ndim == 2 and x.dtype == torch.float32:
        return torch.from_numpy(with_spikes(x.numpy()))  # One loop replaces ten calls.
    size = (x.detach().abs().amax(dim=-1, keepdim=True) / SMALLEST_SPIKE).clamp(min=1)
    shares = 2 * size.log2() - torch.arange(SPIKE_INPUTS, device=x.device)
    return torch.cat([x, size * shares.clamp(0, 1)], dim=-1)
