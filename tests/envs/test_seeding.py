"""Training, workers, evaluation and tests follow the seed, whatever the environment draws from."""

import threading

import numpy as np
import pytest
import pytorch_lightning as pl
from gymnasium.vector import SyncVectorEnv

import lightning_rl as rl
from tests.support import runs, tiny_envs
from tests.support.algorithms import small_dqn, small_sac
from tests.support.awkward_envs import Draws
from tests.support.runs import StopAfter, train

SOURCES = ["numpy", "random", "torch", "own", "python", "space"]


def drawing_run(source, *, workers=0, callbacks=(), **kwargs):
    env = rl.EnvConfig(factory=Draws, kwargs={"source": source}, num_envs=2, workers=workers)
    callbacks = [rl.Evaluator(80, 2), *callbacks]
    return train(small_dqn(), env, total_steps=160, callbacks=callbacks, **kwargs)


@pytest.mark.parametrize("source", SOURCES)
def test_a_run_and_its_test_follow_the_seed(source, caplog):
    run = drawing_run(source)
    drawing_run(source, run_dir="stopped", callbacks=[StopAfter(5)])
    runs.assert_same_run(run, drawing_run(source, run_dir="stopped", ckpt_path="last"))
    assert runs.episodes(run) != runs.episodes(drawing_run(source, seed=1))
    policy = rl.load_policy(run / "last.ckpt")
    returns = policy.score(range(3)).returns
    assert len(set(returns)) == 3
    assert policy.score([2, 0]).returns == [returns[2], returns[0]]
    assert not caplog.text


@pytest.mark.parametrize(
    "source", [pytest.param(x, marks=[pytest.mark.slow] * (x != "numpy")) for x in SOURCES]
)
def test_workers_give_the_run_of_none(source):
    runs.assert_same_run(drawing_run(source), drawing_run(source, workers=2))


def test_a_batch_that_draws_from_a_global_generator_follows_the_seed():
    env = rl.EnvConfig(factory=lambda: SyncVectorEnv([lambda: Draws("numpy")] * 2))
    first, second = (
        train(small_dqn(), env, total_steps=96, callbacks=[rl.Evaluator(48, 2)]) for _ in range(2)
    )
    runs.assert_same_run(first, second)


def test_a_dm_env_that_takes_its_seed_only_when_built_follows_ours():
    dm_env = pytest.importorskip("dm_env")

    class Task:
        def __init__(self):
            self._random = np.random.RandomState()

    class Control(dm_env.Environment):
        """Keeps its generator as dm_control's suite does."""

        def __init__(self):
            self._task = Task()

        def observation_spec(self):
            return dm_env.specs.Array((1,), np.float64)

        def action_spec(self):
            return dm_env.specs.BoundedArray((1,), np.float64, -1, 1)

        def reset(self):
            return dm_env.restart(self._task._random.rand(1))

        def step(self, action):
            return dm_env.termination(self._task._random.rand(), np.zeros(1))

    first, second, other = (train(small_sac(), Control, total_steps=96, seed=x) for x in (0, 0, 1))
    runs.assert_same_run(first, second)
    assert runs.episodes(first) != runs.episodes(other)


def test_all_copies_of_a_bsuite_task_are_one_task():
    pytest.importorskip("bsuite")
    buffer = rl.PrioritizedReplayBuffer(1000)
    run = train(small_dqn(), rl.EnvConfig("bsuite/bandit-v0", num_envs=4), buffer=buffer)
    paid = {(int(buffer[x].action), float(buffer[x].reward)) for x in range(700)}
    assert len(paid) == len(dict(paid))
    policy = rl.load_policy(run / "last.ckpt")
    reward = dict(paid)[policy.act(policy.make_env().reset()[0])]
    assert policy.score(range(3)).returns == pytest.approx([reward] * 3)


@pytest.mark.parametrize("is_batched", [False, True])
def test_one_instance_cannot_be_several_copies(is_batched):
    env = tiny_envs.Tiny(limit=20)
    factory = (lambda: SyncVectorEnv([lambda: env] * 4)) if is_batched else lambda: env
    with pytest.raises(rl.UsageError, match="The same Tiny was given for two"):
        train(small_dqn(), rl.EnvConfig(factory=factory, num_envs=4))


def test_two_threads_cannot_train_at_once():
    errors = []

    def second():
        try:
            train(small_dqn(), tiny_envs.Tiny, seed=1, total_steps=80)
        except rl.UsageError as error:
            errors.append(str(error))

    class StartsAnother(pl.Callback):
        def on_train_start(self, *_):
            (thread := threading.Thread(target=second)).start()
            thread.join()

    with pytest.raises(rl.UsageError, match="Another thread"):
        train(small_dqn(), tiny_envs.Tiny, callbacks=[StartsAnother()])
    assert "Two threads cannot train at once" in errors[0]
    (thread := threading.Thread(target=second)).start()  # Alone, a thread may.
    thread.join()
    assert len(errors) == 1
