"""Small networks as compiled loops over arrays, where torch's dispatch would cost more than they.

Their constants are here too, since numba's cache notices a change to this file alone.
"""

import numba
import numpy as np

# Each layer's weight and bias.
Layers = tuple[tuple[np.ndarray, np.ndarray], ...]
# The mean, the variance and the clip that `standardized` takes.
Moments = tuple[np.ndarray, np.ndarray, float]

# Beyond this many deviations a number grows by its logarithm, so a spike is neither lost nor huge.
KNEE = 10.0
# A deviation below this share of the mean is rounding: the entry has never varied.
ROUNDING = 3e-13
# The smallest spike is in deviations, for standardised inputs.
SPIKE_INPUTS, SMALLEST_SPIKE = 8, 4.0
NORM_EPS = 1e-5


@numba.njit(cache=True)
def standardized(x: np.ndarray, mean: np.ndarray, variance: np.ndarray, clip: float) -> np.ndarray:
    """`RunningMoments.forward` for rows [N, F], where a `clip` of 0 is none."""
    standard = np.zeros(x.shape, np.float32)
    for k in range(x.shape[1]):
        if variance[k] > (ROUNDING * mean[k]) ** 2:
            for row in range(len(x)):
                z = (x[row, k] - mean[k]) / np.sqrt(variance[k])
                if clip:
                    z = min(max(z, -clip), clip)
                elif abs(z) > KNEE:
                    z = np.sign(z) * KNEE * (1 + np.log(abs(z) / KNEE))
                standard[row, k] = z
    return standard


@numba.njit(cache=True)
def with_spikes(x: np.ndarray) -> np.ndarray:
    """`spikes.with_spike_inputs` for rows [N, F]."""
    wider = np.zeros((len(x), x.shape[1] + SPIKE_INPUTS), np.float32)
    for row in range(len(x)):
        size = 0.0
        for k in range(x.shape[1]):
            wider[row, k], size = x[row, k], max(size, abs(x[row, k]) / SMALLEST_SPIKE)
        if size > 1:
            for k in range(SPIKE_INPUTS):
                wider[row, x.shape[1] + k] = size * min(max(2 * np.log2(size) - k, 0), 1)
    return wider


@numba.njit(cache=True, inline="always")
def _tanh(x: float) -> float:
    """Right to a rounding error. Unlike the C library's, it runs on a vector of numbers at once.

    Lambert's continued fraction gives n / d = tanh(x / 2), and the double-angle formula the rest.
    """
    half = min(max(x, -9.5), 9.5) / 2
    square = half * half
    n = half * (135135 + square * (17325 + square * (378 + square)))
    d = 135135 + square * (62370 + square * (3150 + square * 28))
    return 2 * n * d / (n * n + d * d)


@numba.njit(cache=True, fastmath={"reassoc", "contract"}, error_model="numpy")
def activate(rows: np.ndarray, tanh: bool, layer_norm: bool) -> None:
    units = rows.shape[1]
    for row in range(len(rows)):
        if layer_norm:
            mean = variance = np.float32(0)
            for unit in range(units):
                mean += rows[row, unit]
            mean /= np.float32(units)
            for unit in range(units):
                variance += (rows[row, unit] - mean) ** 2
            scale = np.float32((variance / units + NORM_EPS) ** -0.5)
            for unit in range(units):
                rows[row, unit] = (rows[row, unit] - mean) * scale
        for unit in range(units):
            total = rows[row, unit]
            rows[row, unit] = _tanh(total) if tanh else max(total, 0.0)


@numba.njit(cache=True, fastmath={"reassoc", "contract"}, error_model="numpy")
def through(x: np.ndarray, layers: Layers, tanh: bool, layer_norm: bool) -> np.ndarray:
    """`MLP.forward` for rows [N, F], which gain the spike inputs if the first layer has them."""
    inputs = np.ascontiguousarray(x)
    if inputs.shape[1] < layers[0][0].shape[1]:
        inputs = with_spikes(inputs)
    for depth in range(len(layers)):
        weight, bias = layers[depth]
        outputs = np.empty((len(inputs), len(bias)), np.float32)
        for row in range(len(inputs)):
            for unit in range(len(bias)):
                total = bias[unit]
                for i in range(weight.shape[1]):
                    total += weight[unit, i] * inputs[row, i]
                outputs[row, unit] = total
        if depth < len(layers) - 1:
            activate(outputs, tanh, layer_norm)
        inputs = outputs
    return inputs


@numba.njit(cache=True)
def best_output(
    moments: Moments | None, layers: Layers, layer_norm: bool, first: int, obs: np.ndarray
) -> int:
    """Return the place of a ReLU network's highest output for one `obs`, counted from `first`."""
    row = obs.reshape(1, -1)
    x = row.astype(np.float32) if moments is None else standardized(row, *moments)
    return int(through(x, layers, False, layer_norm)[0, first:].argmax())
