"""`act_batch` on 1,000 observations, beside 1,000 calls of `act`, for the pretrained policies.

python benchmarks/serving.py
"""

import timeit
from pathlib import Path

import numpy as np
import torch

import lightning_rl as rl
from lightning_rl.system.text import aligned

PRETRAINED = Path(__file__).parents[1] / "checkpoints" / "pretrained"
NAMES = ("ppo_cartpole", "w_learning_mountaincar", "sac_pendulum")


def row(name: str) -> tuple[str, float, float, float, float]:
    policy = rl.load_policy(PRETRAINED / f"{name}.ckpt")
    policy.observation_space.seed(0)
    observations = [policy.observation_space.sample() for _ in range(1000)]
    ways = (lambda: [policy.act(x) for x in observations], lambda: policy.act_batch(observations))
    singly, together = (1e3 * min(timeit.repeat(way, number=1, repeat=10)) for way in ways)
    difference = float(np.abs(np.subtract(*(way() for way in ways))).max())
    return name, singly, together, together / singly, difference


if __name__ == "__main__":
    torch.set_num_threads(1)
    header = ("policy", "act, ms", "act_batch, ms", "ratio", "largest difference")
    print(aligned([header, *map(row, NAMES)]))
