"""Whether the default encoder of sets beats padding with an MLP, and copes with larger sets.

    python -m benchmarks.entities [--seeds 1 2 3] [--steps 20000]

`ppo` trains on 1 to 20 entities. A score is the share of 100 new episodes that its last policy
wins.
"""

import argparse
from tempfile import TemporaryDirectory
from typing import Any

import lightning_rl as rl
from benchmarks.teaching_tasks import Fetch, PadToTwenty

# The reward is dense, so both sides look only a little ahead.
SETTINGS = {"gamma": 0.5, "lr": 3e-3, "steps_per_round": 512, "epochs": 3, "batch_size": 128}
QUIET = {"evaluation": {"every_steps": 0}, "trainer": {"threads": 1, "enable_progress_bar": False}}


def trained(steps: int, seed: int, wrappers: list[Any]) -> rl.Policy:
    with TemporaryDirectory() as folder:
        return rl.train(
            "ppo", Fetch, steps, seed=seed, run_dir=folder, wrappers=wrappers, **SETTINGS, **QUIET
        )


def wins(policy: rl.Policy, fewest: int, most: int) -> str:
    score = policy.score(range(100), env={"kwargs": {"fewest": fewest, "most": most}})
    return f"{score.details['success_rate']:.1%} on {fewest} to {most}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--steps", type=int, default=20_000)
    args = parser.parse_args()
    for seed in args.seeds:
        sets, mlp = (trained(args.steps, seed, wrappers) for wrappers in ([], [PadToTwenty]))
        print(
            f"seed {seed}: sets {wins(sets, 1, 20)}, {wins(sets, 21, 40)}, {wins(sets, 41, 60)}; "
            f"padding {wins(mlp, 1, 20)}",
            flush=True,
        )


if __name__ == "__main__":
    main()
