"""Environments that raise, exit, die or hang, and callbacks that fail."""

import json
import signal
import time
from pathlib import Path

import numpy as np
import pytest
import pytorch_lightning as pl
from pytest import approx

import lightning_rl as rl
from lightning_rl.cli.main import main
from tests.support import awkward_envs as awkward, runs, tiny_envs
from tests.support.algorithms import ROSTER, small_dqn, with_cases
from tests.support.batched import synced
from tests.support.runs import SHORT, train

FLAKY = "tests.support.awkward_envs.Flaky"


def flaky(fault="raise", at=100, **settings):
    return rl.EnvConfig(factory=awkward.Flaky, kwargs={"fault": fault, "at": at}, **settings)


def flaky_line(fault, at=300, **settings):
    env = {"id": FLAKY, "kwargs": {"fault": fault, "at": at}} | settings
    return ("fit", *SHORT, "--data.env", json.dumps(env), "--run_dir", "run")


def restarts(run):
    return runs.curves(run)["env/restarts"][-1][1]


def test_an_environment_that_opens_only_once_is_found_before_the_first_step():
    model = small_dqn()
    with pytest.raises(rl.UsageError, match=r"evaluation\.every_steps"):
        train(model, awkward.Exclusive, callbacks=[rl.Evaluator(200)])
    assert model.clock.steps == 0
    assert runs.clock(train(small_dqn(), awkward.Exclusive, total_steps=80))["steps"] == 80


def test_a_failure_names_the_setting_with_which_the_run_goes_on(capsys):
    assert main(list(flaky_line("raise"))) == 1
    assert "data.env.max_restarts" in capsys.readouterr().err
    assert runs.clock("run")["steps"] == 299
    assert main(["fit", "--ckpt_path", "run/last.ckpt", "--data.env.max_restarts", "1"]) == 0
    assert (runs.clock("run")["steps"] >= 640, restarts("run")) == (True, 1)


@pytest.mark.parametrize(
    "env",
    [
        lambda **x: flaky(**x),
        lambda **x: flaky("exit", **x),
        lambda **x: flaky("sleep", step_timeout=0.1, **x),
        lambda **x: flaky(workers=1, **x),
        pytest.param(lambda **x: flaky("die", workers=1, **x), marks=pytest.mark.slow),
        pytest.param(
            lambda **x: flaky("block", workers=1, step_timeout=0.2, **x), marks=pytest.mark.slow
        ),
        lambda **x: rl.EnvConfig(factory=lambda: synced(1, awkward.Flaky, "SameStep"), **x),
    ],
    ids=["raise", "exit", "sleep", "worker", "dead_worker", "blocked_worker", "batched"],
)
def test_a_failed_environment_is_rebuilt_up_to_the_limit(env):
    run = train(small_dqn(), env(max_restarts=2), total_steps=240)
    assert restarts(run) == 2
    lengths = [row["length"] for row in runs.episodes(run)]
    assert lengths[:30] == ([7] * 14 + [1]) * 2
    with pytest.raises(rl.RunError, match=r"step 199: .*max_restarts"):
        train(small_dqn(), env(max_restarts=1), total_steps=240)


@with_cases(["num_envs"], [[1], [3]], only=lambda member: not member.on_policy)
def test_an_episode_lost_to_a_restart_is_no_termination_in_replay(member, num_envs):
    env, replay = member.tiny(awkward.Flaky, num_envs, at=6, limit=100), member.replay(200)
    env.max_restarts = 10_000
    run = train(model := member.make(gamma=0.9, n_step=1), env, total_steps=96, **replay)
    batch = runs.stored(replay["buffer"], model)
    assert restarts(run) >= 15
    assert (batch.reward.ravel(), batch.discount) == (approx(1), approx(0.9))


@pytest.mark.slow
@with_cases(["num_envs"], [[1], [3]], only=lambda member: member.on_policy)
def test_nor_in_a_rollout(member, num_envs):
    env = member.tiny(awkward.Flaky, num_envs, at=6, limit=100)
    env.max_restarts = 10_000
    policy = runs.learned_policy(member, env, total_steps=2000)
    assert policy.value(np.ones(1)) == approx(1 / (1 - 0.9), abs=0.15)


def test_the_limit_counts_over_resumes():
    train(small_dqn(), flaky(max_restarts=1), total_steps=160, run_dir="run")
    with pytest.raises(rl.RunError, match="step 199"):
        train(small_dqn(), flaky(max_restarts=1), run_dir="run", ckpt_path="last")


@pytest.mark.parametrize("workers", [0, 1])
def test_a_step_may_have_a_time_limit(workers):
    with pytest.raises(rl.RunError, match=r"step 100: .*step_timeout=0.1 .*in _sleep"):
        train(small_dqn(), flaky("sleep", step_timeout=0.1, workers=workers), run_dir="run")
    assert runs.clock("run")["steps"] == 99


@pytest.mark.parametrize("workers", [0, 1])
def test_an_environment_that_exits_has_failed(workers, capsys):
    assert main(list(flaky_line("exit", workers=workers))) == 1
    assert "failed at step 300" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "workers"), [("sleep", 0), ("sleep", 1), ("block", 0)])
def test_a_signalled_run_says_what_it_waits_for_and_a_second_signal_ends_it(fault, workers):
    process = runs.start(*flaky_line(fault, workers=workers))
    while not Path("failing").exists() and process.poll() is None:
        time.sleep(0.05)
    for pause in (1.5, 0):
        process.send_signal(signal.SIGTERM)
        time.sleep(pause)
    result = runs.finish(process, timeout=30)
    assert (result.returncode, "Waiting for an environment" in result.stderr) == (143, True)
    if fault == "sleep":
        assert runs.clock("run")["steps"] == 299


class Breaks(pl.Callback):
    def __init__(self, hook):
        setattr(self, hook, self.fail)

    def fail(self, trainer, module, *_):
        if module.clock.steps >= 400:
            raise OSError("the dashboard is down")


class FailingEvaluation(rl.Evaluator):
    def on_train_batch_end(self, trainer, module, *_):
        Breaks.fail(self, trainer, module)


@pytest.mark.parametrize("name", ["dqn", "ppo"])
@pytest.mark.parametrize(
    "callback", [lambda: Breaks("on_train_batch_end"), lambda: FailingEvaluation(0)]
)
def test_a_failure_between_items_loses_nothing(name, callback):
    make = ROSTER[name].make
    with pytest.raises(OSError, match="dashboard"):
        train(make(), "CartPole-v1", run_dir="run", callbacks=[callback()])
    assert runs.clock("run")["steps"] == 400
    train(make(), "CartPole-v1", run_dir="run", ckpt_path="last")
    runs.assert_same_run("run", train(make(), "CartPole-v1"))


def test_a_save_that_is_not_exact_never_replaces_one_that_is(caplog):
    checkpointer = rl.Checkpointer(every_steps=64)
    with pytest.raises(rl.RunError):
        train(small_dqn(), flaky(), run_dir="run", callbacks=[checkpointer])
    assert [runs.clock("run", x)["steps"] for x in ("last.ckpt", "rescued.ckpt")] == [64, 99]
    assert "--ckpt_path run/rescued.ckpt" in caplog.text
    train(small_dqn(), flaky(), total_steps=160, ckpt_path="run/rescued.ckpt")
    assert "not exact" in caplog.text
    assert not Path("run/rescued.ckpt").exists()


def test_half_an_update_is_never_saved():
    class Broken(rl.DQN):
        def after_update(self):
            raise OSError("in mid-update")

    with pytest.raises(OSError, match="mid-update"):
        train(Broken(), tiny_envs.Tiny, run_dir="run")
    assert not list(Path("run").glob("*.ckpt"))


@pytest.mark.slow
def test_two_ranks_each_rebuild_their_own():
    line = flaky_line("raise", at=150, max_restarts=2)
    runs.run_program(*line, "--trainer.devices", 2)
    assert runs.clock("run")["steps"] >= 640
    assert restarts("run") == 4
