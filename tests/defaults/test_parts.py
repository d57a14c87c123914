"""The parts that make the defaults right, each on numbers worked out by hand."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from pytest import approx
from torch import tensor

import lightning_rl as rl
from lightning_rl.algorithms.parts.corrected_returns import corrected
from lightning_rl.buffers.base import BufferNeeds
from lightning_rl.buffers.reading.folding import INNER
from lightning_rl.functional.exploration import HeldEpsilonGreedy
from lightning_rl.functional.mixture import Mixture
from lightning_rl.networks.mlp import MLP
from lightning_rl.networks.scaling.normalizer import Brightness, RunningMoments
from lightning_rl.networks.scaling.reward_scales import CenteredScale
from lightning_rl.training.ranks import Ranks
from tests.support import runs, tiny_envs
from tests.support.algorithms import small_dqn


def test_the_baseline_is_the_best_constant_value():
    # Half of the steps end an episode, so b = 2 + 0.5 * 0.5 * b = 8 / 3.
    scale = CenteredScale(gamma=0.5)
    scale.count(np.float32([1, 3]), np.array([False, True]), Ranks(rl.Trainer()))
    assert (scale.baseline, scale.size) == approx((8 / 3, 1 / 3))
    assert scale.apply_to(tensor([1.0, 3.0]), tensor([0.5, 0.0])).tolist() == approx([-1, 1])


@pytest.mark.parametrize(("offset", "left"), [(0, 0), (50, 0), (-0.5, -0.5), (-50, -1)])
def test_an_optimist_keeps_a_cost_of_up_to_one_deviation(offset, left):
    scale, reward = CenteredScale(gamma=0.9, optimistic=True), np.float32([-1, 1]) + offset
    scale.count(reward, np.zeros(2, bool), Ranks(rl.Trainer()))
    learned = scale.apply_to(torch.from_numpy(reward), torch.full((2,), 0.9))
    assert learned.tolist() == approx([left - 1, left + 1], abs=1e-4)


@pytest.mark.parametrize(
    ("gaps", "reward", "discount", "reached"),
    [
        ([0.0, 0.0], 1 + 0.5 * 2 + 0.25 * 4, 0.125, 3),
        ([0.2, 0.4], 3 + 0.5 * 0.2 + 0.25 * 0.4, 0.125, 3),
        ([0.2, 9.0], 2 + 0.5 * 0.2, 0.25, 2),
        ([9.0, 0.4], 1, 0.5, 1),
    ],
)
def test_a_small_gap_is_refunded_and_a_large_one_ends_the_window(gaps, reward, discount, reached):
    buffer = rl.PrioritizedReplayBuffer(16)
    buffer.attach(BufferNeeds(0.5, 3, {"default": None}, 1, 1, 0, 4, 1, inner_steps=True))
    for step, paid in enumerate([1.0, 2.0, 4.0]):
        buffer.add(np.float32([[step]]), [step], [paid], np.float32([[step + 1]]), [False], [False])
    batch = buffer.sample(1).map(torch.from_numpy)
    assert batch.extras[INNER]["action"].tolist() == [[1, 2]]
    ends = corrected(batch.extras[INNER], vars(batch), tensor([gaps]))
    found = [ends[name].item() for name in ("reward", "discount", "next_obs")]
    assert found == approx((reward, discount, reached))


def test_a_buffer_that_cannot_correct_gives_single_steps():
    class Plain(rl.PrioritizedReplayBuffer):
        gives_inner_steps = False

    runs.train(small_dqn(gamma=0.5), tiny_envs.Tiny, buffer=(buffer := Plain(200)), total_steps=96)
    assert set(buffer.sample(32).discount) == {0.5}


@pytest.mark.parametrize("epsilon", [0.1, 0.6])
def test_epsilon_is_the_share_of_steps_in_a_hold(epsilon):
    explore, rng, no = HeldEpsilonGreedy(64), np.random.default_rng(0), [False] * 200
    given = {"shape": (200, 50), "mask": None, "episode_start": no}
    actions = np.array([explore(rng, epsilon, lambda: -1, **given) for _ in range(500)], object)
    actions = np.array([np.broadcast_to(row, 200) for row in actions])
    assert (actions >= 0).mean() == approx(epsilon, abs=0.02)
    assert (actions[1:] == actions[:-1])[actions[1:] >= 0].mean() > 0.5


@pytest.mark.parametrize("requires_grad", [False, True], ids=["loop", "torch"])
def test_spikes_stay_apart_and_a_constant_counts_as_nothing(requires_grad):
    moments = RunningMoments((2,))
    moments.update(np.float32([[-1, 20], [1, 20]]), Ranks(rl.Trainer()).sum)
    seen = moments(
        tensor([[5, 20], [-10 * np.e, 21], [10 * np.e**2, 0]], requires_grad=requires_grad)
    )
    np.testing.assert_allclose(seen.detach(), [[5, 0], [-20, 0], [30, 0]], rtol=1e-6)


@pytest.mark.parametrize(("peak", "seen"), [(8, 255), (200, 200), (0, 0)])
def test_only_a_dim_image_is_brightened(peak, seen):
    brightness, image = Brightness(1 / 255), np.full((1, 6, 6, 1), peak, np.uint8)
    brightness.update(image, Ranks(rl.Trainer()).sum)
    assert brightness(torch.from_numpy(image)).max().item() == approx(seen)


@pytest.mark.parametrize("inputs", [np.float32([[1, -2, 3], [0, -40, 1]]), np.array([2, 0])])
def test_normalised_layers_agree_without_torch(inputs):
    network = MLP(3, [16, 8], 2, layer_norm=True)
    expected = network(torch.from_numpy(inputs)).detach()
    np.testing.assert_allclose(network.forward_arrays(inputs), expected, atol=1e-5)


def test_a_mixture_plays_the_way_that_several_parts_share():
    mixture = Mixture(Dict(kind=Discrete(2), size=Box(-1, 1, (1,))), parts=3, log_std=-3.0)
    mixture.first_outputs.zero_()
    # Each row is a weight's logit, two logits and a mean. The first is the heaviest alone.
    outputs = tensor([[0.3, 9, -9, -0.8, 0, -9, 9, 0.8, 0, -9, 9, 0.8]])
    assert mixture.mode(outputs, None)[0].tolist() == approx([1, 0.8])
    assert mixture.mode(outputs, tensor([[True, False]]))[0, 0] == 0
    share = 2 / (2 + np.exp(0.3))
    assert mixture.chances(outputs, None)[0].tolist() == approx([1 - share, share])
    many, rng = outputs.expand(4000, -1), np.random.default_rng(0)
    torch.manual_seed(0)
    for drawn in (
        mixture.draw(many, None).detach(),
        mixture.sample(rng, mixture.on_host(many), None),
    ):
        kind, size = np.asarray(drawn).T
        assert kind.mean() == approx(share, abs=0.03)
        assert ((size > 0) == kind).all()


def test_the_policy_is_the_average_and_training_goes_on_from_its_own_weights():
    def run(**settings):
        model = small_dqn(**settings)
        folder = runs.train(model, "CartPole-v1", callbacks=[rl.Evaluator(400, 1)])
        return model, runs.checkpoint(folder), runs.episodes(folder)

    (model, averaged, episodes), (_, plain, same) = run(), run(average_updates=None)
    assert episodes == same
    trained = averaged["lightning_rl"]["trained_weights"]
    for name, weights in model.online.named_parameters(prefix="online"):
        assert torch.equal(trained[name], plain["state_dict"][name])
        assert torch.equal(averaged["state_dict"][name], weights)
        assert not torch.equal(weights, trained[name])


@pytest.mark.parametrize("make", [rl.SAC, rl.TD3])
def test_an_actor_critic_begins_by_holding_its_random_actions(make):
    buffer, given = rl.PrioritizedReplayBuffer(3000), {"total_steps": 1000, "warmup_steps": 3000}
    runs.train(make(hidden_sizes=[4]), "Pendulum-v1", buffer=buffer, **given)
    action = buffer.get(np.arange(990)).action[:, 0]
    holds = np.diff(np.flatnonzero(np.diff(action)))
    assert 30 < holds.max() <= 64
    assert holds[holds > 1].sum() > 700
    assert action.min() < -0.9 < 0.9 < action.max()


def test_an_actor_critic_holds_no_action_of_many_joints():
    def four_joints():
        joints = Box(-2, 2, (4,))
        return gym.wrappers.TransformAction(gym.make("Pendulum-v1"), lambda x: x[:1], joints)

    buffer, given = rl.PrioritizedReplayBuffer(3000), {"total_steps": 200, "warmup_steps": 3000}
    runs.train(rl.SAC(hidden_sizes=[4]), four_joints, buffer=buffer, **given)
    assert np.diff(buffer.get(np.arange(190)).action, axis=0).all()


def test_dqn_holds_no_action_where_there_is_a_goal():
    for env, is_held in ((tiny_envs.Line, False), ("CartPole-v1", True)):
        (model := rl.DQN()).build_for(rl.RLDataModule(env).read_spaces())
        assert (model.explorer is not None) == is_held
