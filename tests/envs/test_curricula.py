"""Changing the training environments from a callback, or by a schedule."""

import os
import shutil
import signal

import gymnasium as gym
import numpy as np
import pytest
import pytorch_lightning as pl
from pettingzoo.utils import OrderEnforcingWrapper

import lightning_rl as rl
from tests.support import runs
from tests.support.stairs import Located, SavedStairs, Stairs, batch_of_stairs
from tests.support.tiny_games import Nim


class Teacher(rl.Listener):
    """Gives `lessons[step]` the environments when the run gets there, and keeps what they show."""

    def __init__(self, lessons=()):
        self.lessons, self.seen, self.scores = dict(lessons), [], []

    def on_steps(self, trainer, steps):
        self.seen += steps.obs.tolist()
        self.lessons.get(trainer.lightning_module.clock.steps, id)(trainer.envs)

    def on_evaluation(self, trainer, score):
        self.scores += score.returns


def train(env, *callbacks, total_steps=96, **kwargs):
    model = rl.DQN(hidden_sizes=[4])
    pace = {"total_steps": total_steps, "warmup_steps": 16, "updates_per_round": 1}
    return runs.train(model, env, callbacks=callbacks, **pace, **kwargs)


FORMS = {
    "copies": {"id": Stairs, "wrappers": [gym.wrappers.RecordEpisodeStatistics]},
    "workers": {"id": Stairs, "workers": 2},
    "batch": {"id": batch_of_stairs, "vectorized": True},
}


@pytest.mark.parametrize("form", FORMS)
def test_orders_reach_every_training_copy_and_no_evaluation(form):
    def lesson(envs):
        with pytest.raises(rl.UsageError, match=r"no attribute 'levle'.*Did you mean 'level'"):
            envs.set_attr("levle", 1)
        with pytest.raises(rl.RunError, match=r"call\('climb'\) raised TypeError"):
            envs.call("climb", "a")
        assert envs.get_attr("level") == [0, 0]
        envs.set_attr("level", 4)
        assert envs.call("climb", by=2) == [6, 6]

    teacher = Teacher({32: lesson})
    train(rl.EnvConfig(num_envs=2, **FORMS[form]), teacher, rl.Evaluator(48, 2))
    assert [level for level, _ in teacher.seen] == [0] * 34 + [6] * 62
    assert teacher.scores == [0] * 4


@pytest.mark.parametrize("form", FORMS)
def test_a_schedule_sets_its_value_before_each_episode(form):
    teacher, schedules = Teacher(), {"level": {"start": -10.0, "end": 30, "steps": 80}}
    train(rl.EnvConfig(num_envs=2, schedules=schedules, **FORMS[form]), teacher)
    levels, firsts = np.transpose(teacher.seen)
    assert firsts.tolist() == [min(30, -10 + step // 10 * 5) for step in range(96)]
    assert form == "batch" or levels.tolist() == firsts.tolist()


def test_copies_at_their_own_pace_follow_schedules_and_orders():
    schedules = {"level": {"start": -10.0, "end": 30, "steps": 80}}
    train(rl.EnvConfig(Stairs, 2, lockstep=False, schedules=schedules), teacher := Teacher())
    assert [x for x, _ in teacher.seen] == [min(30, -10 + step // 10 * 5) for step in range(96)]
    train(rl.EnvConfig(Stairs, 2, lockstep=False), teacher := Teacher(CLIMBS))
    # With replay, a round is under way whenever an order is given.
    assert [x for x, _ in teacher.seen] == [0] * 34 + [1] * 32 + [3] * 30


def test_a_game_of_several_agents_is_reached_through_its_wrappers():
    class Ask(pl.Callback):
        def on_train_end(self, trainer, module):
            self.found = trainer.envs.get_attr("stones")

    wrappers, schedules = [OrderEnforcingWrapper], {"stones": rl.Schedule(2, 8, steps=32)}
    run = train(rl.EnvConfig(Nim, wrappers=wrappers, schedules=schedules), ask := Ask())
    assert ask.found == [8]
    lengths = [x["length"] for x in runs.episodes(run)]
    assert lengths[0] <= 2 < 4 <= lengths[-1]


def test_a_schedule_keeps_an_integer_whole():
    teacher = Teacher({96: lambda envs: kinds.extend(map(type, envs.get_attr("level")))})
    kinds = []
    train(rl.EnvConfig(Stairs, schedules={"level": rl.Schedule(0, 3, steps=80)}), teacher)
    assert (sorted({level for level, _ in teacher.seen}), kinds) == ([0, 1, 2, 3], [int])


def heavier(envs):
    envs.set_attr("gravity", 3 * envs.get_attr("gravity")[0])


CLIMBS = {16: lambda x: x.call("climb"), 48: lambda x: x.call("climb", 2)}
RESUMED = {
    "replayed": (rl.EnvConfig(Stairs, 2), CLIMBS | {32: lambda x: x.set_attr("level", 7)}),
    "saved": (rl.EnvConfig(SavedStairs, 2), CLIMBS),
    "gymnasium's": (rl.EnvConfig("CartPole-v1", 2), {16: heavier, 48: heavier}),
    "batched": (rl.EnvConfig("CartPole-v1", 2, vectorized=True), {16: heavier}),
    "at their own pace": (
        rl.EnvConfig("CartPole-v1", 2, lockstep=False, schedules={"length": rl.Schedule(1, 2, 90)}),
        {48: heavier},
    ),
    "scheduled": (
        rl.EnvConfig("CartPole-v1", 2, workers=2, schedules={"length": rl.Schedule(0.1, 1, 90)}),
        {48: heavier},
    ),
}


@pytest.mark.parametrize("case", RESUMED)
def test_a_resume_is_exact_after_changes_in_mid_episode(case, caplog):
    env, lessons = RESUMED[case]
    whole = train(env, straight := Teacher(lessons), run_dir="whole")
    train(env, first := Teacher(lessons), runs.StopAfter(4), run_dir="cut")
    cut = train(env, second := Teacher(lessons), run_dir="cut", ckpt_path="last")
    assert first.seen and second.seen and first.seen + second.seen == straight.seen
    assert runs.weight_bytes(cut) == runs.weight_bytes(whole)
    assert "not exact" not in caplog.text


def test_changes_outlive_the_environments_state():
    run = train(Stairs, Teacher(CLIMBS), run_dir="run", total_steps=64)
    shutil.rmtree(run / runs.checkpoint(run)["rank_state"]["folder"])
    train(Stairs, teacher := Teacher(), run_dir="run", ckpt_path="last")
    assert teacher.seen == [[3, 3]] * 32


@pytest.mark.parametrize("form", ["copies", "batch"])
def test_a_rebuilt_environment_keeps_the_changes(form, caplog):
    teacher = Teacher({16: lambda envs: (envs.set_attr("level", 49), envs.call("climb"))})
    train(rl.EnvConfig(num_envs=2, max_restarts=9, **FORMS[form]), teacher)
    assert "It is rebuilt" in caplog.text
    assert {level for level, _ in teacher.seen[18:]} == {50}


def test_a_killed_workers_replacement_keeps_the_changes_and_the_schedule(caplog):
    def kill(envs):
        envs.call("climb", 2)
        os.kill(envs.get_attr("pid")[1], signal.SIGKILL)

    found = []
    lessons = {16: kill, 97: lambda envs: found.extend(map(envs.get_attr, ["level", "height"]))}
    schedules = {"height": rl.Schedule(1, 5, steps=8)}
    env = rl.EnvConfig(Located, 2, workers=2, max_restarts=1, schedules=schedules)
    train(env, Teacher(lessons))
    assert "killed by SIGKILL" in caplog.text
    assert found == [[2, 2], [5, 5]]


def test_only_changes_are_kept_and_each_value_once():
    def lesson(envs):
        envs.set_attr("level", envs.call("progress")[0])

    run = train(Stairs, Teacher(dict.fromkeys(range(16, 97, 16), lesson)))
    kept = runs.checkpoint(run)["callbacks"]["Collector"]["env_changes"]
    assert kept == [("set_attr", "level", (0.2,), {})]


def test_a_stock_trainer_has_them_too():
    teacher = Teacher({16: lambda envs: envs.set_attr("level", 2)})
    data = rl.RLDataModule(rl.EnvConfig(Stairs, 1), total_steps=32, steps_per_round=16)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    pl.Trainer(callbacks=[teacher], max_epochs=-1, **quiet).fit(rl.DQN(), datamodule=data)
    assert teacher.seen[-1] == [2, 2]


@pytest.mark.parametrize(
    ("schedules", "lesson", "message"),
    [
        ({"levl": 1}, id, r"schedules.levl is not possible.*Did you mean 'level'"),
        ({"climb": 1}, id, "a number in place of a method"),
        ({"level": {"start": 0}}, id, "schedules.level=.* is not a whole schedule"),
        ({"level": 1}, lambda x: x.set_attr("level", 2), "would be undone"),
        ({}, lambda x: x.set_attr("level", object()), "a checkpoint cannot hold"),
        ({}, lambda x: x.call("reset"), "would spoil the episodes"),
        ({}, lambda x: rl.Trainer().envs.get_attr("level"), "no environments now"),
        ({}, lambda x: rl.EnvConfig(Stairs).changed({"schedules": {"level": 1}}), "for training"),
    ],
)
def test_what_cannot_work_is_refused(schedules, lesson, message):
    with pytest.raises(rl.UsageError, match=message):
        train(rl.EnvConfig(Stairs, schedules=schedules), Teacher({16: lesson}))
