"""A program that trains each algorithm on two ranks, straight and with a stop.

Starting the ranks takes longer than the runs do, so one pair of processes makes them all.
"""

import lightning_rl as rl
from tests.support import tiny_envs
from tests.support.algorithms import REAL_TASKS, ROSTER
from tests.support.batched import SavedLoops
from tests.support.callbacks import RankReport
from tests.support.features import FEATURES
from tests.support.runs import StopAfter, train

# By roster name: settings of the model, and of the run.
CASES = {
    "rainbow": ({}, {}),
    "branching_dqn": ({}, {"env": tiny_envs.Dials, "held_out": [[10, 50]]}),
    "ppo": ({"target_kl": 1e-4, "normalize_observations": True}, {}),
    "ppo_box": (
        {"normalize_observations": True},
        {
            "trainer": {"devices": 2, "precision": "bf16-mixed"},
            "env": ROSTER["ppo_box"].tiny(SavedLoops, 4),
        },
    ),
    "w_learning": ({}, {}),
    "pin": ({"redraw_prior_episodes": 3}, {"episodes_per_round": 1, "steps_per_round": None}),
    "bootstrapped_dqn": ({}, {}),
    "hyper": ({}, {}),
    "expected_sarsa": ({}, {}),
    "sac": ({}, {}),
    # Each rank has its own number of idle rows.
    "dqn": ({"n_step": 3}, {"env": rl.EnvConfig(factory=SavedLoops, num_envs=3)}),
    "actor_critic": ({}, {}),
} | {name: (settings, {"env": env}) for name, (_, settings, env) in REAL_TASKS.items()}


def _legs(name):
    report = RankReport(name)
    return [("straight", report), ("stopped", StopAfter(8)), ("stopped", RankReport(name))]


if __name__ == "__main__":
    for name, (settings, given) in CASES.items():
        member = ROSTER[REAL_TASKS[name][0] if name in REAL_TASKS else name]
        shared = {"env": member.classic, "trainer": {"devices": 2}, "max_updates_per_item": 3}
        shared |= {"total_steps": 224, "batch_size": 8, "ckpt_path": "last"}
        for run, callback in _legs(name):
            callbacks = [callback, rl.Diagnostics(100), rl.TrainingLog(100)]
            train(
                member.make(**settings),
                run_dir=f"{name}/{run}",
                callbacks=callbacks,
                **shared | given,
            )
    for name, feature in FEATURES.items():
        for run, callback in _legs(name):
            given = {"trainer": {"devices": 2}, "max_updates_per_item": 3, "ckpt_path": "last"}
            feature.train(192, run_dir=f"{name}/{run}", callbacks=[callback], **given)
