import os
import signal
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

import lightning_rl as rl
from lightning_rl.buffers.reading.sequences import EPISODE_START, STATE
from lightning_rl.training.collecting import waits
from tests.support import runs, tiny_envs
from tests.support.algorithms import every_algorithm, small_dqn, small_ppo
from tests.support.uneven import Delay, children, delayed


def free(env="CartPole-v1", num_envs=4, **settings):
    return rl.EnvConfig(env, num_envs, lockstep=False, **settings)


class Keeping(rl.Listener):
    def __init__(self):
        self.steps = []

    def on_steps(self, trainer, steps):
        self.steps.append(steps)


@every_algorithm
def test_every_algorithm_resumes_exactly_from_the_middle_of_a_round(member):
    def train(run_dir, **more):
        env = free(member.classic, 2, kwargs={"max_episode_steps": 11})
        pace = {"total_steps": 160, "steps_per_round": 32, "max_updates_per_item": 3}
        return runs.train(member.make(), env, run_dir=run_dir, **pace, **more)

    whole = train("whole")
    assert runs.clock(train("cut", callbacks=[runs.StopAfter(3)]))["steps"] < 160
    runs.assert_same_run(whole, train("cut", ckpt_path="last"))


class Kill(rl.Listener):
    def on_steps(self, trainer, steps):
        if trainer.lightning_module.clock.steps > 200:
            Path("children").write_text(" ".join(str(x.pid) for x in children("")))
            os.kill(os.getpid(), signal.SIGKILL)


def train_delayed(workers, run_dir, mean=0.0, callbacks=()):
    Delay.set_mean(mean)
    model = small_dqn(longest_hold=8, normalize_observations=True)
    given = {"run_dir": run_dir, "ckpt_path": "last", "total_steps": 320}
    callbacks = [rl.Checkpointer(every_steps=128), *callbacks]
    return runs.train(model, free(delayed, 8, workers=workers), callbacks=callbacks, **given)


@pytest.mark.slow
def test_the_run_depends_neither_on_delays_nor_on_workers_nor_on_a_kill():
    here = train_delayed(0, "here")
    line = "from tests.envs.test_free_running import *; train_delayed(2, 'moved', 0.004, [Kill()])"
    Path("killed.py").write_text(line)
    runs.run_program("killed.py", program=[sys.executable], status=-signal.SIGKILL)
    assert 0 < runs.clock("moved")["steps"] < 200
    assert len(orphans := Path("children").read_text().split()) >= 3
    moved = train_delayed(8, "moved", mean=0.001)
    runs.assert_same_run(here, moved)
    assert not [
        x for x in psutil.process_iter(["cmdline"]) if str(x.pid) in orphans and x.info["cmdline"]
    ]
    assert not children("acting_process") + children("workers.main")
    for tag in ("speed/learner_waiting", "speed/workers_waiting"):
        assert 0 <= runs.curves(moved)[tag][-1][1] <= 1


@pytest.mark.parametrize(("make", "lag"), [(small_dqn, 1), (small_ppo, 0)])
def test_only_with_replay_are_the_weights_a_round_old_and_the_clock_is_each_steps_own(make, lag):
    class Stamping(type(make())):
        def act(self, *arguments):
            stamp = [[self.clock.updates, self.clock.steps, torch.rand(()).item()]]
            return super().act(*arguments)._replace(extras={"stamp": np.array(stamp)})

    class Counting(Keeping):
        def on_steps(self, trainer, steps):
            self.steps.append((steps, trainer.lightning_module.clock.updates))

    model = Stamping(hidden_sizes=[4])
    runs.train(model, free(), total_steps=160, warmup_steps=0, callbacks=[kept := Counting()])
    steps, updates = zip(*kept.steps, strict=True)
    stamps = np.concatenate([x.extras["stamp"] for x in steps])
    assert updates[-1] > 0
    assert stamps[::16, 0].tolist() == [0] * lag + list(updates[: len(updates) - lag])
    assert stamps[:, 1].tolist() == np.repeat(np.arange(0, 160, 4), 4).tolist()
    assert len(set(stamps[:, 2])) == 160


def test_each_streams_steps_follow_on_from_one_another_across_rounds():
    run = runs.train(small_dqn(), free(num_envs=3), total_steps=300, callbacks=[kept := Keeping()])
    obs, next_obs, ended, stream = (
        np.concatenate([getattr(x, name) for x in kept.steps])
        for name in ("obs", "next_obs", "terminated", "stream")
    )
    assert stream.tolist() == [0, 1, 2] * 102
    assert ((next_obs[:-3] == obs[3:]).all(axis=1) == ~ended[:-3]).all()
    ends = [row // 3 * 3 + 3 for row in np.flatnonzero(ended)]
    assert [episode["step"] for episode in runs.episodes(run)] == ends
    # 8 updates for every 16 steps, from the round that ends the warm-up at 72.
    assert runs.clock(run)["updates"] == 8 * (306 // 16 - 54 // 16)


def test_a_memory_is_carried_across_rounds_and_a_resume():
    def train(run_dir, **more):
        model = small_ppo(memory="gru", sequence_length=4)
        return runs.train(model, free(num_envs=2), run_dir=run_dir, total_steps=128, **more)

    whole = train("whole", callbacks=[kept := Keeping()])
    train("cut", callbacks=[runs.StopAfter(5)])
    runs.assert_same_run(whole, train("cut", ckpt_path="last"))
    for steps in kept.steps:
        is_blank = ~steps.extras[STATE].any(axis=1)
        assert (is_blank == steps.extras[EPISODE_START]).all()


@pytest.mark.parametrize(
    ("algorithm", "num_envs", "given", "expected"),
    [
        (rl.PPO, 8, {}, (1024, None)),
        (rl.PPO, 32, {}, (8192, None)),
        (rl.SAC, 8, {}, (128, 128)),
        (rl.SAC, 1, {}, (16, 16)),
        (rl.SAC, 8, {"steps_per_round": 24}, (24, 8)),
        (rl.SAC, 8, {"updates_per_round": 4}, (8, 4)),
    ],
)
def test_rounds_grow_to_suit_unless_they_are_given(algorithm, num_envs, given, expected):
    data = rl.RLDataModule(free("Pendulum-v1", num_envs), **given)
    data.take_defaults(algorithm().needs())
    assert (data.steps_per_round, data.updates_per_round) == expected


def test_rounds_can_be_counted_in_episodes():
    env = free("Pendulum-v1", 2, kwargs={"max_episode_steps": 32})
    pace = {"episodes_per_round": 2, "steps_per_round": None, "warmup_steps": 0}
    model = rl.SAC(hidden_sizes=[4])
    clock = runs.clock(runs.train(model, env, total_steps=192, **pace))
    assert (clock["steps"], clock["episodes"], clock["updates"]) == (192, 6, 24)


def faulty(**settings):
    return free(tiny_envs.Faulty, 2, kwargs={"fault": "raise", "at": 100}, **settings)


def test_a_failure_names_its_step_and_the_run_goes_on_from_its_save(caplog):
    with pytest.raises(rl.RunError, match="Environment 0 failed at step 199: its step raised OSE"):
        runs.train(small_dqn(), faulty(), run_dir="run", callbacks=[rl.Checkpointer(64)])
    assert runs.clock("run")["steps"] == 192
    runs.train(small_dqn(), faulty(), run_dir="run", ckpt_path="last", total_steps=256)
    assert runs.clock("run")["steps"] == 256
    assert "closed as truncated" in caplog.text


def test_a_rebuilt_environments_episode_is_closed():
    env = faulty(max_restarts=2)
    run = runs.train(small_dqn(), env, total_steps=240, callbacks=[kept := Keeping()])
    valid = np.concatenate([x.valid for x in kept.steps])
    ended = np.concatenate([x.terminated | x.truncated for x in kept.steps])
    assert np.flatnonzero(~valid).tolist() == [198, 199]
    assert ended[196:198].all()
    assert runs.curves(run)["env/restarts"][-1][1] == 2


def test_what_needs_lockstep_is_refused():
    with pytest.raises(rl.UsageError, match=r"batched simulator.*data.env.lockstep to true"):
        runs.train(small_dqn(), free(vectorized=True))

    class Watching(rl.Listener):
        def on_tick(self, trainer, render): ...

    with pytest.raises(rl.UsageError, match="Watching watches each step"):
        runs.train(small_dqn(), free(), callbacks=[Watching()])
    runs.train(small_dqn(), rl.EnvConfig("CartPole-v1", 4), run_dir="run", total_steps=16)
    with pytest.raises(rl.UsageError, match=r"data\.env\.lockstep"):
        runs.train(small_dqn(), free(), run_dir="run", ckpt_path="last")


@pytest.mark.parametrize("address", ["far", "host:99999", "ray://host:1", 5])
def test_a_cluster_is_local_or_an_address(address):
    assert not rl.EnvConfig("CartPole-v1", cluster="local").lockstep
    with pytest.raises(rl.UsageError, match=r"data\.env\.cluster=.* Give local, or"):
        rl.EnvConfig("CartPole-v1", cluster=address)


def test_a_run_that_waits_for_its_slowest_worker_says_so_once(caplog, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(waits, "perf_counter", lambda: now[0])
    counter = waits.Waits("Set this.")
    for _ in range(5):
        now[0] += 4
        counter.add(3, [3, 0.5, 0.5, 0])
        assert counter.take() == {
            "speed/learner_waiting": 0.75 if _ else 1,
            "speed/workers_waiting": pytest.approx(0.75 if _ else 2 / 3),
        }
    assert caplog.messages == [
        "The run spends 55% of its time waiting for the slowest worker. Set this."
    ]
