"""Observations and rewards of any size."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from pytest import approx

import lightning_rl as rl
from lightning_rl.cli.main import main
from tests.support import awkward_envs, runs, tiny_envs
from tests.support.algorithms import RAW, SCALED, every_algorithm, small_dqn, small_hyper, small_sac
from tests.support.runs import BRIEF, train


def in_units(env, observations=1.0, shift=0.0, rewards=1.0):
    space = gym.spaces.Box(-np.inf, np.inf, env.observation_space.shape, np.float64)
    env = gym.wrappers.TransformObservation(
        env, lambda x: x.astype(float) * observations + shift, space
    )
    return gym.wrappers.TransformReward(env, lambda reward: reward * rewards)


def scaled(config, **units):
    config.wrappers = [tiny_envs.wrapper(in_units, **units)]
    return config


@pytest.mark.slow
@every_algorithm
def test_values_are_true_across_time_limits_and_in_the_games_units(member, caplog):
    env = member.tiny(tiny_envs.TwoLoops, 4, limit=4)
    env = scaled(env, observations=1e4, shift=5e4, rewards=1e5)
    policy = runs.learned_policy(member, env, n_step=3, **SCALED)
    values = policy.value_batch(np.eye(2) * 1e4 + 5e4).ravel()
    assert values == approx([1e6, 0], abs=1.5e4)
    assert not caplog.text


@pytest.mark.parametrize("name", ["dqn", "rainbow", "branching_dqn", "ppo", "sac"])
def test_a_general_config_learns_the_same_weights_in_any_units(name):
    def run(folder, **units):
        wrapper = {"class_path": f"{__name__}.in_units", "init_args": units}
        line = ("fit", "--config", name, *BRIEF, "--data.env.wrappers", str([wrapper]))
        assert main([*line, "--data.env.num_envs", "4", "--run_dir", folder]) == 0
        weights = rl.load_policy(f"{folder}/last.ckpt").module.named_parameters()
        return dict(weights), {tag: x[-1][1] for tag, x in runs.curves(folder).items()}

    (plain, curves), (other, others) = run("plain", rewards=64), run("other", rewards=2.0**17)
    torch.testing.assert_close(other, plain)
    for tag in {"train/q", "episode/return", "eval/return"} & curves.keys():
        assert others[tag] == approx(curves[tag] * 2**11, rel=1e-4)


@pytest.mark.parametrize("space", ["discrete", "hwc"])
def test_a_general_config_still_learns_from_choices_and_images(space):
    env = ("--data.env.id=tests.support.tiny_envs.Guess", f"--data.env.kwargs.space={space}")
    line = ("fit", "--config", "dqn", *BRIEF, *env, "--data.total_steps=320", "--run_dir=run")
    assert main(line) == 0
    policy, show = rl.load_policy("run/last.ckpt"), tiny_envs.SHOWN[space][1]
    assert [policy.act(show(coin)) for coin in (0, 1)] == [0, 1]


@pytest.mark.parametrize(
    ("units", "is_on"),
    [
        ({}, False),
        ({"observations": 1e4}, True),
        ({"observations": 1e-4}, True),
        ({"shift": 20}, True),
        ({"observations": 1e-3, "shift": 1}, True),
    ],
)
def test_beside_a_random_prior_auto_standardises_only_what_needs_it(units, is_on):
    def weights(setting):
        model = small_hyper(normalize_observations=setting, normalize_rewards=False)
        train(
            model, scaled(rl.EnvConfig("CartPole-v1"), **units), warmup_steps=256, total_steps=320
        )
        return torch.cat([x.flatten() for x in model.parameters()])

    assert torch.allclose(weights("auto"), weights(False), atol=1e-5) != is_on


def test_auto_follows_the_weights_that_a_run_starts_from():
    model = small_dqn(hidden_sizes=[128, 128], normalize_rewards=False)
    old = train(model, "CartPole-v1", total_steps=80)
    line = ["fit", "--config", "dqn", *BRIEF, "--model.warm_start", str(old / "last.ckpt")]
    line += ["--run_dir", "run", "--ckpt_path", "last"]
    assert main(line) == main([*line, "--data.total_steps", "96"]) == 0
    assert rl.load_policy("run/last.ckpt").module.reward_scale is None


def test_a_range_of_returns_that_is_given_stays_in_the_games_units():
    line = ("fit", "--config", "rainbow", *BRIEF, "--model.value_range", "[0, 50]")
    assert main([*line, "--run_dir", "run"]) == 0
    assert rl.load_policy("run/last.ckpt").module.reward_scale is None


@pytest.mark.parametrize(
    ("units", "words"),
    [
        ({"shift": 5e3}, "observation reaches 5e+03. Set model.normalize_observations"),
        ({"rewards": 2e3}, "Rewards reach 2e+03. Set model.normalize_rewards"),
    ],
)
def test_huge_numbers_are_named_once_with_their_setting(units, words, caplog):
    env = scaled(rl.EnvConfig("CartPole-v1"), **units)
    for steps in (640, 1280):
        train(small_dqn(lr=0.0, **RAW), env, total_steps=steps, run_dir="run", ckpt_path="last")
    assert caplog.text.count(words) == 1


def test_so_are_values_beyond_what_the_rewards_allow(caplog):
    class Inflated(rl.DQN):
        def build(self, spaces):
            super().build(spaces)
            self.online.head.layers[-1].bias.data.fill_(900)

    train(Inflated(lr=0.0, **RAW), "CartPole-v1", total_steps=1100)
    assert caplog.text.count("rewards of at most 1 allow only 100. Set model.normalize") == 1


def test_and_a_policy_that_stays_at_a_bound(caplog):
    class Stuck(rl.SAC):
        def build(self, spaces):
            super().build(spaces)
            self.actor.head.layers[-1].bias.data[0] = 50

    pace = {"total_steps": 4600, "steps_per_round": 50, "updates_per_round": 1}
    env = rl.EnvConfig(awkward_envs.Thermostat, kwargs={"low": -1, "high": 1, "best": 0})
    train(small_sac(**RAW), env, **pace)
    assert not caplog.text
    train(Stuck(hidden_sizes=[8], epsilon=0, **RAW), env, **pace)
    assert caplog.text.count("stayed at one bound") == 1


def test_acting_without_torch_agrees_under_normalization():
    run = train(small_dqn(dueling=False), "CartPole-v1", total_steps=160)
    module = rl.load_policy(Path(run, "last.ckpt")).module
    obs = np.random.default_rng(0).normal(size=(8, 4)).astype(np.float32)
    expected = module.online(torch.from_numpy(obs)).detach()
    np.testing.assert_allclose(module.online.preferences(obs), expected, atol=1e-5)


class Finish(tiny_envs.Tiny):
    """Only the tenth and last step pays, so no value can pass its 100."""

    def move(self, action):
        return 100.0 * (self.time == 9), self.time == 9


@pytest.mark.parametrize(("value", "said"), [(150.0, 0), (300.0, 1)])
def test_a_value_far_above_what_the_rewards_allow_is_said_once(value, said, caplog):
    class Stuck(rl.DQN):
        def value(self, obs, action_mask):
            return torch.full((len(obs),), value)

    runs.train(
        Stuck(loss="huber", **RAW),
        Finish,
        total_steps=11_000,
        steps_per_round=1000,
        updates_per_round=1,
    )
    assert caplog.text.count("allow only 100. Set model.loss to mse") == said
