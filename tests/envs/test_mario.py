"""The reward on a scripted game anywhere, and the real game where its package is installed."""

import sys

import gymnasium as gym
import numpy as np
import pytest

import lightning_rl as rl
from lightning_rl.cli.main import main
from lightning_rl.envs.building.make import make_env
from tests.support import runs
from tests.support.tiny_envs import pixels

START = {"x_pos": 40, "score": 0, "life": 2, "flag_get": False, "death": False}


class Console(gym.Env):
    """Its variables become `changed` at the first step."""

    observation_space, action_space = pixels(4, 4, 3), gym.spaces.Discrete(256)

    def __init__(self, changed):
        self.info, self.pressed = START | changed, []

    def reset(self, *, seed=None, options=None):
        return np.zeros((4, 4, 3), np.uint8), START

    def step(self, action):
        self.pressed.append(action)
        return self.reset()[0], 99.0, self.info["death"] or self.info["flag_get"], False, self.info


@pytest.mark.parametrize(
    ("changed", "components"),
    [
        ({"x_pos": 48}, {"progress": 1}),
        ({"x_pos": 47, "score": 100}, {"progress": 0.5, "score": 1}),
        ({}, {"progress": -1}),
        ({"x_pos": 33}, {"progress": -1}),
        ({"x_pos": 32}, {"progress": -1.5}),
        ({"death": True}, {"progress": -1, "death": -3 * 10}),
        ({"life": 1}, {"progress": -1, "death": -3 * 10}),
        ({"x_pos": 41, "flag_get": True}, {"progress": 0.5, "level_end": 2 * 10}),
    ],
)
def test_the_reward_comes_from_the_games_variables(changed, components):
    env = rl.Mario(Console(changed))
    env.reset()
    _, reward, terminated, _, info = env.step([3, 1])
    assert {name: x for name, x in info["reward_components"].items() if x} == components
    assert reward == sum(components.values())
    assert env.unwrapped.pressed == [128 + 1] * (1 if terminated else 5)


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="for older Pythons")
def test_an_older_python_is_told_so():
    with pytest.raises(rl.UsageError, match=r"needs Python 3\.13"):
        make_env(rl.EnvConfig("SuperMarioBros-1-1-v0"))


def test_holding_right_dies_at_the_first_enemy_which_ends_the_bootstrap():
    pytest.importorskip("gym_super_mario_bros")
    env, terminated = make_env(rl.EnvConfig("SuperMarioBros-1-1-v0", wrappers=[rl.Mario])), False
    env.reset(seed=0)
    while not terminated:
        _, _, terminated, _, info = env.step([3, 0])
    assert info["episode_metrics"] == {"x_position": 296, "flag": False}
    assert info["reward_components"]["death"] == -30


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "config"), [("gym_super_mario_bros", "mario"), ("ale_py", "branching_dqn_atari")]
)
def test_the_three_towers_train_save_and_resume_in_mid_game(module, config, caplog):
    pytest.importorskip(module)
    line = (
        *("fit", "--config", config, *runs.BRIEF, "--data.updates_per_round", "2"),
        *("--data.batch_size", "4", "--data.held_out", "[[0, 8]]", "--data.buffer.capacity", "99"),
        *("--model.encoder.init_args.width", "0.125", "--evaluation.every_steps", "32"),
        *("--logging.every_steps", "32", "--diagnostics.every_steps", "0", "--ckpt_path", "last"),
    )
    for run, steps in [("stopped", "32"), ("stopped", "64"), ("straight", "64")]:
        assert main([*line, "--run_dir", run, "--data.total_steps", steps]) == 0
    runs.assert_same_run("straight", "stopped")
    assert "val/loss" in runs.curves("stopped")
    assert {"plots/inputs", "eval/video"} <= set(runs.pictures("stopped"))
    assert "not exact" not in caplog.text
