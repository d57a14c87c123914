from contextlib import suppress
from pathlib import Path

import gymnasium as gym
import psutil
import pytest

import lightning_rl as rl
from tests.support import runs, tiny_envs
from tests.support.algorithms import small_dqn


def workers_left():
    children = psutil.Process().children()
    return [
        x
        for x in children
        if x.status() == "zombie" or "lightning_rl.envs.workers.main" in x.cmdline()
    ]


def test_workers_give_the_same_run_even_for_a_noisy_class_of_the_users_script(monkeypatch):
    class Talkative(tiny_envs.Walk):
        def move(self, action):
            print("moving")
            return super().move(action)

    monkeypatch.setitem(
        gym.registry, "Talkative-v0", gym.envs.registration.EnvSpec("Talkative-v0", Talkative)
    )
    here, there = (
        runs.train(
            small_dqn(),
            rl.EnvConfig("Talkative-v0", 3, {"keys": "fixed"}, workers=workers),
            total_steps=200,
        )
        for workers in (0, 2)
    )
    runs.assert_same_run(here, there)
    assert not workers_left()


@pytest.mark.parametrize(
    ("fault", "workers", "message"),
    [
        ("raise", 0, r"step 199: its step raised OSError: the simulator broke \(.*tiny_envs.py"),
        ("raise", 2, r"step 199: its step raised OSError: the simulator broke \(.*tiny_envs.py"),
        ("observation", 1, r"step 199: observation\['x'\] is not finite"),
        ("die", 2, "step 199: its worker process died: it was killed by SIGKILL"),
    ],
)
def test_a_failure_names_its_cause_leaves_no_process_and_keeps_the_checkpoint(
    fault, workers, message
):
    env = rl.EnvConfig(
        factory=tiny_envs.Faulty, num_envs=2, workers=workers, kwargs={"fault": fault, "at": 100}
    )
    with pytest.raises(rl.RunError, match=message):
        runs.train(small_dqn(), env, run_dir="run", callbacks=[rl.Checkpointer(every_steps=64)])
    assert not workers_left()
    assert runs.clock("run")["steps"] == 192
    for helper in Path().glob("helper*"):
        with suppress(psutil.NoSuchProcess):
            assert psutil.Process(int(helper.name.removeprefix("helper"))).status() == "zombie"
