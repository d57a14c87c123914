"""What each general config loses on small random MDPs, beside Stable-Baselines3's defaults.

    python -m benchmarks.regret [--only dqn sb3_dqn] [--mdps 30] [--jobs 2] [--report]

Regret is exact, and is a share of the gap between the best policy and a random one. Each result is
kept in `results/regret.json`, so the same line again finishes what is missing.
"""

import argparse
import json
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.mdps import CONTINUOUS, MDP, Decisions, learned, random_mdp
from benchmarks.pitfalls import ALL

CONFIGS = ALL
PEERS = ("sb3_dqn", "sb3_ppo", "sb3_sac")
RESULTS = Path(__file__).with_name("results") / "regret.json"
GOOD = 0.05
STEPS = (
    dict.fromkeys(ALL, 16_000) | dict.fromkeys(CONTINUOUS, 6000) | {"ppo": 32_000, "pqn": 64_000}
)


def regret_of(name: str, mdp: MDP, seed: int, budgets: dict[str, int] = STEPS) -> float:
    """Each learner is judged at its own discount. A peer gets the budget of our config."""
    torch.set_num_threads(1)
    config = name.removeprefix("sb3_")
    make = partial(Decisions, mdp, "continuous" if config in CONTINUOUS else "discrete")
    if name not in PEERS:
        policy = learned(config, make, budgets[config], seed)
        return mdp.regret(make().table_of(policy.act), policy.module.gamma)
    import stable_baselines3

    model = getattr(stable_baselines3, config.upper())("MlpPolicy", make(), seed=seed, device="cpu")
    model.learn(budgets[config])
    actions = make().table_of(lambda obs: model.predict(obs, deterministic=True)[0])
    return mdp.regret(actions, model.gamma)


def report(results: dict[str, list[float]]) -> str:
    lines = [["Learner", "Steps", f"Within {GOOD:.0%}", "Mean regret", "Worst"], ["---"] * 5]
    for name, regrets in results.items():
        steps, good = STEPS[name.removeprefix("sb3_")], sum(x <= GOOD for x in regrets)
        shares = [f"{x:.1%}" for x in (np.mean(regrets), max(regrets))]
        lines.append([f"`{name}`", f"{steps:,}", f"{good} of {len(regrets)}", *shares])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=CONFIGS + PEERS, default=CONFIGS + PEERS)
    parser.add_argument("--mdps", type=int, default=30)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--report", action="store_true", help="train nothing")
    args = parser.parse_args()
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    with ProcessPoolExecutor(args.jobs) as pool:
        for name in () if args.report else args.only:
            seeds = range(len(results.get(name, ())), args.mdps)
            for regret in pool.map(partial(regret_of, name), map(random_mdp, seeds), seeds):
                results.setdefault(name, []).append(round(max(regret, 0), 4))
                rows = [f"{json.dumps(key)}: {json.dumps(x)}" for key, x in results.items()]
                RESULTS.write_text("{\n" + ",\n".join(rows) + "\n}\n")
    print(report(results))


if __name__ == "__main__":
    main()
