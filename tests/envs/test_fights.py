"""The fighting-game wrappers: on a scripted bout, on Atari Boxing, and on DIAMBRA's mock."""

import json
import random
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import yaml
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

import lightning_rl as rl
from lightning_rl.cli.configs import shipped_configs
from lightning_rl.cli.main import main
from lightning_rl.envs.building.inspection import read_spaces
from lightning_rl.envs.building.make import make_env
from tests.support import runs
from tests.support.algorithms import small_ppo
from tests.support.tiny_envs import wrapper

FIGHTER = Dict(health=Box(0, 120, (1,), np.int16), wins=Box(0, 2, (1,), int), character=Discrete(4))


class Bout(gym.Env):
    """The agent changes sides every episode. It hits for 30, is idle, and then wins the stage."""

    observation_space = Dict(stage=Box(1, 8, (1,), int), P1=FIGHTER, P2=FIGHTER)
    action_space = MultiDiscrete([3, 2])
    character_names = ("Ash", "Birch", "Cedar", "Dock")

    def __init__(self, team=(0, 1), rivals=(2, 3)):
        self.team, self.rivals, self.sides = team, rivals, ["P2", "P1"]

    def reset(self, *, seed=None, options=None):
        self.sides, self.time = self.sides[::-1], 0
        return self.observe(), {"role": self.sides[0]}

    def step(self, action):
        self.time += 1
        won = self.time == 3
        return self.observe(), [30.0, 0.0, 90.0][self.time - 1], won, False, {"stage_done": won}

    def observe(self):
        won = int(self.time == 3)
        own = {"health": [100], "wins": [won], "character": self.team[won]}
        rival = {
            "health": [[120, 90, 90, 0][self.time]],
            "wins": [0],
            "character": self.rivals[won],
        }
        return {"stage": [1 + won], self.sides[0]: own, self.sides[1]: rival}


PIPELINE = [rl.OwnAndOpponent, rl.StageBonus, wrapper(rl.ScaleReward, divisor=60), rl.HitLog]


def shipped_env(name, **kwargs):
    env = yaml.safe_load(shipped_configs()[name].read_text())["data"]["env"]
    return rl.EnvConfig(**env | {"kwargs": env["kwargs"] | kwargs})


@pytest.mark.parametrize("rivals", [(2, 3), (3, 2)])
def test_the_opponent_is_right_on_either_side_and_in_any_team_order(rivals):
    wrappers = [*PIPELINE, rl.ScaleAndOneHot, rl.FlattenKeys]
    config = rl.EnvConfig(factory=Bout, kwargs={"rivals": rivals}, wrappers=wrappers)
    env = make_env(config)
    for _ in ("P1", "P2"):
        env.reset()
        obs = env.step([0, 0])[0]
        assert obs["opp_character"].tolist() == np.eye(4)[rivals[0]].tolist()
        assert (obs["own_character"].argmax(), obs["opp_health"], obs["stage"]) == (0, 0.75, 0)

    run = runs.train(small_ppo(), config, total_steps=6, steps_per_round=6)
    events = [json.loads(line) for line in (run / "events.jsonl").read_text().splitlines()]
    assert [(x["step"], x["event"]) for x in events[:3]] == [
        (1, "hit"),
        (3, "hit"),
        (3, "stage_bonus"),
    ]
    assert [x["opp_name"] for x in events] == [Bout.character_names[rivals[0]]] * 6
    assert events[4] == {
        **{"step": 6, "env": 0, "event": "hit", "stage": 1, "reward": 90},
        **{"learning_reward": 190 / 60, "own_character": 0, "own_name": "Ash"},
        **{"opp_character": rivals[0], "opp_name": events[0]["opp_name"]},
        **{"own_wins": 1, "own_health": 100, "opp_wins": 0, "opp_health": 0},
    }
    assert [row["return"] for row in runs.episodes(run)] == [120, 120]


def test_the_stage_bonus_can_replace_the_last_hit():
    env = rl.StageBonus(Bout(), replace=True)
    env.reset()
    assert [env.step([0, 0])[4].get("learning_reward") for _ in range(3)] == [None, None, 100]


def test_an_unknown_key_in_the_filter_is_refused():
    only = wrapper("gymnasium.wrappers.FilterObservation", filter_keys=["stage", "own_helth"])
    with pytest.raises(rl.UsageError, match="own_helth"):
        read_spaces(rl.EnvConfig(factory=Bout, wrappers=[*PIPELINE, rl.FlattenKeys, only]))


def test_boxings_variables_follow_the_joystick_and_the_score():
    pytest.importorskip("ale_py")
    config = shipped_env("ppo_boxing")
    config.wrappers = config.wrappers[:4]
    env = make_env(config)
    first = env.reset(seed=0)[0]["own"]
    for _ in range(4):
        obs = env.step([6, 0])[0]  # Down and right.
    assert obs["own"]["x"] > first["x"]
    assert obs["own"]["y"] > first["y"]
    total, rng = 0, np.random.default_rng(0)
    while max(obs["own"]["score"], obs["opp"]["score"]) < 11:
        obs, reward, terminated, *_ = env.step(rng.integers([9, 2]))
        total += reward
        assert not terminated
        assert obs["own"]["score"] - obs["opp"]["score"] == total
        gap = (obs["opp"]["y"] - obs["own"]["y"]).item()
        assert obs["gap_y"] == 18 + np.clip(gap // 2, -18, 18)


@pytest.fixture
def arena():
    return pytest.importorskip("diambra.arena")


@pytest.mark.parametrize("role", ["P1", "P2"])
@pytest.mark.parametrize("team", [["Kyo", "Benimaru", "Chang"], ["Chang", "Kyo", "Benimaru"]])
def test_on_the_mock_too_the_fighters_follow_the_side_and_the_team(arena, role, team):
    config = shipped_env("ppo_kof98", mock=True, role=role, characters=team)
    env, bare = make_env(config), make_env(rl.EnvConfig(config.id, kwargs=config.kwargs))
    outside, names = random.getstate(), bare.character_names
    obs, raw = env.reset(seed=0)[0], bare.reset(seed=0)[0]
    rival = raw["P2" if role == "P1" else "P1"]["character"]
    assert (names[obs["own_character"].argmax()], obs["opp_character"].argmax()) == (team[0], rival)
    event = next(x for _ in range(200) for x in env.step([1, 1])[4].get("events", ()))
    assert (event["own_name"], event["opp_name"]) == (team[0], names[rival])
    assert random.getstate() == outside


def test_ppo_kof98_trains_saves_resumes_and_tests_on_the_mock(arena, capsys):
    line = ("fit", "--config", "ppo_kof98", *runs.BRIEF, "--data.env.kwargs.mock", "true")
    line += ("--model.epochs", "1", "--evaluation.every_steps", "32", "--logging.every_steps", "32")
    line += ("--evaluation.deterministic", "true")  # Weighing draws would play thousands of steps.
    for run, steps in [("stopped", "32"), ("stopped", "64"), ("straight", "64")]:
        assert (
            main([*line, "--run_dir", run, "--ckpt_path", "last", "--data.total_steps", steps]) == 0
        )
    runs.assert_same_run("straight", "stopped")
    assert (
        Path("straight/events.jsonl").read_text() == Path("stopped/events.jsonl").read_text() != ""
    )
    parts = dict(rl.load_policy("stopped/best.ckpt").observation_space)
    assert parts.pop("frame").shape == (5, 128, 128)
    assert sum(np.prod(part.shape) for part in parts.values()) == 225
    capsys.readouterr()
    assert main(["test", "--ckpt_path", "stopped/best.ckpt", "--episodes", "2", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["lengths"] == [8, 8]


def test_a_real_game_without_an_engine_says_how_to_get_one(arena, monkeypatch):
    monkeypatch.delenv("DIAMBRA_ENVS", raising=False)
    with pytest.raises(rl.UsageError, match="diambra run"):
        make_env(shipped_env("ppo_kof98"))
