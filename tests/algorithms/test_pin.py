"""Parameterized Indexed Networks, their yardstick, and the random agent."""

import copy
import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from pytest import approx

import lightning_rl as rl
from tests.support import runs, tiny_envs
from tests.support.algorithms import RAW, small_bootstrapped, small_pin


def set_table(network, table, *, positive=False):
    """Make a linear network give row s of `table` in state s."""
    table = torch.tensor(table).float().flatten(1)
    weight = (table.expm1().log() if positive else table).T
    network.head.layers[0].load_state_dict({"weight": weight, "bias": torch.zeros(len(weight))})


def test_both_losses_by_hand():
    model = rl.PIN(
        hidden_sizes=[], prior_scale=2, uncertainty_prior_scale=3, sigma=2, index_std=0.5
    )
    model.build_for(rl.Spaces(spaces.Box(0, 1, (2,)), spaces.Discrete(2)))
    set_table(model.mean.online, [[0, 1], [50, 0]])
    set_table(model.mean.prior.network, [[0, 2], [0, 3]])
    set_table(model.mean.target.network, [[0, 0], [7, 2]])  # With the prior, action 1 is best.
    spread = model.uncertainty
    set_table(spread.online, [[[9, 9], [9, 2]], [[9, 9], [9, 9]]], positive=True)
    set_table(spread.prior.network, [[[9, 9], [9, 1]], [[9, 9], [9, 2]]], positive=True)
    set_table(spread.target.network, [[[9, 9], [9, 9]], [[9, 9], [9, 4]]], positive=True)
    fields = ([[1.0, 0.0]], [1], [1.5], [[0.0, 1.0]], [0.5], [0.25], [0])
    batch = rl.Batch(*map(torch.tensor, fields), extras={"heads": torch.tensor([[False, True]])})
    with torch.no_grad():
        batch.extras |= model.prepare(batch, "default")
    mean = model.mean_loss(batch)
    assert mean.errors.tolist() == [1.5 + 0.5 * (2 + 2 * 3) - (1 + 2 * 2)]
    assert mean.value.item() == 0.25 * 0.5**2
    error = 2 * 0.5 + 0.5 * (4 + 3 * 2) - (2 + 3 * 1)
    assert model.uncertainty_loss(batch).value.item() == approx(0.25 * error**2, rel=1e-5)


def test_the_uncertainty_settles_at_the_discounted_sum_of_the_noise():
    lr = rl.Schedule(2e-2, 1e-4, steps=1500)
    model = small_pin(gamma=0.9, lr=lr, sigma=2, index_std=1.5, uncertainty_prior_scale=1, **RAW)
    run = runs.train(model, tiny_envs.Chain, total_steps=1500)
    true = [3 * sum(0.9**k for k in range(5 - state)) for state in range(5)]
    learned = model.uncertainty(torch.eye(6)[:5]).numpy(force=True)
    assert learned == approx(np.broadcast_to(np.reshape(true, (5, 1, 1)), (5, 2, 2)), abs=0.05)
    last = runs.episodes(run)[-1]
    assert [last["uncertainty_0"], last["uncertainty_1"]] == approx([3, 3], abs=0.05)
    assert last["loss"] < 0.02


class Changes(rl.Listener):
    """Notes the episode counts at which each network's weights changed."""

    def on_train_start(self, trainer, module):
        self.weights, self.at = copy.deepcopy(module.state_dict()), {}

    def on_train_batch_start(self, trainer, module, *_):
        for name, weights in module.state_dict().items():
            if not torch.equal(weights, self.weights[name]):
                self.at.setdefault(".".join(name.split(".")[:2]), set()).add(module.clock.episodes)
        self.weights = copy.deepcopy(module.state_dict())


@pytest.mark.parametrize("redraw", [None, 7])
def test_priors_get_no_gradient_and_targets_and_redraws_keep_their_periods(redraw):
    changes, model = (
        Changes(),
        small_pin(target_sync_episodes=4, redraw_prior_episodes=redraw, **RAW),
    )
    pace = {"steps_per_round": None, "total_steps": None, "warmup_steps": 0, "batch_size": 4}
    pace["episodes_per_round"] = 1
    runs.train(model, tiny_envs.Chain, total_episodes=15, callbacks=[changes], **pace)
    for network in ("mean", "uncertainty"):
        assert changes.at.pop(f"{network}.online") == set(range(2, 16))
        assert changes.at.pop(f"{network}.target") == {4, 8, 12}
    assert changes.at == ({"mean.prior": {7, 14}} if redraw else {})


@pytest.mark.parametrize(("make", "draw"), [(small_pin, "index"), (small_bootstrapped, "acting")])
def test_the_draw_is_constant_within_an_episode_also_across_a_resume(make, draw):
    seen = []

    class Watch(rl.Listener):
        def on_tick(self, trainer, render):
            seen.append(getattr(trainer.lightning_module, draw).copy())

    env = rl.EnvConfig(factory=tiny_envs.Tiny, num_envs=2, kwargs={"limit": 10})
    for steps in (48, 160):
        runs.train(
            make(), env, total_steps=steps, run_dir="run", ckpt_path="last", callbacks=[Watch()]
        )
    by_episode = np.reshape(seen, (8, 10, -1))
    assert (by_episode == by_episode[:, :1]).all()
    assert len(np.unique(by_episode[:, 0], axis=0)) > 3


def test_acting_on_arrays_agrees_with_torch():
    model = rl.PIN()
    model.build_for(rl.Spaces(spaces.Box(0, 1, (3, 4)), spaces.Discrete(3)))
    obs = np.random.default_rng(0).random((2, 3, 4), np.float32)
    for network in (model.mean, model.uncertainty):
        assert network.for_arrays(obs, None) == approx(
            network(torch.tensor(obs)).numpy(force=True), abs=1e-5
        )


def test_a_member_learns_only_from_the_transitions_that_it_was_given():
    model = rl.BootstrappedDQN(members=3, hidden_sizes=[4])
    model.build_for(rl.Spaces(spaces.Box(0, 1, (2,)), spaces.Discrete(2)))
    fields = ([[1.0, 0.0]], [1], [9.0], [[0.0, 1.0]], [0.5], [1.0], [0])
    batch = rl.Batch(
        *map(torch.tensor, fields), extras={"members": torch.tensor([[1, 0, 1]]).bool()}
    )
    batch.extras |= model.prepare(batch, "default")
    model.q_loss(batch).value.backward()
    assert model.online.head.biases[1].grad.flatten(1).any(dim=1).tolist() == [True, False, True]
    assert all(x.grad is None for x in model.prior.parameters())


def test_the_random_agent_is_random_in_play_too_and_learns_what_that_is_worth():
    run = runs.train(rl.RandomAgent(), tiny_envs.Buttons, buffer=rl.PrioritizedReplayBuffer(999, 0))
    policy = rl.load_policy(run / "last.ckpt")
    assert policy.value(np.ones(1), [1, 1, 0, 1, 1]) == approx(1 / 4, abs=0.08)
    assert policy.score(range(400)).mean_return == approx(1 / 4, abs=0.08)
    assert math.isfinite(
        rl.load_policy(runs.train(rl.RandomAgent(), tiny_envs.Aim, total_steps=16) / "last.ckpt")
        .score([0])
        .mean_return
    )
