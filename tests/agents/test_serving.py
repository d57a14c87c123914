"""Trained policies of several agents, from Python and from the commands."""

import json
import pickle

import numpy as np
import onnxruntime
import pytest

import lightning_rl as rl
from lightning_rl.cli.main import main
from tests.support.algorithms import small_dqn, small_ppo
from tests.support.runs import train
from tests.support.tiny_games import Nim, Relay

GAMES = "tests.support.tiny_games"


def stones(count):
    return np.array([count], np.float32)


@pytest.fixture(scope="module")
def nim(tmp_path_factory):
    lr = rl.Schedule(2e-2, 1e-3, steps=600)  # Or a value would follow its latest coin tosses.
    # A held action would make the opponent more than a coin toss.
    model = small_dqn(gamma=1.0, lr=lr, epsilon=1.0, longest_hold=1, average_updates=None)
    return train(model, Nim, run_dir=tmp_path_factory.mktemp("nim"), total_steps=600) / "last.ckpt"


def test_one_policy_learns_both_sides_in_their_own_spaces(nim):
    policy = rl.load_policy(nim)
    assert policy.act(stones(4), [1, 1], agent="first") == 1
    assert policy.act_batch([stones(2), stones(1)], [[1, 1], [1, 0]], agent="second").tolist() == [
        2,
        1,
    ]
    assert policy.value(stones(4), [1, 1], agent="first") == pytest.approx(1, abs=0.15)
    # It wins only by luck, half the time.
    assert policy.value(stones(3), [1, 1], agent="second") == pytest.approx(0, abs=0.4)
    assert policy.probabilities(stones(1), [1, 0], agent="first").tolist() == [1, 0]
    assert policy.score(range(2)).details == {"return_first": 1, "return_second": -1}
    assert isinstance(policy.make_env(), Nim)


@pytest.mark.parametrize(
    ("mask", "agent", "message"),
    [
        ([1, 1], None, "learned to play first, second. It must be told which"),
        ([1, 1], "third", "'third' is not one of them"),
        (None, "first", "trained with action masks"),
    ],
)
def test_a_policy_needs_its_agent_and_its_mask(nim, mask, agent, message):
    with pytest.raises(rl.UsageError, match=message):
        rl.load_policy(nim).act(stones(4), mask, agent=agent)


def test_a_checkpoint_plays_a_fixed_seat(nim):
    run = train(small_dqn(), Nim, total_steps=96, agents={"fixed": {"first": nim}})
    policy = rl.load_policy(run / "last.ckpt")
    assert policy.score(range(3)).returns == [-1] * 3
    assert policy.act(stones(1), [1, 0]) == 1  # Only one agent has learned, so it needs no name.
    with pytest.raises(rl.UsageError, match="other agents or spaces"):
        train(small_dqn(), Relay, agents={"fixed": {"scout": nim}})


def test_a_checkpoint_runs_no_fixed_player_that_is_not_trusted(nim):
    (policy := rl.load_policy(nim)).module.agents = rl.AgentsConfig(fixed={"first": "os.system"})
    with pytest.raises(rl.UsageError, match="allow_import os"):
        rl.load_policy(policy.save("bad.ckpt")).score([0])
    with pytest.raises(rl.UsageError, match="allow_import os"):
        rl.Trainer(logger=False).test(
            small_dqn(), datamodule=rl.RLDataModule(Nim), ckpt_path="bad.ckpt"
        )


@pytest.mark.parametrize("continuous", [False, True])
def test_served_agents_act_as_in_play_with_a_memory_and_a_central_critic(continuous):
    model = small_ppo(memory="gru", sequence_length=4, critic_keys=["state"], lr=0.05)
    env = rl.EnvConfig(Relay, kwargs={"continuous": continuous})
    policy = rl.load_policy(train(model, env, total_steps=96) / "last.ckpt")
    policy.record("steps.npz", [5])
    recorded = np.load("steps.npz")

    env, taken = policy.make_env(), {agent: [] for agent in Relay.possible_agents}
    obs, _ = env.reset(seed=5)
    while env.agents:
        actions = {agent: policy.act(obs[agent], agent=agent) for agent in env.agents}
        for agent, action in actions.items():
            taken[agent].append(np.ravel(action)[0])
        obs, policy = env.step(actions)[0], pickle.loads(pickle.dumps(policy))
    expected = recorded["actions"].reshape(7, -1)[:, 0]
    if continuous:  # The common space goes from -1 to 1.
        expected = (expected + 1) * [1.5, *[1] * 6]
    np.testing.assert_allclose(np.concatenate(list(taken.values())), expected, atol=1e-5)

    values = [policy.value([0], agent="scout", state=np.full(4, x)) for x in (0, 1)]
    assert values[0] != values[1]
    with pytest.raises(rl.UsageError, match="Give its state too"):
        policy.value([0], agent="scout")


def test_the_commands_take_several_agents(nim, capsys):
    given = ["--ckpt_path", str(nim)]
    main(["test", *given, "--json", "--data.agents.fixed", "{second: random}"])
    assert json.loads(capsys.readouterr().out)["returns"] == [1] * 10
    main(["play", *given, "--video", "nim.gif"])
    assert "return 0.00 in 3 steps" in capsys.readouterr().out

    main(["record", *given, "--episodes", "40", "--out", "nim.npz"])
    assert np.load("nim.npz")["rewards"][:3].tolist() == [0, 1, -1]
    logs = {"dataset": "nim.npz", "total_updates": 100, "total_steps": None}
    clone = rl.load_policy(train(rl.BehaviorCloning(lr=0.01), Nim, **logs) / "last.ckpt")
    assert clone.score([0]).details["return_first"] == 1

    main(["check", "--config", "ppo", "--data.env.id", f"{GAMES}.Nim"])
    report = capsys.readouterr().out
    assert "2, in turns" in report
    assert "exact after each of the steps" in report
    main(["check", "--config", "ppo", "--data.env.id", f"{GAMES}.Relay"])
    assert "Scale       observation_1 from 0 to 4" in capsys.readouterr().out


@pytest.mark.slow
def test_an_export_is_one_agents_policy():
    run = train(small_ppo(critic_keys=["state"], roles=8, lr=0.05), Relay, total_steps=96)
    main(["export", "--ckpt_path", str(run / "last.ckpt"), "--agent", "runner", "--out", "a.onnx"])
    obs = np.random.default_rng(0).normal(0, 4, (50, 2)).astype(np.float32)
    (actions,) = onnxruntime.InferenceSession("a.onnx").run(["action"], {"observation": obs})
    expected = rl.load_policy(run / "last.ckpt").act_batch(obs, agent="runner")
    assert actions.tolist() == expected.tolist()
    assert set(actions) == {0, 1}
    assert rl.load_policy(run / "last.ckpt").unfamiliar([3, 8], agent="runner") == [
        "observation[1]"
    ]
