"""Atari games for two players, on the real emulator."""

import numpy as np
import pytest

import lightning_rl as rl
from lightning_rl.envs.building.make import make_env
from tests.support import runs
from tests.support.algorithms import small_ppo

pytest.importorskip("multi_agent_ale_py")


@pytest.fixture(scope="module")
def ring():
    return make_env(rl.EnvConfig("boxing_duel")).game


def test_each_boxer_sees_itself_first_and_the_gap_to_the_other(ring):
    ring.reset(seed=0)
    seen = ring.step({"white": 1, "black": 0})[0]  # White punches.
    white, black = seen["white"], seen["black"]
    assert white["boxers"].tolist() == np.roll(black["boxers"], 4).tolist()
    assert white["boxers"][2:4].any()
    assert not black["boxers"][2:4].any()
    assert white["gaps"][0] > 18 > black["gaps"][0]


def test_a_start_follows_from_its_seed_alone(ring):
    starts = [str(ring.reset(seed=seed)[0]) for seed in (0, 1, 2, 3, 0)]
    assert len(set(starts)) == 4
    assert starts[0] == starts[-1]


def test_a_bout_pays_what_the_scoreboard_shows_and_ends_with_the_clock(ring):
    rng, lead, steps = np.random.default_rng(0), 0, 0
    ring.reset(seed=0)
    while ring.agents:
        _, rewards, ends, *_ = ring.step({x: rng.integers(18) for x in ring.agents})
        assert rewards["white"] == -rewards["black"]
        lead, steps = lead + rewards["white"], steps + 1
    white, black = (int(f"{digits:x}") for digits in ring._console.getRAM()[18:20])
    assert min(white, black) > 0
    assert lead == white - black
    assert ends == {"white": True, "black": True}
    assert 1760 < steps < 1790
    assert ring.render().shape == (210, 160, 3)


def test_a_bout_is_resumed_exactly():
    def train(folder, *callbacks, **more):
        more |= {"total_steps": 256, "steps_per_round": 64, "callbacks": list(callbacks)}
        return runs.train(small_ppo(epochs=1), "boxing_duel", run_dir=folder, **more)

    whole = train("whole")
    assert 0 < runs.clock(train("parts", runs.StopAfter(2)))["steps"] < 256
    runs.assert_same_run(whole, train("parts", ckpt_path="last"))


def test_pettingzoos_own_games_find_their_roms():
    assert make_env(rl.EnvConfig("atari/pong-v3")).seats.names == ("first_0", "second_0")
