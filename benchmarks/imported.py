"""What a model of Stable-Baselines3 keeps of its return in its first 10,000 steps here.

    python benchmarks/imported.py [--rows sac_pendulum] [--seeds 0 1 2]

Each seed trains a model there, imports it, and trains on with the general config and the model's
gamma. Before and after are scored on 50 episodes that no evaluation played. The dip is the largest
loss in any evaluation, one in every 1,000 steps, against the import's return in the same episodes.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import stable_baselines3 as sb3
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import lightning_rl as rl

SMALL_SAC = {"learning_rate": 1e-3, "batch_size": 128, "policy_kwargs": {"net_arch": [64, 64]}}
# The algorithm, the task, the steps there, whether with VecNormalize, and the settings there.
ROWS = {
    "ppo_cartpole": ("PPO", "CartPole-v1", 25_000, False, {"n_steps": 1024}),
    "ppo_acrobot": ("PPO", "Acrobot-v1", 30_000, True, {"n_steps": 1024}),
    "sac_pendulum": ("SAC", "Pendulum-v1", 6000, False, SMALL_SAC),
}
FURTHER_STEPS, EPISODES = 10_000, range(50)


class Dips(rl.Listener):
    def __init__(self, start):
        self.start, self.returns = start, []

    def on_evaluation(self, trainer, score):
        if not self.returns:
            seeds = trainer.datamodule.episode_seeds("evaluation", len(score.returns))
            self.before = self.start.score(seeds).mean_return
        self.returns.append(score.mean_return)


def imported(row, seed, folder):
    """Models are kept in `folder`, so that a second measurement need not train them again."""
    algorithm, task, steps, normalizes, settings = ROWS[row]
    if not (path := folder / f"{row}-{seed}.ckpt").exists():
        env = make_vec_env(task, seed=seed)
        env = VecNormalize(env) if normalizes else env
        model = getattr(sb3, algorithm)("MlpPolicy", env, seed=seed, device="cpu", **settings)
        rl.from_sb3(model.learn(steps)).save(path)
    return path


def measure(row, seed, folder):
    algorithm, task, *_ = ROWS[row]
    dips = Dips(start := rl.load_policy(path := imported(row, seed, folder)))
    with TemporaryDirectory() as run_dir:
        policy = rl.train(
            algorithm.lower(),
            task,
            FURTHER_STEPS,
            seed=seed,
            run_dir=run_dir,
            warm_start=path,
            gamma=start.module.gamma,
            evaluation={"every_steps": 1000},
            trainer={"enable_progress_bar": False},
            callbacks=[dips],
        )
    before, after = (x.score(EPISODES).mean_return for x in (start, policy))
    dip = max(0, dips.before - min(dips.returns)) / abs(dips.before)
    print(f"{row} seed {seed}: before {before:.1f}, after {after:.1f}, dip {dip:.1%}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--models", type=Path, default=Path("checkpoints/imported"))
    args = parser.parse_args()
    torch.set_num_threads(1)
    for row in args.rows:
        for seed in args.seeds:
            measure(row, seed, args.models)


if __name__ == "__main__":
    main()
