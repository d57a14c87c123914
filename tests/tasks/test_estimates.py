"""Estimates from logs: their values, their refusals, and their part in a run."""

import json
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image

import lightning_rl as rl
from benchmarks import estimates
from benchmarks.motor import Motor, exact_score, logs_of
from lightning_rl.cli.main import main
from lightning_rl.functional import fitted_q
from lightning_rl.logged.estimating.report import Cost, Estimate
from tests.support import runs
from tests.support.features import small_cloning, small_iql

SPACES = {"observation_space": Motor().observation_space, "action_space": Motor().action_space}


def offline(model, logs, updates=8, **given):
    settings = {"dataset": logs, "total_steps": None, "total_updates": updates} | SPACES
    return runs.train(model, None, **settings | given)


def test_the_sums_and_each_episodes_part_in_their_error_by_hand():
    # Two states that alternate. The first pays 0, 2 and 4 in three episodes, and the second 1.
    states = np.tile([[0.0], [1.0]], (3, 1))
    payoffs = np.array([0.0, 1, 2, 1, 4, 1])[:, None].repeat(2, axis=1)
    problem = fitted_q.Problem(
        *(states, [1 - states], [states[::2]], payoffs, np.array([0.5, 1])),
        *(np.ones(6, bool), np.arange(6) // 2, np.full(3, 3)),
    )
    values, parts = fitted_q.evaluate(problem, centres=8, width=0.3, rng=np.random.default_rng(0))
    # Three steps: 2 + 1 / 2 + 2 / 4, and undiscounted 2 + 1 + 2.
    assert values == pytest.approx([3, 5], abs=0.01)
    # Without an episode, the first state's mean would move by 1. It counts 1.25 times, or twice.
    assert parts == pytest.approx(np.array([[-1.25, -2], [0, 0], [1.25, 2]]), abs=0.01)


def test_intervals_cover_the_motors_true_return_and_wear():
    found = [estimates.on_motor(seed) for seed in range(10)]
    assert sum(x.low <= 23.25 <= x.high for x in found) >= 8
    # Hot with chance 1/2 after the first step, and then fast with chance 1/2: 9 / 4.
    assert sum(x.limits["wear"].low <= 2.25 <= x.limits["wear"].high for x in found) >= 8
    assert max(x.high - x.low for x in found) < 2.5
    assert {x.verdict for x in found} == {"better"}
    assert np.mean([x.logged_value for x in found]) == pytest.approx(18.556, abs=0.4)


def test_an_action_that_was_never_logged_gets_no_figure():
    found = estimates.on_motor(0, fast_when_hot=0)
    assert (found.value, found.low, found.limits["wear"].value) == (None, None, None)
    assert found.verdict == "unknown"
    assert "no figure" in str(found)


class Line:
    observation_space, action_space = gym.spaces.Box(-99, 99, (1,)), gym.spaces.Box(-1, 1, (1,))


def test_a_policy_that_runs_away_by_logged_actions_gets_no_figure():
    rng = np.random.default_rng(0)
    pushes = rng.uniform(-1, 1, (20, 30))
    after = 0.1 * pushes.cumsum(axis=1)
    columns = (after - 0.1 * pushes, pushes, after, after, after > 99, np.arange(600) % 30 == 29)
    logs = dict(zip(estimates.FIELDS, map(np.ravel, columns), strict=True))
    assert estimates.estimated(np.ones_like, logs, Line, 1.0).value is None
    # It closes a tenth of the gap to 0.2 at each step.
    steady = estimates.estimated(lambda obs: (0.2 - obs).clip(-1, 1), logs, Line, 1.0)
    assert steady.value == pytest.approx(0.2 * (1 - 0.9 ** np.arange(1, 31)).sum(), abs=0.2)


def test_the_interval_covers_a_policy_that_sits_on_a_sharp_peak():
    rng, spaces = np.random.default_rng(0), Line()
    spaces.observation_space = gym.spaces.Box(-1, 1, (6,))
    seen, ordered = rng.uniform(-1, 1, (3001, 6)), rng.uniform(-1, 1, (3000, 1))
    reward = -np.abs(ordered[:, 0] - 0.2) + rng.normal(0, 0.3, 3000)
    columns = (seen[:-1], ordered, reward, seen[1:], np.zeros(3000), np.arange(3000) % 10 == 9)
    logs = dict(zip(estimates.FIELDS, columns, strict=True))
    found = estimates.estimated(lambda obs: np.full((len(obs), 1), 0.2), logs, spaces, 1.0)
    assert found.low < 0 < found.high


def test_verdicts_go_by_the_intervals():
    cost = Cost(2.0, 1.0, 3.0, 5.0, limit=3)
    verdicts = [replace(cost, limit=limit).verdict for limit in (3, 2, 0.5)]
    assert verdicts == ["within", "unclear", "outside"]
    found = Estimate(1.0, 0.0, 2.0, 1.0, 1.0, (-1, 1), {"wear": cost}, 10, 0.99)
    assert "cannot be told apart" in str(found)
    assert "is worse" in str(replace(found, gain=(-2, -1)))
    assert "It keeps the limit of 3." in str(found)


def test_the_command_gives_a_checkpoints_true_values_as_json_and_a_picture(capsys):
    np.savez("logs.npz", **logs_of(0.5, 0.5, 200, 0))
    run = offline(small_iql(limits={"wear": 2}, gamma=1), "logs.npz")
    line = ["estimate", "--ckpt_path", str(run / "last.ckpt"), "--data.dataset", "logs.npz"]
    capsys.readouterr()
    assert main([*line, "--stochastic", "--json", "--out", "a.png"]) == 0
    found, policy = json.loads(capsys.readouterr().out), rl.load_policy(run / "last.ckpt")
    policy.deterministic = False
    total, wear = exact_score(policy)
    assert found["low"] < total < found["high"]
    assert found["limits"]["wear"]["low"] < wear < found["limits"]["wear"]["high"]
    assert (found["coverage"], found["value"]) == (1, policy.estimate("logs.npz").value)
    assert Image.open("a.png").size == (720, 324)
    assert main([*line, "--out", "a.png"]) == main([*line, "--model.lr", "1"]) == 2


def test_what_cannot_be_estimated_is_refused():
    logs = logs_of(0.5, 0.5, 20, 0)
    with pytest.raises(rl.UsageError, match="at least 5 episodes"):
        rl.load_policy(offline(small_cloning(), logs) / "last.ckpt").estimate(logs_of(1, 1, 4, 0))
    backwards = {name: x[::-1] for name, x in logs.items()}
    with pytest.raises(rl.UsageError, match="do not follow on"):
        rl.load_policy(offline(small_cloning(), logs) / "last.ckpt").estimate(backwards)
    model = small_cloning(memory="gru", memory_size=4, sequence_length=2)
    with pytest.raises(rl.UsageError, match=r"model\.memory"):
        rl.load_policy(offline(model, logs, batch_size=8) / "last.ckpt").estimate(logs)


def test_with_no_environment_held_out_episodes_choose_the_best_also_after_a_resume():
    logs = logs_of(0.5, 0.5, 200, 0)

    def train(run_dir, *callbacks):
        model, callbacks = small_iql(limits={"wear": 9}, lr=1e-2), [rl.Evaluator(96), *callbacks]
        return offline(model, logs, 288, run_dir=run_dir, ckpt_path="last", callbacks=callbacks)

    curves = runs.curves(run := train("straight"))
    assert curves["buffer/logged"][-1][1] == 1600
    best = runs.checkpoint(run, "best.ckpt")["lightning_rl"]["eval_return"]
    assert best == pytest.approx(max(value for _, value in curves["eval/return"]))
    # Always fast pays 3 at each of ten steps.
    assert best == pytest.approx(3 * (0.99 ** np.arange(10)).sum(), abs=0.1)
    assert {"eval/return_low", "eval/return_logged", "eval/coverage", "eval/wear"} <= curves.keys()
    train("stopped", runs.StopAfter(5))
    runs.assert_same_run(run, train("stopped"))


def test_logs_with_few_episodes_are_all_learned_from_and_the_run_says_so(caplog):
    run = offline(small_iql(), logs_of(0.5, 0.5, 24, 0), callbacks=[rl.Evaluator()])
    assert runs.curves(run)["buffer/logged"][-1][1] == 240
    assert "is not evaluated" in caplog.text
    assert not Path(run, "best.ckpt").exists()
