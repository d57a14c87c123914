import os
import signal
from pathlib import Path

import gymnasium as gym
import pytest

import lightning_rl as rl
from tests.support import runs
from tests.support.algorithms import small_ppo
from tests.support.uneven import Signing, carrying_over, children


class Scores(rl.Listener):
    def __init__(self):
        self.scores = []

    def on_evaluation(self, trainer, score):
        self.scores.append(score)


def evaluations(env, model=None, *, deterministic=False, **changes):
    """Return the scores of a run, and in how many other processes episodes have begun."""
    for mark in Path().glob("signed-*"):
        mark.unlink()
    evaluator = rl.Evaluator(32, 5, 30, env=changes or None, deterministic=deterministic)
    runs.train(model or small_ppo(), env, total_steps=64, callbacks=[evaluator, kept := Scores()])
    assert not children("side_by_side")
    return kept.scores, len({x.name for x in Path().glob("signed-*")} - {f"signed-{os.getpid()}"})


def test_workers_give_the_same_scores_to_a_policy_that_draws_and_remembers():
    env = rl.EnvConfig("CartPole-v1", wrappers=[Signing])
    (here, none), (there, two) = (
        evaluations(env, small_ppo(memory="gru", sequence_length=4), workers=x) for x in (0, 2)
    )
    assert (len(here), none, two) == (2, 0, 2)
    assert len(set(here[0].returns)) > 2
    assert there == here


@pytest.mark.parametrize(("make", "playing"), [("CartPole-v1", 1), (carrying_over, 0)])
def test_by_default_there_are_as_many_as_train_unless_that_would_change_the_scores(make, playing):
    scores, processes = evaluations(rl.EnvConfig(make, workers=1), wrappers=[Signing])
    assert processes == playing
    assert scores == evaluations(rl.EnvConfig(make))[0]


def test_a_worker_that_dies_is_replaced_if_restarts_are_allowed():
    trainer_process = os.getpid()

    class DyingOnce(gym.Wrapper):
        def step(self, action):
            if os.getpid() != trainer_process and not Path("died").exists():
                Path("died").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return super().step(action)

    env = rl.EnvConfig("CartPole-v1")
    with pytest.raises(rl.RunError, match=r"evaluation environment failed: .* killed by SIGKILL"):
        evaluations(env, workers=1, wrappers=[DyingOnce])
    assert not children("side_by_side")
    Path("died").unlink()
    assert evaluations(env, workers=1, wrappers=[DyingOnce], max_restarts=1) == evaluations(env)


def test_the_number_of_workers_is_checked():
    with pytest.raises(rl.UsageError, match=r"evaluation\.env\.workers=-1 is not allowed"):
        rl.Evaluator(env={"workers": -1})
