import math

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from pytest import approx
from torch.testing import assert_close

import lightning_rl as rl
from lightning_rl.functional.distributions import Categoricals, Gaussians
from lightning_rl.functional.policy_gradient import generalized_advantages, value_error
from tests.support import runs, tiny_envs
from tests.support.algorithms import RAW, ROSTER, small_ppo
from tests.support.tiny_envs import one_hot


def test_gae_by_hand():
    """Three environments: one goes on, one terminates and one is cut off, each at step 1."""
    ends = np.array([[0, 0, 0], [0, 1, 2], [0, 0, 0]])
    advantages = generalized_advantages(
        reward=np.tile([[1.0], [2], [3]], 3),
        value=np.tile([[4.0], [2], [6]], 3),
        next_value=np.array([[2.0, 2, 2], [6, 20, 20], [8, 8, 8]]),
        terminated=ends == 1,
        truncated=ends == 2,
        gamma=0.5,
        gae_lambda=0.5,
    )
    # The errors are -2; then 3, 0 or 10; then 1. Each passes a quarter of the next sum on.
    assert advantages.T.tolist() == [[-2 + 3.25 / 4, 3.25, 1], [-2, 0, 1], [-2 + 10 / 4, 10, 1]]


class Recorder(rl.PPO):
    def assess(self, rollout, num_envs):
        self.assessed = super().assess(rollout, num_envs)
        return self.assessed


def test_a_time_limit_bootstraps_from_the_true_last_observation():
    model = Recorder(lr=0, gamma=0.5, gae_lambda=1, **RAW)
    env = rl.EnvConfig(
        factory=tiny_envs.Chain,
        num_envs=2,
        wrappers=[tiny_envs.wrapper("gymnasium.wrappers.TimeLimit", max_episode_steps=2)],
    )
    run = runs.train(model, env, total_steps=6, steps_per_round=6, warmup_steps=0)
    v = [rl.load_policy(run / "last.ckpt").value(one_hot(state, 6)) for state in range(3)]
    expected = [0.25 * v[2] - v[0], 0.5 * v[2] - v[1], 0.5 * v[1] - v[0]]
    assert model.assessed["advantage"] == approx(np.repeat(expected, 2), abs=1e-6)


@pytest.mark.parametrize(
    ("settings", "policy_loss", "value_loss"),
    [
        # The ratios are 1.5 and 0.5, and both are clipped. The value is 1 and its targets 5 and 2.
        ({}, (-1.2 * 2 + 0.8 * 1) / 2, (16 + 1) / 2),
        ({"normalize_advantages": True}, (-1.2 + 0.8) / 2 / 2**0.5, (16 + 1) / 2),
    ],
)
def test_the_loss_by_hand(settings, policy_loss, value_loss):
    model = rl.PPO(hidden_sizes=[], **({"normalize_advantages": False} | settings))
    model.build_for(rl.Spaces(spaces.Box(0, 1, (1,)), spaces.Discrete(2)))
    model.actor.layers[0].bias.data = torch.tensor([0.75, 0.25]).log()
    model.critic.layers[0].bias.data = torch.ones(1)
    extras = {
        "log_probability": [math.log(0.5)] * 3,
        "value": [3.0, 3.0, 9.0],
        "advantage": [2.0, -1.0, 9.0],
        "clip": [0.2],
        "bonus": [0.02],
    }
    fields = ([[0.0]] * 3, [0, 1, 0], [0.0] * 3, [[0.0]] * 3, [0.0] * 3, [1.0, 1.0, 0.0], [0] * 3)
    batch = rl.Batch(*map(torch.tensor, fields))  # The last row is padding.
    batch.extras = {name: torch.tensor(x) for name, x in extras.items()}
    loss = model.ppo_loss(batch)
    entropy = -0.75 * math.log(0.75) - 0.25 * math.log(0.25)
    assert loss.value.item() == approx(policy_loss + 0.5 * value_loss - 0.02 * entropy)
    assert {name: x.item() for name, x in loss.metrics.items()} == approx(
        {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "approx_kl": -math.log(1.5 * 0.5) / 2,
            "clip_fraction": 1,
        },
        rel=1e-5,
    )


def test_a_clipped_value_gains_nothing_by_moving_further():
    value = torch.tensor([3.0, 1.2, -1.0], requires_grad=True)
    error = value_error(value, target=torch.full((3,), 4.0), old=torch.ones(3), clip_range=0.5)
    error.sum().backward()
    assert error.tolist() == approx([2.5**2, 2.8**2, 5**2])
    assert value.grad.tolist() == approx([0, -5.6, -10])


def test_distributions_agree_with_torchs():
    outputs, mask = torch.randn(4, 5), torch.tensor([[True, False, True, True, True]] * 4)
    action = torch.tensor([[0, 1], [2, 0], [2, 1], [0, 0]])
    logits = outputs.masked_fill(~mask, -torch.inf).split([3, 2], dim=1)
    first, second = (torch.distributions.Categorical(logits=x) for x in logits)
    assert_close(
        Categoricals(spaces.MultiDiscrete([3, 2]))(outputs, mask, action),
        (
            first.log_prob(action[:, 0]) + second.log_prob(action[:, 1]),
            first.entropy() + second.entropy(),
        ),
    )
    normal, action = torch.distributions.Normal(outputs, math.exp(-1)), torch.randn(4, 5)
    assert_close(
        Gaussians(spaces.Box(-1, 1, (5,)), -1.0)(outputs, None, action),
        (normal.log_prob(action).sum(1), normal.entropy().sum(1)),
    )


def test_discrete_actions_are_drawn_by_their_chances():
    outputs = np.log(np.tile([0.1, 0.5, 0.4, 0.8, 0.2], (20_000, 1)))
    mask = np.tile([True, False, True, True, True], (20_000, 1))
    drawn = Categoricals(spaces.MultiDiscrete([3, 2])).sample(
        np.random.default_rng(0), outputs, mask
    )
    assert np.bincount((drawn + np.array([0, 3])).ravel()) / 20_000 == approx(
        [0.2, 0, 0.8, 0.8, 0.2], abs=0.01
    )


class Switches(tiny_envs.Tiny):
    def __init__(self):
        super().__init__()
        self.action_space = spaces.MultiBinary([2, 2])

    def move(self, action):
        return float(np.sum(action == np.eye(2))), True


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "best"), [(tiny_envs.Dials, 6), (tiny_envs.Buttons, 1), (Switches, 4)]
)
@pytest.mark.parametrize("name", ["ppo", "branching_dqn"])
def test_several_branches_are_learned(name, env, best):
    assert runs.learned_policy(ROSTER[name], env, total_steps=1000).score([0]).returns == [best]


@pytest.mark.parametrize(("rollout", "batch_size"), [(65, 64), (3, 1), (1, 64)])
def test_a_minibatch_of_one_leaves_the_weights_finite(rollout, batch_size):
    model = small_ppo()
    pace = {"steps_per_round": rollout, "total_steps": 2 * rollout, "warmup_steps": 0}
    runs.train(model, "CartPole-v1", batch_size=batch_size, **pace)
    assert model.clock.updates == 2 * 6 * math.ceil(rollout / batch_size)
    assert all(x.isfinite().all() for x in model.parameters())


def test_each_epoch_uses_each_step_once_and_starts_from_a_ratio_of_one():
    drawn, divergences = [], []

    class Watched(rl.PPO):
        def ppo_loss(self, batch):
            drawn.extend(batch.index[batch.weight > 0].tolist())
            divergences.append((loss := super().ppo_loss(batch)).metrics["approx_kl"].item())
            return loss

    model = Watched(epochs=2, lr=0.01, normalize_observations=True)
    runs.train(model, "CartPole-v1", total_steps=140, steps_per_round=70)
    epochs = np.reshape(drawn, (4, 70))
    assert (np.sort(epochs) == np.arange(70)).all()
    assert (epochs[0] != epochs[1]).any()
    assert [x < 1e-7 for x in divergences] == ([True] + [False] * 5) * 2


def test_the_target_kl_ends_a_rollouts_updates_and_the_diagnostics_are_logged():
    clip_range = rl.Schedule(0.3, 0.1, steps=256)
    model = small_ppo(lr=0.1, target_kl=1e-9, clip_range=clip_range)
    run = runs.train(model, "CartPole-v1", total_steps=128, steps_per_round=64)
    assert model.clock.updates == 2 * 2
    last = {tag.removeprefix("train/"): points[-1][1] for tag, points in runs.curves(run).items()}
    assert last["clip_range"] == approx(0.2)
    assert {"approx_kl", "clip_fraction", "entropy", "explained_variance"} <= set(last)


def test_normalised_rewards_leave_the_value_in_the_games_units():
    class Rich(tiny_envs.Chain):
        def move(self, action):
            return 1000.0 * (self.time == 4), self.time == 4

    model = small_ppo(gamma=0.9, lr=5e-3, normalize_rewards=True)
    run = runs.train(model, Rich, total_steps=1000, steps_per_round=20)
    assert rl.load_policy(run / "last.ckpt").value(one_hot(0, 6)) == approx(656.1, rel=0.03)


@pytest.mark.parametrize(
    ("make", "data", "message"),
    [
        (rl.PPO, {"buffer": rl.PrioritizedReplayBuffer(100)}, "class_path to .*RolloutBuffer"),
        (rl.DQN, {"buffer": rl.RolloutBuffer()}, "class_path to .*PrioritizedReplayBuffer"),
        (rl.PPO, {"held_out": True}, "data.held_out"),
        (lambda: rl.PPO(n_step=3), {}, "model.n_step=3"),
    ],
)
def test_what_belongs_to_the_other_kind_of_learning_is_refused(make, data, message):
    with pytest.raises(rl.UsageError, match=message):
        runs.train(make(), "CartPole-v1", **data)


def test_values_and_their_baseline_follow_a_scheduled_discount_and_a_resume():
    def train(run_dir, *callbacks, **options):
        model = small_ppo(gamma=rl.Schedule(0.5, 0.9, steps=2000), lr=5e-3)
        options |= {"total_steps": 4000, "steps_per_round": 128, "callbacks": callbacks}
        return runs.train(model, offset_loops, run_dir=run_dir, **options)

    def offset_loops():
        return gym.wrappers.TransformReward(tiny_envs.TwoLoops(limit=8), lambda x: x + 1000)

    stopped = train("parts", runs.StopAfter(5))
    steps = runs.clock(stopped)["steps"]
    assert rl.load_policy(stopped / "last.ckpt").module.gamma == approx(0.5 + 0.4 * steps / 2000)
    runs.assert_same_run(train("whole"), train("parts", ckpt_path="last"))
    values = rl.load_policy("whole/last.ckpt").value_batch(np.eye(2))
    assert values == approx([1001 / 0.1, 1000 / 0.1], abs=1)


def test_the_learning_rate_climbs_from_a_tenth_after_a_warm_start():
    pace = {"total_steps": 256, "steps_per_round": 128}
    first = runs.train(small_ppo(), "CartPole-v1", **pace)
    runs.train(model := small_ppo(warm_start=first / "last.ckpt"), "CartPole-v1", **pace)
    assert model.optimizer_spec.lr_share == approx(0.1 * 2**0.25 * 2**0.25)
