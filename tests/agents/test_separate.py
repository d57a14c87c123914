"""Agents with policies of their own."""

import numpy as np
import pytest

import lightning_rl as rl
from tests.support.algorithms import ROSTER, small_dqn, small_ppo
from tests.support.runs import (
    BRIEF,
    StopAfter,
    assert_same_run,
    clock,
    curves,
    episodes,
    run_program,
    train,
)
from tests.support.tiny_games import Relay

SEPARATE = {"policies": "separate", "team": True}
BY_ROLE = {"policies": {"scout": "front", "runner": "back", "porter": "back"}, "team": True}


def test_each_policy_learns_its_own_values_from_its_own_agents_steps():
    model = small_dqn(gamma=0.5, lr=rl.Schedule(1e-2, 1e-4, steps=700), epsilon=1.0)
    run = train(model, Relay, total_steps=700, agents=BY_ROLE)
    for policy, agents in zip(model.policies, [{0}, {1, 2}], strict=True):
        buffer = policy.run_plan.buffer
        assert set(buffer.get(np.arange(len(buffer))).obs["agent"]) == agents
    trained = [
        {id(x) for x in group.param_groups[0]["params"]} for group in model.trainer.optimizers
    ]
    assert len(trained) == 2
    assert trained[0].isdisjoint(trained[1])

    policy = rl.load_policy(run / "last.ckpt")
    assert policy.value([0], agent="scout") == pytest.approx(4 * 0.5**3, abs=0.05)
    assert policy.value([3], agent="porter") == pytest.approx(4 / 3, abs=0.6)
    assert policy.score(range(3)).returns == [4] * 3
    assert {"train/q", "train/q/front", "train/td_error/back"} <= curves(run).keys()


def test_a_team_of_separate_policies_learns_from_rollouts():
    model = small_ppo(lr=0.02, critic_keys=["state"])
    run = train(model, Relay, total_steps=500, steps_per_round=64, agents=SEPARATE)
    assert rl.load_policy(run / "last.ckpt").probabilities([0], agent="scout")[2] > 0.8
    tester, data = rl.Trainer(logger=False), rl.RLDataModule(Relay, test_episodes=2)
    (result,) = tester.test(rl.PPO(), datamodule=data, ckpt_path=run / "last.ckpt", verbose=False)
    assert result["test/return"] == 4


@pytest.mark.parametrize("name", [x for x, member in ROSTER.items() if member.task is None])
def test_every_algorithm_trains_them(name):
    """One policy has an agent that leaves, and two agents share the other."""
    model, env = ROSTER[name].make(), ROSTER[name].tiny(Relay, 2)
    run = train(model, env, total_steps=140, batch_size=8, agents=BY_ROLE)
    assert {"train/loss/front", "train/loss/back"} <= curves(run).keys()
    assert set(rl.load_policy(run / "last.ckpt").score([0]).returns) <= {0, 4}


@pytest.mark.parametrize(("make", "own"), [(small_ppo, {"epochs": 1}), (small_dqn, {"burn_in": 1})])
def test_a_resume_is_exact_with_memories(make, own):
    given = {"total_steps": 160, "ckpt_path": "last", "agents": BY_ROLE, "batch_size": 4}
    given |= {"max_updates_per_item": 3}
    for run, callbacks in [("straight", []), ("stopped", [StopAfter(8)]), ("stopped", [])]:
        model = make(memory="gru", memory_size=4, sequence_length=2, **own)
        train(model, rl.EnvConfig(Relay, num_envs=2), run_dir=run, callbacks=callbacks, **given)
    assert_same_run("straight", "stopped")


def test_what_needs_one_policy_is_refused():
    with pytest.raises(rl.UsageError, match=r"data\.held_out needs one policy for all agents"):
        train(small_dqn(), Relay, agents=SEPARATE, held_out=True)


@pytest.mark.slow
def test_two_ranks_agree_though_their_agents_take_different_numbers_of_steps():
    line = ("fit", "--config", "mappo", "--data.env.id", "tests.support.tiny_games.Nim", *BRIEF)
    line += ("--data.agents", "{policies: separate, team: false}", "--model.epochs", "1")
    run_program(*line, "--data.total_steps", "200", "--trainer.devices", "2", "--run_dir", "run")
    assert 200 <= clock("run")["steps"] < 280
    assert {x["return_first"] + x["return_second"] for x in episodes("run")} == {0}
    assert rl.load_policy("run/last.ckpt").probabilities([1], [1, 0], agent="first")[0] == 1
