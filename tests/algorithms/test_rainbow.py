import numpy as np
import pytest
import torch
from pytest import approx
from torch.testing import assert_close

import lightning_rl as rl
from lightning_rl.cli.main import main
from lightning_rl.functional.distributional import categorical_target
from lightning_rl.networks.noisy import NoisyLinear
from tests.support import runs, tiny_envs
from tests.support.algorithms import ROSTER, small_dqn
from tests.support.tiny_envs import one_hot


@pytest.mark.parametrize(
    ("reward", "discount", "expected"),
    [
        (1.0, 0.0, [0, 0, 1, 0]),  # Exactly on an atom.
        (9.0, 0.0, [0, 0, 0, 1]),
        (-9.0, 0.9, [1, 0, 0, 0]),
        (0.25, 0.0, [0, 0.75, 0.25, 0]),
        (0.0, 1.0, [0.1, 0.2, 0.3, 0.4]),
        # The atoms move to 0, 0.5, 1 and 1.5.
        (0.5, 0.5, [0, 0.1 + 0.1, 0.1 + 0.3 + 0.2, 0.2]),
    ],
)
def test_the_projection_by_hand(reward, discount, expected):
    target = categorical_target(
        reward=torch.tensor([reward]),
        discount=torch.tensor([discount]),
        next_probabilities=torch.tensor([[0.1, 0.2, 0.3, 0.4]]),
        support=torch.tensor([-1.0, 0, 1, 2]),
    )
    assert target[0].tolist() == approx(expected, abs=1e-6)


class Pays(tiny_envs.Tiny):
    def __init__(self, rewards):
        super().__init__()
        self.rewards = rewards

    def move(self, action):
        return self.rewards[self.coin], True


@pytest.mark.parametrize(
    ("rewards", "expected"), [((3, 3), {3: 1}), ((50, 50), {11: 1}), ((0, 4), {0: 0.5, 4: 0.5})]
)
def test_the_learned_distribution_is_the_true_one(rewards, expected):
    env = rl.EnvConfig(factory=Pays, kwargs={"rewards": rewards})
    module = runs.learned_policy(ROSTER["rainbow"], env, total_steps=800, act_on_mean=False).module
    chances = module.online.log_probabilities(torch.ones(1, 1)).exp()[0].mean(dim=0)
    learned = dict(zip(module.online.support.tolist(), chances.tolist(), strict=True))
    assert {atom: learned[atom] for atom in expected} == approx(expected, abs=0.07)


@pytest.mark.parametrize("head", [{}, {"distributional": False, "quantiles": 3}], ids=str)
def test_the_value_is_the_expected_return_also_past_the_range(head):
    env = rl.EnvConfig(factory=Pays, kwargs={"rewards": (50, 50)})
    policy = runs.learned_policy(ROSTER["rainbow"], env, total_steps=800, lr=5e-2, **head)
    assert policy.value(np.ones(1)) == approx(50, abs=3)  # The range ends at 11.


def test_a_noisy_layer_has_the_weights_of_the_paper():
    layer, x, noise = NoisyLinear(3, 2, sigma=0.5), torch.randn(4, 3), torch.randn(1, 5)
    inward, outward = noise[0].split([3, 2])
    weight = layer.weight + layer.weight_sigma * torch.outer(outward, inward)
    assert_close(layer(x, noise), x @ weight.T + layer.bias + layer.bias_sigma * outward)
    assert_close(layer(x), x @ layer.weight.T + layer.bias)


def test_noise_explores_without_epsilon_and_is_off_in_play():
    buffer, model = rl.PrioritizedReplayBuffer(100), small_dqn(noisy=True, noisy_sigma=2, epsilon=0)
    run = runs.train(model, tiny_envs.Tiny, total_steps=48, buffer=buffer)
    assert set(buffer.get(range(48)).action) == {0, 1}
    policy = rl.load_policy(run / "last.ckpt")
    assert len({(policy.act(np.ones(1)), policy.value(np.ones(1))) for _ in range(20)}) == 1


@pytest.mark.parametrize(
    "part",
    [
        {"noisy": True, "noisy_sigma": 0.1},
        {"distributional": True, "double": False, "atoms": 11, "value_range": (0, 1)},
        {"dueling": True, "separate_streams": True},
    ],
    ids=str,
)
def test_each_part_alone_finds_the_true_values(part):
    policy = runs.learned_policy(ROSTER["dqn"], tiny_envs.Chain, total_steps=1000, **part)
    values = [policy.value(one_hot(state, 6)) for state in range(5)]
    assert values == approx([0.9 ** (4 - state) for state in range(5)], abs=0.02)


@pytest.mark.slow
def test_an_atari_run_resumes_exactly_in_mid_game(caplog):
    pytest.importorskip("ale_py")
    line = (
        *("fit", "--config", "rainbow_pong", *runs.BRIEF, "--data.env.id", "ALE/Breakout-v5"),
        *("--data.env.num_envs", "2", "--data.buffer.capacity", "200", "--model.epsilon", "0.9"),
        *("--data.updates_per_round", "1", "--evaluation.every_steps", "0"),
        *("--logging.every_steps", "32", "--ckpt_path", "last"),
    )
    for run, steps in [("stopped", 160), ("stopped", 448), ("stopped", 640), ("straight", 640)]:
        assert main([*line, "--run_dir", run, "--data.total_steps", str(steps)]) == 0
    runs.assert_same_run("straight", "stopped")
    assert min(row["length"] for row in runs.episodes("stopped")) > 100  # All five lives.
    assert "not exact" not in caplog.text
