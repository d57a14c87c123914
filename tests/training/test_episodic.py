"""Rounds and budgets in episodes, and what is recorded for bsuite."""

import gymnasium as gym
import numpy as np
import pytest

import lightning_rl as rl
from tests.support import runs, tiny_envs
from tests.support.algorithms import small_dqn, small_ppo

IN_EPISODES = {"total_steps": None, "steps_per_round": None, "warmup_steps": 0, "batch_size": 1}


class Rounds(rl.Listener):
    def __init__(self):
        self.seen = []

    def on_train_batch_start(self, trainer, module, item, *_):
        self.seen.append((module.clock.steps, item.updates))


@pytest.mark.parametrize(
    ("num_envs", "pace", "expected"),
    [
        (1, {"episodes_per_round": 1}, [(1, 3), (3, 3), (10, 3), (11, 3)]),
        (1, {"episodes_per_round": 2}, [(3, 3), (11, 3)]),
        (2, {"episodes_per_round": 1}, [(2, 6), (6, 6)]),
        (
            1,
            {"episodes_per_round": 1, "steps_per_round": 4},
            [(1, 3), (3, 3), (7, 3), (10, 3), (11, 3)],
        ),
    ],
)
def test_any_algorithm_can_learn_after_each_episode(num_envs, pace, expected):
    rounds, env = Rounds(), rl.EnvConfig(factory=tiny_envs.Film, num_envs=num_envs)
    settings = IN_EPISODES | pace | {"total_episodes": 4, "updates_per_round": 3}
    run = runs.train(small_dqn(), env, callbacks=[rounds], **settings)
    assert (rounds.seen, len(runs.episodes(run))) == (expected, 4)


@pytest.mark.parametrize("make", [small_dqn, small_ppo])
def test_a_budget_in_episodes_can_be_raised_and_not_undercut(make):
    def run(name, episodes):
        pace = IN_EPISODES | {"episodes_per_round": 1, "batch_size": 8, "total_episodes": episodes}
        callbacks = [rl.TrainingLog(1)]
        return runs.train(
            make(), "CartPole-v1", run_dir=name, ckpt_path="last", callbacks=callbacks, **pace
        )

    run("resumed", 3)
    runs.assert_same_run(run("straight", 6), run("resumed", 6))
    with pytest.raises(rl.UsageError, match=r"data\.total_episodes=2, but the run is already"):
        run("resumed", 2)


@pytest.mark.parametrize("setting", ["deep_sea/0", "cartpole_swingup/0"])
def test_bsuites_loader_reads_what_its_own_logger_would_write_also_after_a_resume(setting):
    bsuite = pytest.importorskip("bsuite")
    from bsuite.logging import csv_load

    def run(env, name, episodes):
        pace = IN_EPISODES | {"episodes_per_round": 1, "updates_per_round": 1}
        model = small_dqn(epsilon=1.0)
        runs.train(model, env, run_dir=name, ckpt_path="last", total_episodes=episodes, **pace)

    episodes = 14 if setting == "deep_sea/0" else 3
    run(
        lambda: bsuite.load_and_record_to_csv(setting, "theirs", overwrite=True), "logged", episodes
    )
    run(setting, "resumed", episodes - 1)
    run(setting, "resumed", episodes)
    ours, theirs = (
        csv_load.load_bsuite(folder)[0].drop(columns="results_dir")
        for folder in ("resumed/bsuite", "theirs")
    )
    assert (list(ours), ours.episode.max()) == (list(theirs), episodes)
    assert ours.bsuite_id.equals(theirs.bsuite_id)
    np.testing.assert_allclose(*(x.select_dtypes("number") for x in (ours, theirs)), atol=1e-6)


@pytest.mark.parametrize("discount", [0.0, 1.0])
def test_any_dm_env_trains_and_its_last_discount_tells_a_time_limit(discount):
    dm_env = pytest.importorskip("dm_env")
    pytest.importorskip("shimmy")

    class Task(dm_env.Environment):
        def observation_spec(self):
            return {"x": dm_env.specs.Array((2,), np.float64)}

        def action_spec(self):
            return dm_env.specs.DiscreteArray(2)

        def reset(self):
            return dm_env.restart({"x": np.ones(2)})

        def step(self, action):
            return dm_env.TimeStep(dm_env.StepType.LAST, 1.0, discount, {"x": np.ones(2)})

    buffer = rl.PrioritizedReplayBuffer(100)
    runs.train(small_dqn(gamma=0.5), Task, total_steps=64, buffer=buffer)
    assert buffer[0].discount == 0.5 * discount


def test_the_target_can_be_copied_by_episodes():
    copies = []

    class Watch(rl.Listener):
        def on_train_batch_start(self, trainer, module, item, _):
            pairs = zip(module.online.parameters(), module.target.parameters(), strict=True)
            if module.clock.updates and all(x.equal(y) for x, y in pairs):
                copies.append(module.clock.episodes)

    env = rl.EnvConfig(factory=tiny_envs.Tiny, kwargs={"limit": 32})
    runs.train(rl.DQN(target_sync_episodes=3), env, total_steps=320, callbacks=[Watch()])
    assert copies == [3, 6, 9]


@pytest.mark.parametrize(("win_return", "saves"), [(40, [48, 80, 96]), (41, [96])])
def test_a_win_is_saved(win_return, saves):
    class Watch(rl.Listener):
        def on_save_checkpoint(self, trainer, module, checkpoint):
            seen.append(module.clock.steps)

    seen, env = [], rl.EnvConfig(factory=tiny_envs.Tiny, kwargs={"limit": 40})
    callbacks = [Watch(), rl.Checkpointer(win_return=win_return)]
    runs.train(rl.DQN(), env, total_steps=96, callbacks=callbacks)
    assert seen == saves


def test_the_latest_episodes_observations_and_actions_are_kept_across_a_resume():
    def train(run_dir, total_steps):
        record = rl.Trajectories(episodes=3)
        settings = {"run_dir": run_dir, "ckpt_path": "last", "callbacks": [record]}
        env = rl.EnvConfig("CartPole-v1", num_envs=2)
        runs.train(rl.PIN(), env, total_steps=total_steps, **settings)
        return record.kept

    train("stopped", 192)
    kept, straight = train("stopped", 208), train("straight", 208)
    np.testing.assert_equal(list(kept), list(straight))
    saved = np.load("stopped/trajectories.npz")
    assert saved["terminations"].sum() == len(kept) == 3
    car = gym.make("CartPole-v1").unwrapped
    rows = zip(saved["observations"], saved["actions"], saved["next_observations"], strict=True)
    for obs, action, next_obs in rows:
        car.reset()
        car.state = obs
        assert car.step(action)[0] == pytest.approx(next_obs, abs=1e-5)
