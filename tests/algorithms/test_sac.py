import numpy as np
import pytest
import torch
from gymnasium import spaces
from pytest import approx
from torch.distributions import Normal, TanhTransform, TransformedDistribution

import lightning_rl as rl
from lightning_rl.functional.distributions import squashed_action, squashed_sample
from tests.support import runs, tiny_envs
from tests.support.algorithms import small_sac


def test_a_squashed_sample_has_torchs_density_and_stays_finite_at_the_bounds():
    outputs, noise = torch.randn(5, 4).double() / 2, torch.randn(5, 2).double()
    action, log_density = squashed_sample(outputs, noise)
    squashed = TransformedDistribution(
        Normal(outputs[:, :2], outputs[:, 2:].exp()), TanhTransform()
    )
    torch.testing.assert_close(log_density, squashed.log_prob(action).sum(1))
    assert squashed_sample(torch.tensor([[50.0, 50.0]]), torch.ones(1, 1))[1].isfinite()


def test_acting_draws_what_the_losses_draw():
    outputs, noise = torch.randn(50, 4) * 3, torch.randn(50, 2)
    action, _ = squashed_sample(outputs, noise)
    assert squashed_action(outputs.numpy(), noise.numpy()) == approx(action.numpy(), abs=1e-5)


@pytest.mark.parametrize(("act_on_mean", "followed"), [(True, (1 + 3) / 2), (False, 1)])
def test_both_losses_by_hand(act_on_mean, followed):
    model = rl.SAC(hidden_sizes=[], temperature=0.5, act_on_mean=act_on_mean)
    model.build_for(rl.Spaces(spaces.Box(0, 1, (1,)), spaces.Box(-1, 1, (1,))))
    with torch.no_grad():
        for parameter in (
            *model.actor.parameters(),
            *model.critics.parameters(),
            *model.target.parameters(),
        ):
            parameter.zero_()
        model.critics.heads.biases[0][:, 0] = torch.tensor([[1.0, 2], [3, 4]])
        model.target.network.heads.biases[0][:, 0] = torch.tensor([[8.0, 2], [6, 4]])
    fields = ([[1.0]], [[0.3]], [1.0], [[1.0]], [0.5], [0.25], [0])
    batch = rl.Batch(*map(torch.tensor, fields))
    batch.extras = dict.fromkeys(["noise", "next_noise"], torch.zeros(1, 1))
    entropy = 0.5 * np.log(2 * np.pi)  # Minus the log-density at the middle.
    soft, plain = 1 + 0.5 * (6 + 0.5 * entropy), 1 + 0.5 * 3
    squares = (soft - 1) ** 2 + (soft - 3) ** 2 + (plain - 2) ** 2 + (plain - 4) ** 2
    critic = model.critic_loss(batch)
    assert (critic.value.item(), critic.errors.item()) == approx((0.25 * squares / 2, soft - 2))
    expected = -0.5 * entropy - followed + np.log(0.5) * (entropy + 1)
    assert model.actor_loss(batch).value.item() == approx(0.25 * expected)


@pytest.mark.parametrize("learns", [True, False])
def test_the_temperature_brings_the_entropy_to_its_target(learns):
    lr = rl.Schedule(2e-2, 1e-3, steps=1200)
    model = small_sac(lr=lr, temperature=1, target_entropy=-0.5, learn_temperature=learns)
    run = runs.train(
        model, tiny_envs.Aim, total_steps=1200 if learns else 96, callbacks=[rl.TrainingLog(100)]
    )
    last = {tag: points[-1][1] for tag, points in runs.curves(run).items()}
    assert (last["train/temperature"] < 0.5) == learns
    assert (last["train/entropy"] == approx(-0.5, abs=0.15)) == learns


def test_after_a_warm_start_the_actor_waits_for_the_critics():
    def train(steps, **settings):
        model = small_sac(average_updates=None, normalize_observations=False, **settings)
        return runs.train(model, "Pendulum-v1", total_steps=steps)

    before = runs.weight_bytes(first := train(96))
    for steps, learners in ((96, {"critics"}), (160, {"critics", "actor"})):
        run = train(steps, warm_start=str(first / "last.ckpt"), critic_head_start=128)
        changed = {k.split(".")[0] for k, x in runs.weight_bytes(run).items() if x != before[k]}
        assert changed & {"critics", "actor"} == learners


def smoothed(model, action, error, slope):
    """Return how far each entry moves under noise of 0.4, for a value with that `slope`."""
    batch = rl.Batch(torch.zeros(len(action), 1), action, *torch.ones(5, len(action)))
    batch.extras = {"smoothing_noise": torch.full((len(action), 1), 0.4)}
    target = slope * action[:, -1] + error
    model.target_value = lambda _, x: slope * x[:, -1]
    return model.smoothed_actions(batch, target) - action


@pytest.mark.parametrize(("error", "moved"), [(0, 0), (1, 0.2 * 1 / 2), (100, 0.4)])
def test_actions_are_smoothed_only_as_far_as_the_critics_errors_hide_it(error, moved):
    assert smoothed(rl.SAC(), torch.zeros(4, 1), error, slope=2).numpy() == approx(moved)


def test_smoothing_keeps_discrete_parts_and_bounds_and_logged_actions_beyond_them():
    action = torch.tensor([[3, 0.9], [0, 5.0], [1, -1.0]])
    expected = np.array([[0, 0.1], [0, 0], [0, 0.4]])
    assert smoothed(rl.TD3(), action, error=100, slope=1).numpy() == approx(expected, abs=1e-6)
