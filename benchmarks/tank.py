"""IQL with a limit, from the heated tank's logs alone, beside the controller that was logged.

    python -m benchmarks.tank [--seeds 0 1 2] [--limit 2] [--updates 20000]

Each seed has a log of its own, of 200 batches. A score is that of last.ckpt in the simulator, on
200 batches that are in no log.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

import lightning_rl as rl
from examples.tank import plant

CONFIG = yaml.safe_load(Path(plant.__file__).with_name("config.yaml").read_text())
LOGGED, SCORED = 200, range(100_000, 100_200)


def learned(seed: int, limit: float, updates: int | None) -> dict[str, float]:
    with TemporaryDirectory() as folder:
        plant.write_log(log := Path(folder, "tank.csv"), range(seed * LOGGED, (seed + 1) * LOGGED))
        settings = {"data.dataset": str(log), "data.columns": CONFIG["data"]["columns"]}
        settings |= {"model.limits": {"overheat": limit}} if limit else {}
        settings |= {"data.total_updates": updates} if updates else {}
        policy = rl.train("iql", None, seed=seed, run_dir=Path(folder, "run"), **settings)
    return plant.score(lambda _: policy.act_row, SCORED)


def show(name: str, score: dict[str, float]) -> None:
    print(f"{name}: profit {score['profit']:.1f}, overheat {score['overheat']:.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--limit", type=float, default=2, help="minutes a batch; 0 for no limit")
    parser.add_argument("--updates", type=int, help="by default, as many as the config makes")
    args = parser.parse_args()
    show("The logged controller", plant.score(plant.operator, SCORED))
    for seed in args.seeds:
        show(f"IQL, seed {seed}", learned(seed, args.limit, args.updates))


if __name__ == "__main__":
    main()
