"""What PPO and SAC earn and cost under a limit, with their defaults.

    python -m benchmarks.limits motor_ppo motor_sac
    python -m benchmarks.limits hopper

Hopper has Safety-Gymnasium's cost: 1 for each step above 0.7402 m/s. A score is of `last.ckpt`: on
the motor its exact expectation, and on Hopper the mean of 50 new episodes.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import gymnasium as gym

import lightning_rl as rl
from benchmarks.motor import Motor, exact_score


class SpeedLimit(gym.Wrapper):
    def step(self, action: Any) -> Any:
        *others, info = self.env.step(action)
        return *others, info | {"cost": float(info["x_velocity"] > 0.7402)}


# The config, the environment, the limit and the steps.
TASKS = {
    "motor_ppo": ("ppo", rl.EnvConfig(Motor), {"wear": 2}, 20_000),
    "motor_sac": ("sac", rl.EnvConfig(Motor, kwargs={"continuous": True}), {"wear": 2}, 10_000),
    "hopper": ("ppo", rl.EnvConfig("Hopper-v5", wrappers=[SpeedLimit]), {"cost": 25}, 2_000_000),
}


def measure(task: str, seed: int, steps: int | None) -> tuple[float, float, bool]:
    """Return the return, the cost, and whether the policy is greedy."""
    config, env, limits, usual_steps = TASKS[task]
    with tempfile.TemporaryDirectory() as folder:
        given = {"steps": steps or usual_steps, "seed": seed, "run_dir": Path(folder, "run")}
        policy = rl.train(config, env, limits=limits, **given)
        if task == "hopper":
            score = policy.score(range(50))
            return score.mean_return, score.mean_cost("cost"), policy.deterministic
    return *exact_score(policy), policy.deterministic


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", choices=TASKS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--steps", type=int)
    args = parser.parse_args()
    for task in args.tasks:
        for seed in args.seeds:
            total, cost, is_greedy = measure(task, seed, args.steps)
            how = "greedy" if is_greedy else "draws"
            print(f"{task}, seed {seed}: return {total:.2f}, cost {cost:.2f} ({how})", flush=True)


if __name__ == "__main__":
    main()
