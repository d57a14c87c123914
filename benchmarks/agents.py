"""Teams on mpe2: what `mappo` and `qmix` learn, and speed beside Stable-Baselines3 with SuperSuit.

    python benchmarks/agents.py [--only spread speed] [--config qmix] [--seeds 1 2 3]

It needs the extra `multiagent`, and for the speed `bench`. A score is the mean return per agent of
`last.ckpt`, over episodes that no evaluation has played. A step is one agent's action.
"""

import argparse
import tempfile
import time
from statistics import median
from typing import Any

import torch

import lightning_rl as rl

# Each task's id, its budget if not the config's, and the score to pass.
TASKS = {
    "spread": ("mpe/simple_spread-v4", None, -14.0),
    "speaker_listener": ("mpe/simple_speaker_listener-v4", 150_000, -16.7),
}
EPISODES, QUIET = 400, {"enable_progress_bar": False, "accelerator": "cpu"}
COPIES, ROLLOUT, BATCH, EPOCHS, TIMED_ROUNDS = 8, 3072, 256, 10, 6


def learn(task: str, config: str, seeds: list[int], steps: int | None) -> None:
    env, budget, mark = TASKS[task]
    scores = []
    for seed in seeds:
        started = time.process_time()
        with tempfile.TemporaryDirectory() as folder:
            policy = rl.train(
                config, env, steps or budget, seed=seed, run_dir=folder, trainer=QUIET
            )
        seconds = time.process_time() - started
        scores.append(policy.score(range(EPISODES)).mean_return)
        print(f"{task}, {config}, seed {seed}: {scores[-1]:.1f} after {seconds:.0f} CPU-seconds")
    print(f"{task}, {config}: median {median(scores):.1f}, worst {min(scores):.1f}, mark {mark}")


class Rounds(rl.Listener):
    """Notes the time and the steps as each round's updates end."""

    def __init__(self) -> None:
        self.marks: list[tuple[float, int]] = []

    def on_train_batch_end(self, trainer: Any, module: Any, *_: Any) -> None:
        if not module.clock.updates_owed:
            self.marks.append((time.process_time(), module.clock.steps))


def our_speed() -> float:
    rounds, steps = Rounds(), ROLLOUT * (TIMED_ROUNDS + 1)
    env = rl.EnvConfig(TASKS["spread"][0], num_envs=COPIES)
    data = rl.RLDataModule(env, total_steps=steps, steps_per_round=ROLLOUT, batch_size=BATCH)
    with tempfile.TemporaryDirectory() as folder:
        trainer = rl.Trainer(run_dir=folder, callbacks=[rounds, rl.Evaluator(0)], **QUIET)
        trainer.fit(rl.PPO(epochs=EPOCHS, compile=False), datamodule=data)
    (start, first), (end, last) = rounds.marks[0], rounds.marks[-1]
    return (last - first) / (end - start)


def their_speed() -> float:
    import stable_baselines3
    import supersuit
    from mpe2 import simple_spread_v4

    rows = supersuit.pettingzoo_env_to_vec_env_v1(simple_spread_v4.parallel_env())
    env = supersuit.concat_vec_envs_v1(rows, COPIES, base_class="stable_baselines3")
    pace = {"n_steps": ROLLOUT // env.num_envs, "batch_size": BATCH, "n_epochs": EPOCHS}
    model = stable_baselines3.PPO("MlpPolicy", env, device="cpu", **pace).learn(ROLLOUT)
    started = time.process_time()
    model.learn(ROLLOUT * TIMED_ROUNDS, reset_num_timesteps=False)
    return ROLLOUT * TIMED_ROUNDS / (time.process_time() - started)


def simulator_speed() -> float:
    from mpe2 import simple_spread_v4

    env, steps, started = simple_spread_v4.parallel_env(), 0, time.process_time()
    while steps < ROLLOUT:
        env.reset(seed=steps)
        while env.agents:
            steps += len(env.step(dict.fromkeys(env.agents, steps % 5))[0])
    return steps / (time.process_time() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[*TASKS, "speed"], choices=[*TASKS, "speed"])
    parser.add_argument("--config", default="mappo")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--steps", type=int, help="in place of each task's budget")
    args = parser.parse_args()
    torch.set_num_threads(1)
    for task in [name for name in args.only if name in TASKS]:
        learn(task, args.config, args.seeds, args.steps)
    if "speed" in args.only:
        ours, theirs, alone = our_speed(), their_speed(), simulator_speed()
        print(
            f"Steps per CPU-second of PPO on spread: {ours:,.0f} here, {theirs:,.0f} in "
            f"Stable-Baselines3 ({ours / theirs:.2f} times); the simulator alone makes {alone:,.0f}"
        )


if __name__ == "__main__":
    main()
