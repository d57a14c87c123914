"""The command `match`, on the shipped tic-tac-toe player."""

import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image

import lightning_rl as rl
from benchmarks.self_play import chances_of_losing
from examples import nim
from lightning_rl.cli.main import main
from lightning_rl.envs.building.make import make_env
from lightning_rl.serving.person import picture_of
from tests.support.algorithms import small_ppo
from tests.support.runs import ROOT, train
from tests.support.tiny_games import Nim

PRETRAINED = ROOT / "checkpoints" / "pretrained"
PLAYER = str(PRETRAINED / "self_play_tictactoe.ckpt")


def first_free(observation, action_mask):
    return int(np.argmax(action_mask))


def test_the_shipped_player_never_loses():
    assert set(chances_of_losing(rl.load_policy(PLAYER)).values()) == {0}


def test_every_pair_meets_in_both_seats(capsys):
    players = [PLAYER, shutil.copy(PLAYER, "twin.ckpt"), f"{__name__}.first_free", "random"]
    assert main(["match", "--ckpt_path", *players, "--episodes=8", "--json", "--out=a/b.png"]) == 0
    result = json.loads(capsys.readouterr().out)
    rates, returns = (np.array(result[name], float) for name in ("win_rates", "returns"))
    others = ~np.eye(4, dtype=bool)
    assert (rates + rates.T)[others] == pytest.approx(1)
    assert returns[others] == pytest.approx(2 * rates[others] - 1)
    # Two greedy players would only repeat their one game in each seat.
    assert result["games"][0] == [0, 2, 16, 16]
    assert (rates[0, 1], result["wins"][3][0]) == (0.5, 0)
    assert result["ratings"][3] == 0
    assert result["ratings"][0] == pytest.approx(result["ratings"][1])
    assert result["ratings"][0] > 250
    assert np.asarray(Image.open("a/b.png")).std() > 0


def test_a_person_plays_both_seats_and_is_asked_again_after_a_wrong_move(capsys, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("ten\n" + "1\n2\n3\n4\n5\n6\n7\n8\n9\n" * 3))
    assert main(["match", "--ckpt_path", "human", PLAYER]) == 0
    shown = capsys.readouterr().out
    assert "1 2 3    You are X\n4 5 6\n7 8 9" in shown
    assert "'ten' is not a legal move" in shown
    assert shown.count("The game is over, and your return is") == 2
    assert all(f"You are player_{k}." in shown for k in (1, 2))


def test_a_person_is_told_what_the_games_moves_are_called(capsys, monkeypatch):
    player = train(small_ppo(epochs=1), nim.Nim, total_steps=16) / "last.ckpt"
    assert rl.load_policy(player, allow_import=["examples"]).names.actions == (
        nim.Nim.action_names,
    )
    monkeypatch.setattr("sys.stdin", io.StringIO("1\n" * 12))
    assert main(["match", "--ckpt_path", "human", str(player), "--allow_import=examples"]) == 0
    assert "1: take one, 2: take two, 3: take three" in capsys.readouterr().out


def test_the_table_says_when_a_pair_has_met_only_once_in_each_seat(capsys):
    line = ["match", "--ckpt_path", PLAYER, shutil.copy(PLAYER, "twin.ckpt"), "--episodes=2"]
    for flags in ([], ["--stochastic"]):
        assert main([*line, *flags]) == 0
        assert ("once in each seat" in capsys.readouterr().out) == (not flags)


def test_connect_four_is_drawn_with_its_columns_numbers():
    game = make_env(rl.EnvConfig("classic/connect_four-v3")).game
    game.reset()
    game.step(0)
    game.step(3)
    lines = picture_of(game.last()[0], 7).splitlines()
    assert lines[-2:] == ["X . . O . . .", "1 2 3 4 5 6 7"]


@pytest.mark.parametrize(
    ("players", "message"),
    [
        ([PLAYER], "two or more"),
        ([PLAYER, PLAYER], "different"),
        (["random", "human"], "needs a checkpoint"),
        ([PLAYER, "rando"], "'rando'"),
        ([PLAYER, "absent.ckpt"], "absent.ckpt"),
        ([str(PRETRAINED / "ppo_cartpole.ckpt"), "random"], "for one agent"),
        ([PLAYER, "random", "--out=wins.txt"], ".png"),
        ([PLAYER, "human"], "input ended"),
    ],
)
def test_a_wrong_match_is_refused(players, message, capsys, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO())
    assert main(["match", "--ckpt_path", *players]) == 2
    assert message in capsys.readouterr().err


def test_a_player_of_another_game_is_refused(capsys):
    other = train(small_ppo(epochs=1), Nim, total_steps=16) / "last.ckpt"
    assert main(["match", "--ckpt_path", PLAYER, str(other)]) == 2
    assert "other agents or spaces" in capsys.readouterr().err
