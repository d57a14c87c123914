"""Tasks on which the field's usual defaults learn the wrong thing. Each kind has two.

    python -m benchmarks.pitfalls [--only lottery ledge] [--configs dqn ppo] [--seeds 0 1 2]

It trains each general config that fits a task, and prints whether the last policy is right.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, MultiDiscrete

from benchmarks.mdps import CONTINUOUS, MDP, OFFLINE, Decisions, learned, table

Q_LEARNERS = ("dqn", "rainbow", "branching_dqn", "hyper", "pin", "w_learning", "pqn")
ALL = (*Q_LEARNERS, "ppo", "iql", *CONTINUOUS)
STEPS = dict.fromkeys(ALL, 4000) | dict.fromkeys(CONTINUOUS, 2500) | dict.fromkeys(OFFLINE, 5000)
STEPS |= {"ppo": 16_000, "pqn": 16_000, "flash_sac": 3000}


@dataclass(frozen=True)
class Pitfall:
    """`make` gives a config's environment, and `is_right` judges its policy there.

    `rule` is what a log shows, and `longer` multiplies the budget.
    """

    make: Callable[[str], gym.Env]
    is_right: Callable[[Any, Any], bool]
    configs: tuple[str, ...] = ALL
    rule: Callable[..., Any] | None = None
    longer: float = 1
    model: dict[str, Any] = field(default_factory=dict)

    def run(self, config: str, seed: int) -> tuple[Any, bool]:
        make, steps = partial(self.make, config), int(self.longer * STEPS[config])
        policy = learned(config, make, steps, seed, self.rule, **self.model)
        return policy, self.is_right(policy, make())


def exact(mdp: MDP, shown: Any = None, branches: Any = None, **options: Any) -> Pitfall:
    """The policy must take a best action in every state."""

    def make(config: str) -> Decisions:
        actions = "continuous" if config in CONTINUOUS else "discrete"
        return Decisions(mdp, branches or actions, shown)

    def is_right(policy: Any, env: Decisions) -> bool:
        q = mdp.best_q(policy.module.gamma)
        is_best = q == q.max(axis=1, keepdims=True)
        return bool(((env.table_of(policy.act) * is_best).sum(axis=1) > 0.9).all())

    return Pitfall(make, is_right, **options)


class OneStep(gym.Env):
    """Shows `seen`, and pays what `pay` gives for the action and a generator."""

    def __init__(
        self, action_space: gym.Space, pay: Callable[..., float], seen: Any = (1,)
    ) -> None:
        self.observation_space = Box(-np.inf, np.inf, (len(seen),))
        self.action_space, self.pay, self.seen = action_space, pay, np.float32(seen)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        return self.seen.copy(), {}

    def step(self, action: Any) -> Any:
        return self.seen.copy(), float(self.pay(action, self.np_random)), True, False, {}


def staking(usual: float, rare: float, chance: float, best: float) -> Pitfall:
    def pay(share: np.ndarray, rng: np.random.Generator) -> float:
        return share[0] * (rare if rng.random() < chance else usual)

    return Pitfall(
        lambda config: OneStep(Box(0, 1, (1,)), pay),
        lambda policy, env: abs(policy.act(env.seen)[0] - best) < 0.15,
        CONTINUOUS,
        longer=1.6,
    )


def two_ways(space: gym.Space, first: list[float], second: list[float]) -> Pitfall:
    ways = np.array([first, second], space.dtype)
    return Pitfall(
        lambda config: OneStep(space, lambda action, rng: 0),
        lambda policy, env: np.abs(ways - policy.act(env.seen)).max(axis=1).min() < 0.1,
        OFFLINE,
        rule=lambda obs, rng: ways[rng.integers(2)],
    )


def telling(shown: Any, dtype: type = np.float32, **options: Any) -> Pitfall:
    """Each of two observations has its own right action."""
    mdp = table([(1, END), (0, END)], [(0, END), (1, END)], start=(0.5, 0.5))
    return exact(mdp, np.array(shown, dtype), **options)


def spikes(usual: float, false: float, true: float, rewards: tuple[float, ...]) -> Pitfall:
    """Acting pays only at the larger of two rare spikes."""
    rows = [[(0, END), (reward, END)] for reward in rewards]
    mdp = table(*rows, start=(0.996, 0.002, 0.002))
    return exact(mdp, np.float32([[usual], [false], [true]]), longer=2, configs=ALL[:-4])


def drifting(in_training: float, in_use: float) -> Pitfall:
    """An entry that never varied changes, which must change no action."""
    task = telling([[0, in_training], [1, in_training]])

    def is_right(policy: Any, env: Decisions) -> bool:
        before, env.shown = policy.value_batch(env.shown), np.float32([[0, in_use], [1, in_use]])
        return task.is_right(policy, env) and np.array_equal(before, policy.value_batch(env.shown))

    return Pitfall(task.make, is_right, (*ALL, "bc"), lambda obs, rng: int(obs[0]), longer=0.6)


def dot(row: int, value: float, side: int) -> np.ndarray:
    image = np.zeros((side, side, 1))
    image[row : row + side // 5, : side // 2] = value
    return image


END = None
_FALL = [(-10, END)]
PITFALLS = {
    "lottery": exact(table([(1, END), (0, END, 20, 0.1)])),
    "later_lottery": exact(table([(1, END), (0, 1)], [(0, END, 40, 0.08)]).in_units(1e-3)),
    "poor_lottery": exact(table([(1, END), (0, END, 12, 0.05)])),
    "insurance": exact(table([(-1, END), (0, END, -8, 0.05)]).in_units(offset=500)),
    "gamble": exact(table([(0, END), (1, END, -300, 0.01)])),
    "repeated_gamble": exact(table([(0, 0), (2, 0, -200, 0.03)]).in_units(1e4)),
    "stake": staking(1, -300, 0.01, best=0),
    "good_stake": staking(-1, 200, 0.015, best=1),
    "ledge": exact(table([(0, 1), (4, END)], [(0, 2), *_FALL * 4], [(10, END), *_FALL])),
    "bridge": exact(
        table([(3, END), (0, 1), (3, END)], [*_FALL * 3, (0, 2)], [(-20, END), (12, END), *_FALL]),
        branches=[2, 2],
        configs=("branching_dqn", "ppo", "iql"),
    ),
    "narrow_path": exact(table([(2, END), (0, 1)], [*_FALL * 2, (0, 2)], [(9, END), *_FALL])),
    "prizes": exact(
        table([(15, END), (25, END)]), configs=("dqn",), model={"distributional": True}
    ),
    "rare_prizes": exact(
        table([(100, END), (0, END)], [(1500, END), (2500, END)], start=(0.98, 0.02))
    ),
    "obstacle": two_ways(Box(-1, 1, (1,)), [-0.8], [0.8]),
    "diagonals": two_ways(Box(-5, 5, (2,)), [-2, 3], [1, -1]),
    "pairs": two_ways(MultiDiscrete([2, 2, 2]), [0, 1, 1], [1, 0, 0]),
    "minority": exact(
        table([(10, END), (11, END)]),
        configs=("iql",),
        rule=lambda obs, rng: int(rng.random() < 0.2),
    ),
    "small_minority": exact(
        table([(-1000.2, END), (-1000.1, END)]),
        configs=("iql",),
        rule=lambda obs, rng: int(rng.random() < 0.05),
    ),
    "far_off": telling([[4990], [5010]]),
    "close_together": telling([[1.0], [1.001]]),
    "dim_image": telling([dot(0, 8, 7), dot(4, 8, 7)], np.uint8, configs=("ppo",), longer=0.25),
    "bright_image": telling([dot(0, 4000, 10), dot(5, 4000, 10)], longer=0.6),
    "spikes": spikes(50, 600, 1000, rewards=(-750, -200, 200)),
    "dips": spikes(0, -20, -45, rewards=(-1, -1, 1)),
    "constant": drifting(20, 20.001),
    "idle_sensor": drifting(0, 3),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=PITFALLS, default=PITFALLS)
    parser.add_argument("--configs", nargs="+", choices=STEPS, default=STEPS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    args = parser.parse_args()
    torch.set_num_threads(1)
    for name in args.only:
        task, cells = PITFALLS[name], []
        for config in (x for x in task.configs if x in args.configs):
            marks = ["right" if task.run(config, seed)[1] else "WRONG" for seed in args.seeds]
            cells.append(f"{config} {' '.join(marks)}")
        print(f"{name}: {'; '.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
