"""Losses of networks whose last layers give constants, against figures worked by hand."""

import math

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from pytest import approx

import lightning_rl as rl
from lightning_rl.core.records import Batch, Steps
from lightning_rl.functional.distributional import quantile_loss
from tests.support import runs, tiny_envs
from tests.support.features import FEATURES, logged, small_iql


def built(name, **settings):
    feature = FEATURES[name]
    runs.train(
        model := feature.make(lr=0, **settings), feature.tiny(tiny_envs.Tiny), total_steps=16
    )
    return model


@torch.no_grad()
def giving(network, outputs):
    """The last layer's weights become 0, and its bias `outputs`."""
    named = list(network.named_parameters())
    weight, bias = ([x for name, x in named if kind in name][-1] for kind in ("weight", "bias"))
    weight.zero_()
    bias.copy_(torch.tensor(outputs).view(bias.shape))


def step(action, **extras):
    """Two equal rows, with the reward 1 and the discount 0.5."""
    ones, extras = torch.ones(2), {name: torch.tensor([x, x]) for name, x in extras.items()}
    obs, action = ones[:, None], torch.tensor([action] * 2)
    return Batch(obs, action, ones, obs, ones / 2, ones, torch.arange(2), None, None, extras)


def test_the_quantile_loss_and_its_gradient():
    """At 1/4 the errors are 0.5 and 3, and at 3/4 they are -1.5 and 1."""
    quantiles = torch.tensor([[0.0, 2.0]], requires_grad=True)
    (loss := quantile_loss(quantiles, torch.tensor([[0.5, 3.0]]))).backward()
    assert loss.item() == approx((0.25 * (0.125 + 2.5) + 0.25 * 1 + 0.75 * 0.5) / 2)
    assert quantiles.grad[0].tolist() == approx([-0.25 * 1.5 / 2, (0.25 - 0.75) / 2])


def test_td3_takes_the_lower_target_and_follows_the_first_critic():
    model = built("td3")
    giving(model.target.network, [6.0, 4.0])
    giving(model.critics, [5.0, 2.0])
    loss = model.critic_loss(batch := step([0.0], next_noise=[0.1]))
    assert (loss.value.item(), loss.errors[0].item()) == approx((2**2 + 1**2, 1.5))
    assert model.actor_loss(batch).value.item() == approx(-5)
    noise = model.prepare(step([0.0] * 999), "main")["next_noise"]
    assert (noise.abs().max().item(), noise.std().item()) == approx((0.5, 0.2), abs=0.01)


@pytest.mark.parametrize(("second", "gain"), [(2.0, 0.5), (-1.0, 0)])
def test_td3_is_pulled_to_a_replayed_action_that_both_critics_prefer(second, gain, monkeypatch):
    """The critics are linear in the action, which is 0 for the actor and was 0.5."""
    model, slopes = built("td3"), torch.tensor([1.0, second])[:, None, None]
    giving(model.actor, [0.0])
    monkeypatch.setattr(model.critics, "forward", lambda obs, action: slopes * action)
    assert model.actor_loss(step([0.5])).value.item() == approx(gain * np.arctanh(0.5) ** 2)


def test_td3s_actor_and_targets_wait_for_every_third_update():
    model = FEATURES["td3"].make(policy_delay=3)
    run = runs.train(model, "Pendulum-v1", total_steps=80, max_updates_per_item=2)
    counts = [x["state"][0]["step"] for x in runs.checkpoint(run)["optimizer_states"]]
    assert counts == [16, 6]


def test_tqc_drops_the_highest_of_the_pooled_quantiles():
    """Of 0, 2, 4 and 9 the first two are kept, which makes targets of 1 and 2."""
    model = built("tqc", quantiles=2, temperature=1e-9, act_on_mean=False)
    giving(model.target.network, [[0.0, 9.0, 2.0], [4.0, 2.0, 6.0]])
    giving(model.critics, [[1.0, 2.0, 3.0], [1.0, 2.0, 1.0]])
    loss = model.truncated_loss(step([0.0], next_noise=[0.0]))
    each, of_plain_values = (0.25 * 0.5 + 0.25 * 0.5) / 2, (0**2 + 2**2) / 2
    assert loss.value.item() == approx(2 * each + of_plain_values)


@pytest.mark.parametrize(("means", "later"), [((10.0, 2.0), 6 - 2.75), ((5.0, 3.0), 3)])
def test_tqcs_mean_loses_what_is_dropped_but_stays_above_the_lower_critic(means, later):
    """The quantiles' mean is 3.75, and that of the two that are kept is 1."""
    model = built("tqc", quantiles=2, temperature=1e-9)
    giving(model.target.network, [[means[0], 0.0, 9.0, 2.0], [means[1], 4.0, 2.0, 6.0]])
    giving(model.critics, [[0.0, 1.0, 2.0, 3.0], [-2.0, 1.0, 2.0, 1.0]])
    batch = step([0.0], noise=[0.0], next_noise=[0.0])
    assert model.truncated_loss(batch).errors[0].item() == approx(1 + 0.5 * later + 1)
    model.log_temperature.data.zero_()
    before = model.actor_loss(batch).value.item()
    giving(model.critics, [[4.0, 9.0, 9.0, 9.0], [0.0, 9.0, 9.0, 9.0]])
    assert model.actor_loss(batch).value.item() == approx(before - 3, abs=1e-5)


def test_munchausen_adds_the_log_chance_and_backs_up_the_soft_value():
    model = built("munchausen", munchausen_temperature=0.5, dueling=False)
    giving(model.online, [0.0, 0.0])
    giving(model.target.network, [1.0, 1 + 0.5 * math.log(3)])
    soft_value = 1 + 0.5 * math.log(1 + 3)
    target = 1 + 0.9 * 0.5 * math.log(0.5) + 0.5 * soft_value
    assert model.q_loss(step(1)).errors.abs().tolist() == approx([target] * 2)


def test_the_quantile_head_backs_up_the_action_with_the_best_mean():
    model = built("quantiles", quantiles=2, dueling=False, double=False, act_on_mean=False)
    giving(model.online, [0.0] * 4)
    giving(model.target.network, [[-4.0, 5.0], [0.0, 2.0]])
    loss = model.q_loss(step(0))
    assert loss.value.item() == approx((0.25 + 0.75) * (0.5 + 1.5) / 2)


@pytest.mark.parametrize(
    ("corrects", "taken", "followed"),
    # The next step returns 1, where the best action is worth 4. The errors' mean size is 1.25 with
    # a gap of 0.25, which is refunded, and 2.5 with one of 4, which ends the sum.
    [(False, 0.0, 1), (True, 3.75, 1.25), (True, 0.0, 4)],
)
def test_pqns_returns_stop_at_a_termination_and_bootstrap_at_a_time_limit(
    corrects, taken, followed
):
    model = built("pqn", gamma=0.5, q_lambda=0.5, correct_returns=corrects)
    giving(model.head, [4.0, taken])
    obs, flags = np.ones((4, 1), "f"), np.eye(4, dtype=bool)
    rollout = Steps(obs, np.ones(4, int), np.ones(4, "f"), obs, flags[1], flags[2])
    first = 1 + 0.5 * (0.5 * followed + 0.5 * 4)
    assert model.assess(rollout, 1)["target"] == approx([first, 1, 3, 3])
    assert model.q_loss(step(1, target=3.0)).value.item() == approx((3 - taken) ** 2 / 2)


def test_flash_sac_takes_the_whole_distribution_of_the_lower_critic():
    """The atoms are -5, 0 and 5. The lower target is all on 0, and so moves to 1."""
    model = built("flash_sac", atoms=3, temperature=1e-9)
    for head, outputs in zip(
        model.target.network.heads, ([0, 0, 50, 2], [0, 50, 0, 6]), strict=True
    ):
        giving(head, [float(x) for x in outputs])
    for head in model.critics.heads:
        giving(head, [*np.log([0.25, 0.25, 0.5]).tolist(), 1.0])
    loss = model.critic_loss(step([0.0], next_noise=[0.0]))
    divergence = 0.8 * math.log(0.8 / 0.25) + 0.2 * math.log(0.2 / 0.5)
    assert loss.value.item() == approx(divergence + (3 - 1) ** 2)


def test_flash_sacs_weights_keep_their_norms():
    runs.train(
        model := FEATURES["flash_sac"].make(lr=0.1, average_updates=None),
        "Pendulum-v1",
        total_steps=80,
    )
    for network in (model.actor_head, *model.critics.heads):
        linear, norm, *_ = network.blocks[0]
        torch.testing.assert_close(linear.weight.norm(dim=1), torch.ones(len(linear.weight)))
        assert (norm.weight.square() + norm.bias.square()).mean().item() == approx(1)


@pytest.mark.parametrize(("value", "share"), [(1.0, 0.7), (3.0, 0.3)])
def test_iql_weighs_by_the_expectile_and_clones_by_the_advantage(value, share):
    data = {"dataset": logged(tiny_envs.Tiny()), "total_updates": 8, "total_steps": None}
    runs.train(
        model := small_iql(beta=2.0, normalize_advantages=False, follow_policy=False),
        tiny_envs.Tiny,
        **data,
    )
    giving(model.target.network, [2.0, 7.0])
    giving(model.critics, [0.0, 0.0])
    giving(model.state_value, [value])
    giving(model.actor, [0.0, 0.0])
    expected = share + (1 + value / 2) ** 2 + math.exp(2 * (2 - value)) * math.log(2)
    assert model.iql_loss(step(0)).value.item() == approx(expected)


def test_impala_has_the_published_features():
    encoder = rl.Impala(Box(0, 255, (4, 84, 84), np.uint8))
    assert encoder(torch.zeros(2, 4, 84, 84, dtype=torch.uint8)).shape == (2, 2304)
