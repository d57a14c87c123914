"""The jobs of ten examples in Stable-Baselines3's documentation, and the lines that each takes.

    python benchmarks/ten_examples.py [--run]

A line counts unless it is blank, a comment or a docstring. Imports count. Theirs were counted in
docs/guide/examples.rst at its commit 06ad5a8. `--run` also does each job, on a tiny budget. That
needs the extras atari, box2d, mujoco and robotics.
"""

import argparse
import contextlib
import inspect
import os
from tempfile import TemporaryDirectory
from unittest.mock import patch


def train_save_load_score_and_watch():
    import lightning_rl as rl

    rl.train("dqn", "LunarLander-v3", steps=200_000).save("lander.ckpt")
    policy = rl.load_policy("lander.ckpt")
    print(policy.score(range(10)).mean_return)
    policy.play()


def several_processes():
    import lightning_rl as rl

    rl.train("ppo", "CartPole-v1", steps=25_000, num_envs=4, workers=4).play()


def several_copies_with_replay():
    import lightning_rl as rl

    rl.train("sac", "Pendulum-v1", 10_000, num_envs=4, steps_per_round=4, updates_per_round=2)


def dict_observations():
    from stable_baselines3.common.envs import SimpleMultiObsEnv

    import lightning_rl as rl

    rl.train("ppo", SimpleMultiObsEnv(random_start=False), steps=100_000)


def keep_the_best_and_plot():
    import matplotlib.pyplot as plt
    import numpy as np

    import lightning_rl as rl

    often = {"every_steps": 1000}
    rl.train("td3", "LunarLanderContinuous-v3", 100_000, run_dir="td3", evaluation=often)
    episodes = np.genfromtxt("td3/episodes.csv", delimiter=",", names=True)
    plt.plot(episodes["step"], episodes["return_"])
    plt.show()


def atari():
    import lightning_rl as rl

    pong = rl.EnvConfig("ALE/Pong-v5", 4, {"obs_type": "grayscale"}, wrappers=[rl.Atari])
    rl.train("ppo", pong, steps=25_000).play()


def normalize_save_and_load():
    import lightning_rl as rl

    rl.train("ppo", "HalfCheetah-v5", steps=2000).save("cheetah.ckpt")
    rl.load_policy("cheetah.ckpt")


def hindsight():
    import lightning_rl as rl

    task, replay = "gymnasium_robotics:FetchReach-v4", {"hindsight": "future", "capacity": 10**6}
    settings = {"gamma": 0.95, "batch_size": 256, "hidden_sizes": [256] * 3, "buffer": replay}
    rl.train("sac", task, steps=200_000, **settings).save("reach.ckpt")
    score = rl.load_policy("reach.ckpt").score(range(2))
    print(score.returns, score.details)


def falling_learning_rate_twice():
    import lightning_rl as rl

    first = rl.train("ppo", "CartPole-v1", 20_000, lr=rl.Schedule(1e-3, 0, steps=20_000))
    again = {"lr": rl.Schedule(1e-3, 0, steps=10_000), "warm_start": first.save("first.ckpt")}
    rl.train("ppo", "CartPole-v1", 10_000, **again)


def gif():
    import lightning_rl as rl

    rl.train("ppo", "LunarLander-v3", steps=100_000).play(video="lander.gif")


THEIR_LINES = {
    train_save_load_score_and_watch: 16,
    several_processes: 24,
    several_copies_with_replay: 6,
    dict_observations: 5,
    keep_the_best_and_plot: 46,
    atari: 12,
    normalize_save_and_load: 20,
    hindsight: 38,
    falling_learning_rate_twice: 9,
    gif: 13,
}


def run_briefly(job):
    import lightning_rl as rl

    def brief(config, env, steps, train=rl.train, **settings):
        pace = {"warmup_steps": 250, "steps_per_round": 64, "batch_size": 32}
        evaluation = {"evaluation": {"episodes": 1, "max_episode_steps": 20}}
        return train(config, env, 256, **pace | settings | evaluation)

    os.environ.update(SDL_VIDEODRIVER="dummy", MPLBACKEND="agg")
    with TemporaryDirectory() as folder, contextlib.chdir(folder), patch.object(rl, "train", brief):
        job()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--run", action="store_true")
    args = parser.parse_args()
    for job, theirs in THEIR_LINES.items():
        if args.run:
            run_briefly(job)
        ours = sum(map(bool, inspect.getsource(job).splitlines()[1:]))
        print(f"{job.__name__}: {theirs} lines there, {ours} here")


if __name__ == "__main__":
    main()
