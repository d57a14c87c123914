"""What each private part of torch in `lightning_rl.system.torch_private` saves over the public way.

    python benchmarks/torch_private.py

The network is 64x64 and the batch 32, where a whole eager update takes a few hundred µs.
"""

import timeit
from collections.abc import Callable
from functools import partial
from unittest.mock import patch

import torch

from lightning_rl.networks.mlp import MLP
from lightning_rl.system import torch_private
from lightning_rl.system.text import aligned

CALLS, REPEATS = 300, 30
ADAM = {"lr": 1e-3, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0}
ADAM |= dict.fromkeys(["decoupled", "amsgrad", "maximize"], False)


def microseconds(call: Callable[[], object]) -> float:
    return round(min(timeit.repeat(call, number=CALLS, repeat=REPEATS)) / CALLS * 1e6, 1)


def main() -> None:
    torch.set_num_threads(1)
    network = MLP(4, [64, 64], 2)
    weights = [x.detach() for x in network.parameters()]
    gradients, means, squares = ([torch.rand_like(x) for x in weights] for _ in range(3))
    arguments = {
        "adam_step": (weights, gradients, means, squares, [], [torch.zeros(()) for _ in weights]),
        "lerp": (means, weights, 0.01),
        "norms": (gradients,),
        "divided": (gradients, torch.tensor(2.0)),
    }
    rows = [("kernel", "private, µs", "public, µs")]
    for name, given in arguments.items():
        ways, options = (
            (getattr(torch_private, name), torch_private.PUBLIC[name]),
            ADAM if given[3:] else {},
        )
        rows.append((name, *(microseconds(partial(way, *given, **options)) for way in ways)))
    with patch.object(torch_private, "live_parameters", torch_private.PublicParameters):
        networks = network, MLP(4, [64, 64], 2)
    times = [microseconds(partial(x.forward, torch.rand(32, 4))) for x in networks]
    rows.append(("live_parameters, in a forward pass", *times))
    print(aligned(rows))


if __name__ == "__main__":
    main()
