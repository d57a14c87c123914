"""Return diagnostics, plots, videos, `play` and the render callback."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from pytest import approx

import lightning_rl as rl
from lightning_rl.cli.main import main
from lightning_rl.functional.returns import observed_returns
from lightning_rl.media.window import Window
from tests.support import runs, tiny_envs
from tests.support.algorithms import RAW, small_dqn, small_ppo
from tests.support.tiny_envs import Film


def test_an_observed_return_leaves_out_the_steps_own_reward_as_the_predicted_one_does():
    observed = observed_returns(
        reward=np.array([100, 2, 4, 100, 8]),
        predicted=np.array([-1, -1, 0, -1, 6]),
        ended=np.array([0, 0, 1, 0, 0], bool),
        gamma=0.5,
    )
    assert observed.tolist() == [0.5 * 2 + 0.25 * 4, 0.5 * 4, 0, 0.5 * (8 + 6), 6]


def test_with_true_values_there_is_no_surprise():
    model = small_dqn(gamma=0.9, lr=rl.Schedule(5e-3, 1e-4, steps=1000), **RAW)
    run = runs.train(model, tiny_envs.Chain, total_steps=1040, callbacks=[rl.Diagnostics(80)])
    curves = runs.curves(run)
    true_mean = sum(0.9**k for k in range(1, 5)) / 5
    assert [x for _, x in curves["returns/observed"]] == approx([true_mean] * 13)
    assert curves["returns/predicted"][-1][1] == approx(true_mean, abs=0.01)
    assert curves["returns/surprise"][0][1] > 0.1 > 10 * curves["returns/surprise"][-1][1]


def test_reward_components_and_metrics_are_logged_apart():
    class Parts(tiny_envs.Tiny):
        def info(self):
            return {
                "reward_components": {"coin": 3, "time": -2},
                "episode_metrics": {"x": self.time},
            }

    env = rl.EnvConfig(factory=Parts, kwargs={"limit": 4})
    run = runs.train(small_dqn(), env, total_steps=16, callbacks=[rl.Evaluator(16, 1)])
    expected = {"reward_coin": 12, "reward_time": -8, "x": 4}
    assert runs.episodes(run)[0] == {"step": 4, "return": 4, "length": 4} | expected
    for group in ("episode", "eval"):
        assert {name: runs.curves(run)[f"{group}/{name}"][0][1] for name in expected} == expected


@pytest.fixture
def filmed():
    env = rl.EnvConfig(factory=Film, kwargs={"lengths": [6]}, wrappers=[rl.FrameStack])
    callbacks = [rl.Evaluator(64, 1, video=True), rl.Diagnostics(plots_every_steps=64)]
    return runs.train(small_dqn(), env, total_steps=64, callbacks=callbacks)


def test_tensorboard_gets_plots_and_a_video_that_moves(filmed):
    pictures = runs.pictures(filmed)
    assert pictures.pop("eval/video").n_frames == 7
    assert set(pictures) == {f"plots/{x}" for x in ("returns", "choices", "replay", "inputs")}


def test_play_records_every_state_with_or_without_the_overlay(filmed, capsys):
    line = ("play", "--ckpt_path", str(filmed / "best.ckpt"), "--video")
    assert main([*line, "videos/plain.gif", "--no_overlay"]) == 0
    assert "return 6.00 in 6 steps" in capsys.readouterr().out
    assert (Image.open("videos/plain.gif").size, Image.open("videos/plain.gif").n_frames) == (
        (240, 240),
        7,
    )
    assert main([*line, "videos/a.mp4", "--episodes", "2"]) == 0
    video = cv2.VideoCapture("videos/a.mp4")
    frames = list(iter(lambda: getattr(video.read()[1], "shape", None), None))
    assert (len(frames), frames[0][0] > 240) == (14, True)
    assert b"vp09" in Path("videos/a.mp4").read_bytes()
    assert main([*line, "videos/a.avi"]) == 2
    assert sorted(path.name for path in Path("videos").iterdir()) == ["a.mp4", "plain.gif"]


@pytest.fixture
def shown(monkeypatch):
    """The pictures that reach a window on SDL's stand-in for a screen."""
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    pictures, show = [], Window.show
    monkeypatch.setattr(Window, "show", lambda self, x: (pictures.append(x), show(self, x)))
    return pictures


def test_play_opens_a_window(filmed, shown):
    assert main(["play", "--ckpt_path", str(filmed / "best.ckpt"), "--fps", "1000"]) == 0
    assert [picture[100, 100, 0] for picture in shown] == [20 * step for step in range(7)]


@pytest.mark.parametrize("workers", [0, 1])
def test_render_shows_every_step_of_the_first_environment(shown, workers):
    kwargs = {"lengths": [4], "render_mode": "rgb_array"}
    env = rl.EnvConfig(factory=Film, num_envs=2, kwargs=kwargs, workers=workers)
    runs.train(small_ppo(), env, total_steps=16, callbacks=[rl.Render()])
    assert [picture[100, 100, 0] for picture in shown] == [20, 40, 60, 0] * 2


def test_a_video_of_what_cannot_be_shown_is_refused_before_training():
    model = small_dqn()
    with pytest.raises(rl.UsageError, match=r"evaluation\.video=true is not .* cannot be shown"):
        runs.train(model, tiny_envs.Chain, callbacks=[rl.Evaluator(video=True)])
    assert model.clock.steps == 0
