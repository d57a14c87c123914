import numpy as np
import pytest
import torch
from gymnasium import spaces
from pytest import approx

import lightning_rl as rl
from lightning_rl.functional.branches import branching_loss, explore_branches
from tests.support import runs, tiny_envs
from tests.support.algorithms import RAW, ROSTER, small_branching
from tests.support.tiny_envs import Dials, one_hot


@pytest.mark.slow
@pytest.mark.parametrize("dueling", [False, True])
def test_it_finds_the_best_of_30_joint_actions_and_its_true_value(dueling):
    epsilon, lr = rl.Schedule(1.0, 0.0, steps=800), rl.Schedule(5e-3, 1e-4, steps=2400)
    model = small_branching(gamma=0.9, epsilon=epsilon, lr=lr, dueling=dueling, **RAW)
    run = runs.train(model, Dials, total_steps=2400, buffer=rl.PrioritizedReplayBuffer(500))
    policy, states = rl.load_policy(run / "last.ckpt"), [one_hot(0, 3), one_hot(1, 3)]
    assert tuple(tuple(policy.act(state)) for state in states) == Dials.best
    assert [policy.value(state) for state in states] == approx([3 + 0.9 * 3, 3], abs=0.05)


@pytest.mark.parametrize(
    ("settings", "target", "loss"),
    [
        # The chosen outputs are 3 and 5. At s' the target network has (4, 8, 0) and (2, 6), and
        # the online network likes the first of each best.
        ({}, 1 + 0.5 * (8 + 6) / 2, 1.5**2 + 0.5**2),
        ({"double": True}, 1 + 0.5 * (4 + 2) / 2, 0.5**2 + 2.5**2),
        ({"value_clip": 2}, 1 + 0.5 * 2, 1 + 9),
        ({"loss": "absolute"}, 4.5, 1.5 + 0.5),
        ({"mask_loss": False}, 4.5, 1.5**2 + 0.5**2 + 1 + 4 + 16),
    ],
)
def test_the_loss_by_hand(settings, target, loss):
    plain = RAW | {"double": False, "dueling": False, "joint_loss": False}
    model = rl.BranchingDQN(hidden_sizes=[], **plain | settings)
    model.build_for(rl.Spaces(spaces.Box(0, 1, (2,)), spaces.MultiDiscrete([3, 2])))
    for network, table in [
        (model.online, [[1, 2, 3, 4, 5], [9, 0, 0, 9, 0]]),
        (model.target.network, [[0] * 5, [4, 8, 0, 2, 6]]),
    ]:
        weights = {"weight": torch.tensor(table).float().T, "bias": torch.zeros(5)}
        network.head.layers[0].load_state_dict(weights)
    fields = ([[1.0, 0.0]], [[2, 1]], [1.0], [[0.0, 1.0]], [0.5], [0.25], [0])
    result = model.q_loss(rl.Batch(*map(torch.tensor, fields)))
    assert result.value.item() == approx(0.25 * loss / 5)
    assert result.errors.tolist() == [(abs(target - 3) + abs(target - 5)) / 2]


@pytest.mark.parametrize("advantage_learning", [0, 0.5])
def test_a_joint_loss_finds_the_true_values_while_exploring_goes_on(advantage_learning):
    settings = {"epsilon": 1.0, "advantage_learning": advantage_learning}
    policy = runs.learned_policy(ROSTER["branching_dqn"], Dials, total_steps=1600, **settings)
    states = [one_hot(0, 3), one_hot(1, 3)]
    assert [policy.value(state) for state in states] == approx([3 + 0.9 * 3, 3], abs=0.1)
    q = policy.module.online(torch.tensor(states[1][None]))[0, :3] * policy.module.reward_unit
    assert (q.max() - q.min()).item() / 3 == approx(1 / (1 - advantage_learning), abs=0.1)


@pytest.mark.parametrize("kind", ["mse", "absolute", "huber"])
def test_only_the_chosen_outputs_get_a_gradient_also_for_a_target_of_zero(kind):
    q, action = torch.ones(2, 10, requires_grad=True), torch.tensor([[2, 4, 0], [0, 1, 1]])
    loss, *_ = branching_loss(
        q, torch.zeros(2), action=action, counts=[3, 5, 2], weight=torch.ones(2), kind=kind
    )
    loss.backward()
    assert [row.nonzero().flatten().tolist() for row in q.grad] == [[2, 7, 8], [0, 4, 9]]


def test_exploring_redraws_every_branch_half_the_time_and_else_one():
    greedy, rng = np.zeros((40_000, 2), int), np.random.default_rng(0)
    actions = explore_branches(rng, greedy, epsilon=0.8, redraw_all=0.5, counts=[4, 2], mask=None)
    first, second = (actions != 0).T
    assert (first & second).mean() == approx(0.4 * 3 / 4 * 1 / 2, abs=0.01)
    assert [first.mean(), second.mean()] == approx([0.6 * 3 / 4, 0.6 * 1 / 2], abs=0.01)


def test_it_finds_the_true_values_in_bf16():
    env = rl.EnvConfig(factory=tiny_envs.make_two_loops)
    policy = runs.learned_policy(ROSTER["branching_dqn"], env, trainer={"precision": "bf16-mixed"})
    assert [policy.value(one_hot(state, 2)) for state in (0, 1)] == approx([10, 0], abs=0.2)


def test_the_vae_learns_in_the_first_updates_of_a_round():
    model = small_branching(vae=True, vae_sizes=[16, 4], vae_updates=3)
    pace = {"total_steps": 96, "warmup_steps": 0, "batch_size": 4, "updates_per_round": 5}
    callbacks = [rl.Diagnostics(plots_every_steps=1000), rl.TrainingLog(16)]
    env = rl.EnvConfig(factory=tiny_envs.Guess, kwargs={"space": "nested"})
    curves = runs.curves(folder := runs.train(model, env, callbacks=callbacks, **pace))
    assert curves["train/loss_vae"][-1][1] < 0.97 * curves["train/loss_vae"][0][1]
    assert curves["train/loss"] == curves["train/loss_q"]
    steps = [x["state"][0]["step"] for x in runs.checkpoint(folder)["optimizer_states"]]
    assert steps == [6 * 5, 6 * 3]
    assert "plots/vae" in runs.pictures(folder)
