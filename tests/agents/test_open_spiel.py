"""OpenSpiel's games, as agents that take turns."""

from itertools import product

import numpy as np
import pytest

import lightning_rl as rl
from benchmarks.self_play import exploitability
from lightning_rl.envs.building.make import make_env
from lightning_rl.envs.games.open_spiel import OpenSpiel


def played(env, seed, actions):
    """Return what `last()` paid each agent, and what each saw at its first turn."""
    env.reset(seed=seed)
    actions, paid, seen = iter(actions), dict.fromkeys(env.agents, 0), {}
    for agent in env.agent_iter():
        obs, reward, terminated, truncated, _ = env.last()
        assert not truncated
        paid[agent] += reward
        seen.setdefault(agent, obs["observation"].tolist())
        env.step(None if terminated else next(actions))
    return list(paid.values()), list(seen.values())


def test_a_hand_of_kuhn_poker_is_played_out_and_paid_once():
    env, deals = OpenSpiel("kuhn_poker"), set()
    for seed in range(40):
        # Check, bet and call: the longest hand, with two chips from each.
        paid, seen = played(env, seed, [0, 1, 1])
        deals.add(cards := tuple(np.argmax(x[2:5]) for x in seen))
        assert paid == ([2, -2] if cards[0] > cards[1] else [-2, 2])
        assert played(env, seed, [1, 0])[0] == [1, -1]
        assert played(env, seed, [0, 1, 1]) == (paid, seen)
    assert len(deals) == 6


def test_a_simultaneous_move_is_not_seen():
    env = OpenSpiel("matrix_rps")
    games = {moves: played(env, 0, moves) for moves in product(range(3), repeat=2)}
    assert len({str(seen) for _, seen in games.values()}) == 1
    assert games[0, 1][0] == [-1, 1]


def test_leduc_keeps_its_information_states_apart_and_uniform_play_is_as_exploitable_as_known():
    class Uniform:
        deterministic, seen = False, set()

        def probabilities(self, obs, agent):
            self.seen.add(obs["observation"].tobytes())
            return obs["action_mask"] / obs["action_mask"].sum()

    assert exploitability("leduc_poker", Uniform())["exploitability"] == pytest.approx(2.373611)
    assert len(Uniform.seen) == 936


def test_an_id_takes_the_games_parameters_and_a_wrong_one_gets_a_hint():
    table = make_env(rl.EnvConfig("open_spiel/kuhn_poker", kwargs={"players": 3}))
    assert table.seats.names == ("player_0", "player_1", "player_2")
    with pytest.raises(rl.UsageError, match="kuhn_poker"):
        make_env(rl.EnvConfig("open_spiel/kuhn_pocker"))
