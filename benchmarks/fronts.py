"""How much of the true front `pareto` reaches, with only the environment and the budget changed.

    python -m benchmarks.fronts [--only treasure fruit resources] [--seeds 1 2 3]

Each row of the front of `last.ckpt` is aimed at on episodes that no evaluation played, and the
hypervolume is of their mean returns, with no discount.
"""

import argparse
from pathlib import Path

import numpy as np
import torch

import lightning_rl as rl
from lightning_rl.functional.fronts import hypervolume

# The id, the steps, the reference point, and the episodes for each row.
TASKS = {
    "treasure": ("deep-sea-treasure-concave-v0", 50_000, [0, -25], 1),
    "fruit": ("fruit-tree-v0", 50_000, [0] * 6, 1),
    "resources": ("resource-gathering-v0", 50_000, [-1, 0, 0], 200),
}
# Its own `pareto_front` lacks the safe way to both resources, which beats all of its rows.
SAFE_WAY = np.array([[0, 1, 1]])


def measure(task: str, seed: int, folder: Path) -> str:
    name, steps, reference, episodes = TASKS[task]
    run = {"run_dir": folder / task / str(seed), "ckpt_path": "last"}
    policy = rl.train("pareto", name, steps, seed=seed, **run)
    scores = (policy.score(range(episodes), target=row) for row in policy.front())
    played = np.array([list(score.objectives.values()) for score in scores])
    true = SAFE_WAY if task == "resources" else policy.make_env().unwrapped.pareto_front(1.0)
    volume, most = (hypervolume(x, np.array(reference)) for x in (played, true))
    return f"{len(played)} of {len(true)} rows, hypervolume {volume:,.5g} ({volume / most:.1%})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--run_dir", type=Path, default=Path("checkpoints/fronts"))
    args = parser.parse_args()
    torch.set_num_threads(1)
    for task in args.only:
        for seed in args.seeds:
            print(f"{task}, seed {seed}: {measure(task, seed, args.run_dir)}", flush=True)


if __name__ == "__main__":
    main()
