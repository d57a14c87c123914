import re

import numpy as np
import pytest
from gymnasium import spaces
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.custom_scalar.layout_pb2 import Layout

import lightning_rl as rl
from lightning_rl.envs.building.inspection import read_spaces
from lightning_rl.experiments.runs import Run
from lightning_rl.media import overlay
from tests.support import runs, tiny_envs
from tests.support.algorithms import small_w_learning
from tests.support.tiny_envs import wrapper


class Shop(tiny_envs.Tiny):
    reward_space = spaces.Box(0, 1, (2,))
    action_names, objective_names = ("wait", "sell"), ("profit ($)", "rest")

    def __init__(self, render_mode=None):
        super().__init__(limit=4)

    def move(self, action):
        return np.array([action, 1.0 - action]), False

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)


def names_of(env, **settings):
    return read_spaces(rl.EnvConfig(env, **settings)).names


def test_names_come_from_the_config_then_the_environment_then_those_we_know():
    names = names_of(Shop, names={"objectives": ["a", "b"], "observations": ["one"]})
    assert (names.objectives, names.observations) == (("a", "b"), ("one",))
    assert (names.actions, names.branch(0)) == ((("wait", "sell"),), "branch 0")
    assert names_of("MountainCar-v0").observations == ("position", "velocity")
    assert names_of("CartPole-v1", vectorized=True, num_envs=2).actions == (("left", "right"),)


def test_names_do_not_outlive_the_space_that_they_are_for():
    pytest.importorskip("ale_py")
    assert names_of("ALE/Boxing-v5").actions[0][:2] == ("noop", "fire")
    stick = [wrapper(rl.Joystick)]
    assert names_of("ALE/Boxing-v5", wrappers=stick).branches == ("direction", "button")
    assert names_of("ALE/Boxing-v5", wrappers=[*stick, wrapper(rl.JointAction)]).actions == ()


@pytest.mark.parametrize(
    "names", [{"actions": ["one"]}, {"objectives": "ab"}, {"action": ["a", "b"]}, ["a", "b"]]
)
def test_names_that_do_not_fit_are_refused(names):
    with pytest.raises(rl.UsageError, match=r"data\.env\.names"):
        names_of(Shop, names=names)


def test_curves_plots_and_overlays_show_the_names_and_related_curves_share_a_chart(monkeypatch):
    callbacks = [rl.Diagnostics(every_steps=64)]
    run = runs.train(
        small_w_learning(), Shop, total_steps=160, callbacks=callbacks, held_out=[[0, 50]]
    )
    curves = runs.curves(run)
    assert curves["episode_won/1_rest"] == curves["episode/won_1"]
    assert Run(run).title("return_1") == "return_1 (rest)"

    (event,) = EventAccumulator(str(run)).Reload().Tensors("custom_scalars__config__")
    charts = {
        chart.title: {x for x in curves if any(re.match(tag, x) for tag in chart.multiline.tag)}
        for category in Layout.FromString(event.tensor_proto.string_val[0]).category
        for chart in category.chart
    }
    shares = {"episode_won/0_profit____", "episode_won/1_rest", "episode/won_random"}
    assert charts["won"] == shares
    assert charts["loss: training and held out"] == {"train/loss", "val/loss"}
    assert len(charts["return: observed and predicted"]) == 2

    written = []
    monkeypatch.setattr(overlay, "write_text", lambda _, text, *__: written.append(text))
    pictures = list(rl.load_policy(run / "last.ckpt").camera().film(0))
    assert len({picture.shape for picture in pictures}) == 1
    assert {"wait", "sell", "profit ($)", "rest"} <= set(written)
