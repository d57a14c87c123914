"""The pool of earlier copies, and the ratings that score a run against it."""

import math
import re
import shlex

import numpy as np
import pytest
import torch

import lightning_rl as rl
from lightning_rl.cli.main import main
from lightning_rl.envs.records import Episode
from lightning_rl.functional.ratings import ratings
from lightning_rl.training.agents.arena import Duel, ratings_from
from lightning_rl.training.agents.pool import least_missed
from lightning_rl.training.context import callbacks_of
from tests.support import runs
from tests.support.algorithms import small_dqn, small_ppo
from tests.support.tiny_games import Nim, Relay, take_one

KUHN = "open_spiel/kuhn_poker"
POOL = {"pool_share": 0.5, "pool_every_steps": 64, "pool_size": 3}
PACE = {"steps_per_round": 64, "warmup_steps": 0}


class Watch(rl.Listener):
    def __init__(self):
        self.served, self.casts, self.steps = {}, [], []

    def on_steps(self, trainer, steps):
        self.pool, learner = next(callbacks_of(trainer, rl.Collector)).source.casting, trainer.model
        with learner.served():
            self.served[f"step {learner.clock.round_start}"] = learner.actor.layers[0].bias.clone()
        self.steps.append(steps)

    def on_tick(self, trainer, render):
        self.casts += next(callbacks_of(trainer, rl.Collector)).source.casting.seated


def test_a_share_of_episodes_is_against_frozen_copies_whose_steps_are_not_learned_from():
    watch, agents = Watch(), POOL | {"pool_share": 0.25}
    env = rl.EnvConfig(Nim, num_envs=8, kwargs={"stones": 3})
    run = runs.train(small_ppo(epochs=1), env, callbacks=[watch], agents=agents, **PACE)
    shares = np.mean([[name is not None for name in cast] for cast in watch.casts], axis=0)
    assert shares == pytest.approx([0.125, 0.125], abs=0.05)
    assert all(None in cast for cast in watch.casts)

    # Each learning seat ends once, so an episode against a copy has one end, and others have two.
    ends = sum(steps.terminated.sum() for steps in watch.steps)
    totals = [episode["return"] for episode in runs.episodes(run)]
    assert ends == sum(1 if total else 2 for total in totals)

    copies = watch.pool.copies
    assert len(copies) == 3
    assert [x.steps for x in copies.values()][::2] == [0, int(list(watch.served)[-1][5:])]
    for name, copy in copies.items():
        assert torch.equal(copy.learner.actor.layers[0].bias, watch.served[name])


def test_the_copies_that_win_are_met_most():
    watch = Watch()
    runs.train(small_ppo(epochs=1), Nim, callbacks=[watch], agents=POOL, total_steps=128, **PACE)
    pool = watch.pool
    strong, weak = pool.copies
    for _ in range(300):
        pool.on_result([strong, None], [1, -1])
        pool.on_result([None, weak], [1, -1])
    met = [name for _ in range(400) for name in pool.cast(0)]
    assert met.count(strong) > 20 * met.count(weak) > 0


def test_a_full_pool_stays_spread_over_the_run():
    kept = []
    for step in range(100):
        kept.append(step)
        if len(kept) > 6:
            del kept[least_missed(kept)]
    assert (kept[0], kept[-1]) == (0, 99)
    assert max(np.diff(kept)) <= 2 * 99 / 5


@pytest.mark.parametrize(
    "model", [lambda: small_ppo(epochs=1, memory="gru", sequence_length=4), small_dqn]
)
def test_a_resume_is_exact_with_its_pool_and_its_ratings(model):
    def train(folder, *callbacks, **more):
        callbacks = [rl.Evaluator(every_steps=128, episodes=2), *callbacks]
        more |= {"agents": POOL, "total_steps": 448, "callbacks": callbacks, "run_dir": folder}
        return runs.train(model(), rl.EnvConfig(KUHN, num_envs=4), **PACE, **more)

    whole = train("whole")
    assert 256 <= runs.clock(train("parts", runs.StopAfter(4)))["steps"] < 384
    runs.assert_same_run(whole, train("parts", ckpt_path="last"))


def test_the_command_to_try_next_is_a_match_that_runs(capsys):
    shown = {"trainer": {"enable_progress_bar": True}, "run_dir": "run"}
    runs.train(small_ppo(epochs=1), Nim, agents=POOL, total_steps=64, **shown, **PACE)
    line = shlex.split(re.search(r"Match: +lightning-rl (.+)", capsys.readouterr().out)[1])
    assert main([*line, "--episodes=1"]) == 0
    assert "random" in capsys.readouterr().out


def test_best_ckpt_has_the_highest_rating_and_a_solved_game_is_won_from_the_winning_seat():
    evaluator = rl.Evaluator(every_steps=256, episodes=6, opponents=[take_one])
    model, agents = small_ppo(lr=0.01, epochs=2), POOL | {"pool_every_steps": 256}
    env = rl.EnvConfig(Nim, num_envs=8)
    run = runs.train(model, env, callbacks=[evaluator], agents=agents, total_steps=1024, **PACE)
    curves = runs.curves(run)
    step, best = max(reversed(curves["eval/rating"]), key=lambda point: point[1])
    assert runs.clock(run, "best.ckpt")["steps"] == step
    assert best > 100
    # As first it takes one and wins. As second it is left three by take_one, and then one or two.
    assert curves["eval/win_rate_against_1_take_one"][-1][1] >= 0.5
    assert curves["eval/win_rate_against_random"][-1][1] > 0.6
    assert curves["eval/return"] == curves["eval/return_against_random"]


@pytest.mark.parametrize(
    ("env", "asked", "is_greedy"),
    [
        ("classic/tictactoe-v3", "auto", True),
        (KUHN, "auto", False),  # Cards are dealt.
        ("open_spiel/matrix_rps", "auto", False),  # A move is hidden.
        (Relay, "auto", False),  # Moves are simultaneous.
        (KUHN, True, True),
    ],
)
def test_it_is_served_by_draws_unless_the_game_hides_nothing(env, asked, is_greedy):
    callbacks = [rl.Evaluator(every_steps=0, deterministic=asked)]
    run = runs.train(small_ppo(epochs=1), env, callbacks=callbacks, agents=POOL, total_steps=16)
    assert rl.load_policy(run / "last.ckpt").deterministic is is_greedy


def test_agents_with_one_name_and_a_number_are_one_side():
    sides = rl.AgentsConfig(fixed={"referee": "random"}).sides
    assert sides(["red_0", "blue_0", "red_1", "referee"]) == [{0, 2}, {1}]
    assert sides(["player_0", "player_1", "referee", "player_2"]) == [{0}, {1}, {3}]


@pytest.mark.parametrize(
    ("env", "agents", "opponents", "message"),
    [
        (Nim, POOL | {"fixed": {"first": "random"}}, [], "two sides"),
        (Nim, POOL | {"team": True}, [], "data.agents.team"),
        (Nim, {"pool_share": 2}, [], "pool_share=2"),
        ("CartPole-v1", POOL, [], "several agents"),
        (Nim, {}, ["random"], "evaluation.opponents"),
        (Nim, POOL, ["absent.ckpt"], "absent.ckpt"),
    ],
)
def test_what_cannot_be_self_play_is_refused(env, agents, opponents, message):
    with pytest.raises(rl.UsageError, match=message):
        runs.train(small_ppo(), env, agents=agents, callbacks=[rl.Evaluator(opponents=opponents)])


def test_ratings_are_log_odds_along_a_chain_and_equal_in_a_circle():
    # With the added draw, the odds are 8.5 to 2.5, and 10.5 to 0.5.
    chain = ratings(np.array([[0, 2, 0], [8, 0, 0], [0, 10, 0]]), anchor=1)
    assert chain == pytest.approx([-400 * math.log10(8.5 / 2.5), 0, 400 * math.log10(21)])
    assert ratings(np.roll(9 * np.eye(3), 1, axis=1)) == pytest.approx([0, 0, 0])


def test_a_rating_goes_by_the_chips_and_not_by_the_hands():
    duel = Duel(*([Episode(sign * x, 1) for x in (-1, -1, -1, 4)] for sign in (1, -1)))
    assert (duel.win_rate, duel.mean_return) == (0.25, 0.25)
    # Three hands of 3/8 and one of 1, and the added draw: 2.625 points to 2.375.
    rating = ratings_from({("bold", "random"): duel}, "random")["bold"]
    assert rating == pytest.approx(400 * math.log10(2.625 / 2.375))
