"""A loaded policy in a program, and the way over from Stable-Baselines3."""

import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

import lightning_rl as rl
from lightning_rl.cli.main import main
from tests.support import runs, tiny_envs
from tests.support.algorithms import ROSTER, discrete_algorithms, every_algorithm, small_dqn
from tests.support.awkward_envs import MaskInInfo


def policy_of(model, env):
    return rl.load_policy(runs.train(model, env, total_steps=96) / "last.ckpt")


@every_algorithm
def test_a_batch_gives_what_its_rows_do(member):
    policy = policy_of(member.make(), member.classic)
    policy.observation_space.seed(0)
    rows = [policy.observation_space.sample() for _ in range(50)]
    for batch in (rows, np.array(rows), np.array(rows).tolist()):
        np.testing.assert_allclose(policy.act_batch(batch), list(map(policy.act, rows)), atol=1e-5)
    np.testing.assert_allclose(policy.value_batch(rows), list(map(policy.value, rows)), atol=1e-4)
    draws = []
    for _ in range(2):
        policy.reset(seed=3)
        draws.append([policy.act(row, deterministic=False) for row in rows])
        policy.reset()
    np.testing.assert_equal(*draws)
    assert all(map(policy.action_space.contains, draws[0]))


@discrete_algorithms
def test_draws_follow_the_probabilities_and_the_mask(member):
    policy, obs = policy_of(member.make(), member.classic), np.zeros(4)
    policy.reset(seed=0)
    draws = policy.act_batch([obs] * 4000, deterministic=False)
    assert policy.probabilities(obs) == approx([1 - draws.mean(), draws.mean()], abs=0.03)
    assert policy.probabilities(obs, [0, 1]) == approx([0, 1])
    assert policy.act_batch([obs] * 99, [[0, 1]] * 99, deterministic=False).all()


@pytest.mark.parametrize("name", ["ppo_box", "sac"])
def test_continuous_actions_are_drawn_too_but_have_no_probabilities(name):
    policy, obs = policy_of(ROSTER[name].make(), "Pendulum-v1"), np.zeros(3)
    assert len({policy.act(obs, deterministic=False)[0] for _ in range(20)}) > 5
    with pytest.raises(rl.UsageError, match="no probabilities"):
        policy.probabilities(obs)


def test_a_policy_that_had_masks_never_goes_without():
    policy, obs = policy_of(small_dqn(), MaskInInfo), np.ones(1)
    assert [policy.act(obs, mask) for mask in ([1, 0], [0, 1])] == [0, 1]
    for call in (
        *(partial(method, obs) for method in (policy.act, policy.value, policy.probabilities)),
        *(partial(method, [obs]) for method in (policy.act_batch, policy.value_batch)),
        partial(policy.score, [0], env=tiny_envs.Tiny),
        partial(policy.record, "a.npz", [0], env=tiny_envs.Tiny),
        partial(policy.export, "a.onnx", action_mask=False),
    ):
        with pytest.raises(rl.UsageError, match="trained with action masks"):
            call()


def test_a_batch_of_dicts_is_a_list_or_a_dict():
    policy = policy_of(small_dqn(), rl.EnvConfig(tiny_envs.Walk, kwargs={"keys": "sorted"}))
    rows = [policy.observation_space.sample() for _ in range(5)]
    columns = {key: [row[key] for row in rows] for key in "ba"}
    assert policy.value_batch(rows).tolist() == policy.value_batch(columns).tolist()


@pytest.mark.parametrize(
    "arguments",
    [
        [np.zeros(4)],
        [[]],
        [[[0, 0, 0, np.nan]]],
        [[[0] * 4, [0] * 3]],
        [np.zeros((2, 4)), [1, 1]],
        [np.zeros((2, 4)), [[1, 1], [0, 0]]],
    ],
)
def test_a_wrong_batch_is_refused(arguments):
    with pytest.raises(rl.UsageError, match="cannot act on this"):
        policy_of(small_dqn(), "CartPole-v1").act_batch(*arguments)


@pytest.mark.parametrize(
    ("flags", "ours"),
    [
        ("--model.learning_rate 1e-3", "model.lr"),
        ("--learning-starts 100", "data.warmup_steps"),
        ("--model.buffer_size 100", "data.buffer.capacity"),
        ("--model.batch_size 8", "data.batch_size"),
        ("--data.n_envs 4", "data.env.num_envs"),
        ("--model.policy_kwargs.net_arch [8]", "model.hidden_sizes"),
        ("--n_timesteps 1e5", "data.total_steps"),
        ("--model.use_sde true", "not offered"),
        ("--config zoo.yml", "RL Baselines3 Zoo"),
        ("--config model.zip", "Stable-Baselines3"),
        ("--ckpt_path model.zip", "a model of Stable-Baselines3"),
        ("--model.warm_start model.zip", "a model of Stable-Baselines3"),
    ],
)
def test_stable_baselines3s_names_and_files_get_ours(flags, ours, capsys):
    Path("zoo.yml").write_text("CartPole-v1:\n  n_timesteps: 1e5\n  policy: MlpPolicy\n")
    with zipfile.ZipFile("model.zip", "w") as archive:
        for name in ("data", "policy.pth", "_stable_baselines3_version"):
            archive.writestr(name, "")
    assert main(["fit", "--config", "dqn", *flags.split()]) == 2
    assert ours in capsys.readouterr().err


@pytest.mark.parametrize(
    ("mistake", "ours"),
    [
        (lambda: rl.DQN(exploration_fraction=0.1), "model.epsilon"),
        (lambda: rl.PPO("MlpPolicy", "CartPole-v1"), "RLDataModule"),
        (lambda: rl.RLDataModule("CartPole-v1", total_timesteps=5), "'total_steps'"),
        (lambda: rl.Evaluator(n_eval_episodes=5), "'episodes'"),
        (lambda: rl.Trainer(tensorboard_log="logs"), "run_dir"),
    ],
)
def test_so_they_do_in_python(mistake, ours):
    with pytest.raises(rl.UsageError, match=ours):
        mistake()
