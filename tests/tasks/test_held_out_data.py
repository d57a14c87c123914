"""Another environment for evaluation, an environment's own numbers, and stopping at a score."""

import json
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import lightning_rl as rl
from lightning_rl.cli.main import main
from tests.support import runs, tiny_envs
from tests.support.algorithms import small_dqn
from tests.support.batched import synced
from tests.support.runs import SHORT, train


class Market(tiny_envs.Tiny):
    """One step, which pays `prize` for the action `good`."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, good=0, prize=1.0, render_mode=None):
        super().__init__()
        self.good, self.prize = good, prize

    def move(self, action):
        return self.prize * (action == self.good), True

    def info(self):
        return {"cycles": np.float32([self.time + 2]), "other": 1}

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)


class Contrary(rl.DQN):
    def build(self, spaces):
        super().build(spaces)
        self.online.head.layers[-1].bias.data[1] = 2


@pytest.mark.parametrize(
    "env",
    [{"kwargs": {"good": 1}}, rl.EnvConfig(Market, kwargs={"good": 1})],
    ids=["keys", "config"],
)
def test_the_best_checkpoint_follows_the_held_out_data(env):
    config = rl.EnvConfig(Market, kwargs={"prize": 3.0})
    run = train(
        Contrary(hidden_sizes=[8], dueling=False),
        config,
        callbacks=[rl.Evaluator(48, 1, env=env)],
        total_steps=1600,
    )
    best, last = (rl.load_policy(run / f"{name}.ckpt") for name in ("best", "last"))
    assert [x.score([0]).returns for x in (best, last)] == [[0], [3]]
    assert [x.score([0], env=env).returns for x in (best, last)] == [[3], [0]]
    assert rl.resume(run, 1616).callback_metrics["eval/return"] == 0


def test_the_commands_take_other_settings_of_the_environment(capsys, caplog):
    def returns(command, *flags):
        capsys.readouterr()
        assert main([command, "--ckpt_path", "run/last.ckpt", "--json", *flags]) == 0
        return set(json.loads(capsys.readouterr().out)["returns"])

    line = ("fit", *SHORT, "--data.env.id", f"{__name__}.Market", "--run_dir", "run")
    assert main([*line, "--evaluation.env.kwargs.prize", "7"]) == 0
    assert runs.curves("run")["eval/return"][-1][1] == 7
    assert [returns("test"), returns("validate")] == [{1}, {7}]
    assert returns("test", "--data.env.kwargs.prize", "2") == {2}
    play = ("play", "--ckpt_path", "run/last.ckpt", "--video", "a.gif")
    assert main([*play, "--data.env.kwargs.prize", "4"]) == 0
    assert "return 4.00" in capsys.readouterr().out
    assert main([*play, "--model.lr", "1"]) == main([*play, "--data.env.idd", "a"]) == 2

    rl.resume("run", 800, changes={"evaluation.env.kwargs.prize": 0.5})
    assert "evaluation.env has changed" in caplog.text
    scores = [runs.checkpoint("run", f"best{x}.ckpt")["lightning_rl"] for x in ("", ".changed")]
    assert [x["eval_return"] for x in scores] == [0.5, 7]


def test_other_spaces_are_refused_at_the_start():
    with pytest.raises(rl.UsageError, match=r"evaluation\.env has the observation space"):
        train(small_dqn(), "CartPole-v1", callbacks=[rl.Evaluator(env="Acrobot-v1")])
    assert not list(Path().iterdir())
    policy = rl.load_policy(train(rl.SAC(), "Pendulum-v1", total_steps=16) / "last.ckpt")
    wider = tiny_envs.wrapper(gym.wrappers.RescaleAction, min_action=-5, max_action=5)
    with pytest.raises(rl.UsageError, match="action space"):
        policy.score([0], env={"wrappers": [wider]})


@pytest.mark.parametrize("factory", [Market, partial(synced, 2, Market, "SameStep")])
def test_info_keys_are_logged_and_one_that_never_comes_is_named(factory, caplog):
    env = rl.EnvConfig(factory, info_keys=["cycles", "cylces"])
    run = train(small_dqn(), env, total_steps=32, callbacks=[rl.Evaluator(32, 1)])
    assert runs.episodes(run)[0].keys() == {"step", "return", "length", "cycles"}
    assert [runs.curves(run)[f"{x}/cycles"] for x in ("episode", "eval")] == [[(32, 3)]] * 2
    assert (caplog.text.count("info_keys names"), "'cylces'" in caplog.text) == (1, True)


def test_a_run_stops_at_a_score_and_stays_stopped_until_it_is_raised(capsys):
    line = ["fit", *SHORT, "--run_dir", "run", "--ckpt_path", "last", "--evaluation.stop_at"]
    for score, steps in [("5", 224), ("5", 224), ("1000", 640)]:
        assert main([*line, score]) == 0
        assert runs.clock("run")["steps"] == steps
        assert runs.checkpoint("run")["lightning_rl"]["stopped_early"] == (steps < 640)
    assert "Reached evaluation.stop_at at step 224" in capsys.readouterr().out


def doubled(env, times=2):
    return gym.wrappers.TransformReward(env, lambda reward: times * reward)


@pytest.mark.parametrize(
    "wrapper",
    [doubled, f"{__name__}.doubled", tiny_envs.wrapper(doubled, times=2)],
    ids=["function", "path", "spec"],
)
def test_a_plain_function_is_a_wrapper(wrapper):
    run = train(small_dqn(), rl.EnvConfig(tiny_envs.Chain, wrappers=[wrapper]), total_steps=16)
    assert rl.load_policy(run / "last.ckpt").score([0]).returns == [2]
    assert rl.resume(run, total_steps=32).run_dir == run


def test_a_lambda_is_one_too_and_must_return_the_environment():
    run = train(small_dqn(), rl.EnvConfig(tiny_envs.Chain, wrappers=[lambda x: doubled(x)]))
    assert runs.episodes(run)[0]["return"] == 2
    policy = rl.load_policy(run / "last.ckpt")
    assert policy.score([0], env={"wrappers": [doubled]}).returns == [2]
    with pytest.raises(rl.UsageError, match="returned None"):
        train(small_dqn(), rl.EnvConfig(tiny_envs.Chain, wrappers=[lambda env: None]))


def test_resume_from_python_gives_the_straight_run():
    run = train(small_dqn(), "CartPole-v1", total_steps=500, callbacks=[rl.TrainingLog(256)])
    rl.resume(str(run), total_steps=800)
    runs.assert_same_run(run, train(small_dqn(), "CartPole-v1", callbacks=[rl.TrainingLog(256)]))
    with pytest.raises(rl.UsageError, match="no run to resume"):
        rl.resume("nowhere")
