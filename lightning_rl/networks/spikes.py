"""Further inputs that tell a network with normalised layers how large a spike is.

Normalising keeps only a direction, in which a spike looks like any larger one. And rare rows hardly
move the weights that they share with the usual ones. So each half octave of size has an input of
its own, which is 0 for all usual rows.
"""

import numba
import numpy as np
import torch
from torch import Tensor

from lightning_rl.networks.lookup import is_index

SPIKE_INPUTS = 8
# In deviations, for standardised inputs.
_SMALLEST = 4.0


def with_spike_inputs(x: Tensor) -> Tensor:
    """Map [..., F] to [..., F + SPIKE_INPUTS]. One-hot indices have no spikes, and stay."""
    if is_index(x):
        return x
    size = (x.detach().abs().amax(dim=-1, keepdim=True) / _SMALLEST).clamp(min=1)
    shares = 2 * size.log2() - torch.arange(SPIKE_INPUTS, device=x.device)
    return torch.cat([x, size * shares.clamp(0, 1)], dim=-1)


@numba.njit(cache=True)
def arrays_with_spike_inputs(x: np.ndarray) -> np.ndarray:
    """`with_spike_inputs` for rows [N, F]."""
    wider = np.zeros((len(x), x.shape[1] + SPIKE_INPUTS), np.float32)
    wider[:, : x.shape[1]] = x
    for row in range(len(x)):
        size = np.abs(x[row]).max() / _SMALLEST
        if size > 1:
            for k in range(SPIKE_INPUTS):
                wider[row, x.shape[1] + k] = size * min(max(2 * np.log2(size) - k, 0), 1)
    return wider
