"""Any runner works in any place: batched simulators in workers, and time limits in any thread."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

import lightning_rl as rl
from lightning_rl.core.state_codec import is_same
from lightning_rl.envs.records import EnvFailure
from lightning_rl.envs.runner import open_runner
from lightning_rl.envs.timeout import Timeout, limited
from tests.support import awkward_envs as awkward, runs
from tests.support.algorithms import small_dqn
from tests.support.batched import synced


def cartpoles(num_envs, workers=0):
    return rl.EnvConfig("CartPole-v1", num_envs, vectorized=True, workers=workers)


def play(runner, steps):
    return [runner.step(np.ones(len(runner.view.episode_start), int)) for _ in range(steps)]


def test_a_batched_simulator_gives_the_same_run_in_a_worker():
    runs.assert_same_run(
        *(runs.train(small_dqn(), cartpoles(4, workers), total_steps=160) for workers in (0, 1))
    )


def test_workers_share_a_batched_simulators_rows_and_restore_them():
    seeds, shares = [5, 6, 7, 8, 9], []
    for own in (seeds[:2], seeds[2:]):
        with closing(open_runner(cartpoles(len(own)), own)) as runner:
            runner.start()
            shares.append(play(runner, 30)[7:])
    with closing(open_runner(cartpoles(5, workers=2), seeds)) as runner:
        runner.start()
        play(runner, 7)
        states = runner.state_dict()
        play(runner, 3)
        assert runner.load_state_dict(states) == [None] * 5
        ticks = play(runner, 23)
        assert runner.has_idle_rows
    assert sum(len(tick.episodes) for tick in ticks) >= 10
    for tick, first, second in zip(ticks, *shares, strict=True):
        assert is_same(tick.next_obs, np.concatenate([first.next_obs, second.next_obs]))
        assert tick.valid.tolist() == [*first.valid, *second.valid]
        assert tick.episodes == first.episodes | {2 + i: x for i, x in second.episodes.items()}
    whole = closing(open_runner(cartpoles(5), seeds))
    with whole as runner, pytest.raises(rl.UsageError, match=r"Set data\.env\.workers to 2"):
        runner.load_state_dict(states)


@pytest.mark.parametrize("fault", ["raise", "die"])
def test_a_workers_batched_simulator_is_rebuilt_whole(fault):
    kwargs = {"cls": awkward.Flaky, "mode": "SameStep", "fault": fault, "at": 3}
    config = rl.EnvConfig(factory=synced, num_envs=2, kwargs=kwargs, workers=1, max_restarts=1)
    with closing(open_runner(config, [0, 1])) as runner:
        runner.start()
        ticks = play(runner, 4)
    assert [tick.valid.sum() for tick in ticks] == [2, 2, 0, 2]
    assert [episode.length for episode in ticks[2].lost.values()] == [2, 2]
    assert [failure.env for failure in ticks[2].restarts] == [None]


def test_a_step_has_its_time_limit_outside_the_main_thread():
    kwargs = {"fault": "sleep", "at": 100}
    env = rl.EnvConfig(factory=awkward.Flaky, kwargs=kwargs, step_timeout=0.5, max_restarts=1)
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(runs.train, small_dqn(), env, total_steps=160).result()
    assert runs.curves(run)["env/restarts"][-1][1] == 1
    assert [row["length"] for row in runs.episodes(run)][:16] == [7] * 14 + [1, 7]


def test_without_alarms_one_thread_makes_the_calls_until_it_is_stuck(monkeypatch):
    monkeypatch.delattr(signal, "setitimer")
    thread, release = limited(threading.current_thread, 60), threading.Event()
    first = thread()
    with pytest.raises(ZeroDivisionError):
        limited(divmod, 60)(1, 0)
    assert thread() is first
    with pytest.raises(Timeout, match=r"step_timeout=0\.2 seconds"):
        limited(release.wait, 0.2)()
    assert thread() is not first
    release.set()
    first.join(60)
    assert not first.is_alive()


@pytest.mark.slow
def test_a_worker_that_is_stuck_in_compiled_code_is_killed_from_any_thread():
    kwargs = {"fault": "block", "at": 1}
    config = rl.EnvConfig(factory=awkward.Flaky, kwargs=kwargs, workers=1, step_timeout=0.2)
    with closing(open_runner(config, [0])) as runner, ThreadPoolExecutor(1) as pool:
        runner.start()
        with pytest.raises(EnvFailure, match=r"did not answer within data\.env\.step_timeout"):
            pool.submit(play, runner, 1).result()
