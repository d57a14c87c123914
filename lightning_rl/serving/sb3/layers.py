"""Stacks of fully connected layers, reshaped to fit ours without a change in what they compute."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lightning_rl.core.errors import UsageError
from lightning_rl.networks.ensemble import BatchedMLP
from lightning_rl.networks.mlp import MLP


class Layer(NamedTuple):
    """`weight` is [outputs, inputs]."""

    weight: Tensor
    bias: Tensor


Stack = list[Layer]


def stack_of(weights: dict[str, Tensor], *modules: str) -> Stack:
    """Return the layers of `modules`, each of which is one layer, a sequence of them, or absent."""
    return [
        Layer(weights[name], weights[name.removesuffix("weight") + "bias"])
        for module in modules
        for name in weights
        if re.fullmatch(rf"{re.escape(module)}(\.\d+)?\.weight", name)
    ]


def hidden_sizes(*stacks: Stack) -> list[int]:
    """Return the smallest hidden layers that each of several stacks with ReLU fits in."""
    depth = max(map(len, stacks))
    sizes = ([len(layer.bias) for layer in _deepened(x, depth)[:-1]] for x in stacks)
    return list(map(max, zip(*sizes, strict=True)))


def joined(*layers: Layer) -> Layer:
    """Return one layer with the outputs of all."""
    return Layer(*map(torch.cat, zip(*layers, strict=True)))


def clamped(layer: Layer, limit: float) -> Stack:
    """Cut its outputs x to ±limit, as relu(x + limit) - relu(x - limit) - limit."""
    weight, bias = layer
    eye = torch.eye(len(bias))
    both = joined(Layer(weight, bias + limit), Layer(weight, bias - limit))
    return [both, Layer(torch.cat([eye, -eye], dim=1), torch.full_like(bias, -limit))]


def on_half(stack: Stack, half: int) -> Stack:
    """Let it read only the first or the second half of twice as many inputs."""
    (weight, bias), *rest = stack
    halves = [weight * (half == 0), weight * (half == 1)]
    return [Layer(torch.cat(halves, dim=1), bias), *rest]


def load_mlp(mlp: MLP, stack: Stack) -> None:
    layers: Any = mlp.layers
    _load([Layer(x.weight, x.bias) for x in layers], stack)


def load_members(mlp: BatchedMLP, stacks: Sequence[Stack]) -> None:
    for k, stack in enumerate(stacks):
        pairs = zip(mlp.weights, mlp.biases, strict=True)
        _load([Layer(weight[k].T, bias[k, 0]) for weight, bias in pairs], stack)


def _load(own: Stack, stack: Stack) -> None:
    """Spare units keep their random inputs, and nothing reads them until that is learned."""
    ends = ((x[0].weight.shape[1], len(x[-1].bias)) for x in (own, stack))
    if len(set(ends)) > 1:
        raise ValueError("its layers do not fit its spaces")
    for mine, (weight, bias) in zip(own, _deepened(stack, len(own)), strict=True):
        outputs, inputs = weight.shape
        mine.weight[:outputs] = 0
        mine.weight[:outputs, :inputs], mine.bias[:outputs] = weight, bias


def _deepened(stack: Stack, depth: int) -> Stack:
    """What has passed one ReLU passes an identity layer with another unchanged."""
    *hidden, last = stack
    if not hidden and depth > 1:
        raise UsageError(
            "A model whose actor or critic alone has no hidden layer cannot come along."
        )
    width = last.weight.shape[1]
    identities = [Layer(torch.eye(width), torch.zeros(width)) for _ in range(depth - len(stack))]
    return [*hidden, *identities, last]
