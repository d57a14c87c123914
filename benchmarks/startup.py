"""Seconds from a command to its answer, start-up included.

    python benchmarks/startup.py [--only help cache dqn ppo] [--seeds 5]

`dqn` and `ppo` train until CartPole is solved: a greedy mean of 475 over 10 episodes, checked every
2,500 steps. We run our shipped config, and Stable-Baselines3 the settings of RL Baselines3 Zoo, so
the work is not equal. A run that spends its budget unsolved counts with that time, marked by a +.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from sides import ONE_THREAD, keep_to_one_core

SOLVED, EPISODES, EVERY_STEPS = 475, 10, 2500
UNSOLVED_STATUS = 3
OURS = (sys.executable, "-m", "lightning_rl")


def seconds_of(*command: object, **variables: str) -> tuple[float, int]:
    """Return a command's seconds and its exit status."""
    started, environment = time.perf_counter(), os.environ | ONE_THREAD | variables
    done = subprocess.run(list(map(str, command)), env=environment, stdout=subprocess.DEVNULL)
    if done.returncode not in (0, UNSOLVED_STATUS):
        raise SystemExit(f"This failed: {done.args}")
    return time.perf_counter() - started, done.returncode


def time_help() -> None:
    commands = {
        "import torch": (sys.executable, "-c", "import torch"),
        "--help": (*OURS, "--help"),
        "fit --help": (*OURS, "fit", "--help"),
        "configs": (*OURS, "configs"),
    }
    runs = [{name: seconds_of(*line)[0] for name, line in commands.items()} for _ in range(5)]
    for name in commands:
        share = median(run[name] / run["import torch"] for run in runs)
        print(f"{name}: {median(run[name] for run in runs):.2f} s, {share:.1%} of importing torch")


def time_cache() -> None:
    with tempfile.TemporaryDirectory() as folder:
        cache, built = Path(folder, "cache"), set()
        line = (*OURS, "fit", "--config=dqn", "--data.total_steps=2000", "--run_dir")
        print(f"eager: {seconds_of(*line, f'{folder}/eager')[0]:.1f} s")
        for name in ("first", "second"):
            run = (*line, f"{folder}/{name}", "--model.compile=true")
            seconds, _ = seconds_of(*run, TORCHINDUCTOR_CACHE_DIR=str(cache), TMPDIR=folder)
            built, earlier = set(cache.rglob("*.so")), built
            print(f"{name} compiled run: {seconds:.1f} s, {len(built - earlier)} libraries built")


def solve_ours(algorithm: str, seed: int) -> tuple[float, bool]:
    rule = {"monitor": "eval/return", "mode": "max", "patience": 10**6}
    stop = {
        "class_path": "EarlyStopping",
        "init_args": rule | {"stopping_threshold": SOLVED - 1e-6},
    }
    with tempfile.TemporaryDirectory() as folder:
        seconds, _ = seconds_of(
            *(*OURS, "fit", f"--config={algorithm}_cartpole", f"--seed_everything={seed}"),
            *(f"--evaluation.every_steps={EVERY_STEPS}", f"--evaluation.episodes={EPISODES}"),
            *(f"--run_dir={folder}", f"--trainer.callbacks={json.dumps([stop])}"),
        )
        from lightning_rl.experiments.runs import Run

        return seconds, Run(Path(folder)).curve("eval/return").y.max() >= SOLVED


def solve_theirs(algorithm: str, seed: int) -> tuple[float, bool]:
    seconds, status = seconds_of(sys.executable, __file__, "--serve", algorithm, seed)
    return seconds, status == 0


def train_sb3(algorithm: str, seed: int) -> bool:
    from stable_baselines3 import DQN, PPO
    from stable_baselines3.common.callbacks import EvalCallback, StopTrainingOnRewardThreshold
    from stable_baselines3.common.env_util import make_vec_env

    env = make_vec_env("CartPole-v1", 1 if algorithm == "dqn" else 8)
    shared = {"policy": "MlpPolicy", "env": env, "seed": seed, "device": "cpu"}
    if algorithm == "dqn":
        model = DQN(
            learning_rate=2.3e-3,
            batch_size=64,
            buffer_size=100_000,
            learning_starts=1000,
            target_update_interval=10,
            train_freq=256,
            gradient_steps=128,
            exploration_fraction=0.16,
            exploration_final_eps=0.04,
            policy_kwargs={"net_arch": [256, 256]},
            **shared,
        )
    else:
        model = PPO(
            learning_rate=lambda left: 1e-3 * left,
            clip_range=lambda left: 0.2 * left,
            n_steps=32,
            batch_size=256,
            n_epochs=20,
            gamma=0.98,
            gae_lambda=0.8,
            **shared,
        )
    evaluation = EvalCallback(
        make_vec_env("CartPole-v1", seed=10_000 + seed),
        StopTrainingOnRewardThreshold(SOLVED),
        n_eval_episodes=EPISODES,
        eval_freq=EVERY_STEPS // env.num_envs,
    )
    model.learn(50_000 if algorithm == "dqn" else 100_000, evaluation)
    return evaluation.best_mean_reward >= SOLVED


def time_solving(algorithm: str, seeds: int) -> None:
    sides = {"ours": solve_ours, "SB3": solve_theirs}
    runs = [{name: solve(algorithm, k) for name, solve in sides.items()} for k in range(seeds)]
    medians = {name: median(run[name][0] for run in runs) for name in sides}
    for name, seconds in medians.items():
        each = " ".join(f"{run[name][0]:.1f}{'' if run[name][1] else '+'}" for run in runs)
        print(f"{algorithm}, {name}: {each}; median {seconds:.1f} s")
    print(f"{algorithm}: we take {medians['ours'] / medians['SB3']:.2f} of the time", flush=True)


def main() -> None:
    parts = ["help", "cache", "dqn", "ppo"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--serve", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        sys.exit(0 if train_sb3(args.serve[0], int(args.serve[1])) else UNSOLVED_STATUS)
    keep_to_one_core()
    for part in args.only:
        if part == "help":
            time_help()
        elif part == "cache":
            time_cache()
        else:
            time_solving(part, args.seeds)


if __name__ == "__main__":
    main()
