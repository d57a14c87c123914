import numpy as np
import pytest
from pytest import approx
from torch import tensor

from lightning_rl.functional.exploration import epsilon_greedy
from lightning_rl.functional.q_learning import nominations, td_loss, td_target

STEP = {"reward": tensor([1.0, 2.0]), "discount": tensor([0.5, 0.0])}
ONLINE = tensor([[0.0, 3.0, 1.0], [3.0, 0.0, 0.0]])
TARGET = tensor([[10.0, 4.0, 6.0], [8.0, 6.0, 0.0]], requires_grad=True)


def test_online_picks_target_scores_and_termination_stops_the_bootstrap():
    target = td_target(**STEP, picker=ONLINE, scorer=TARGET, mask=None)
    assert target.tolist() == [1 + 0.5 * 4, 2]
    assert not target.requires_grad


def test_plain_q_learning_takes_the_targets_own_maximum():
    assert td_target(**STEP, picker=TARGET, scorer=TARGET, mask=None).tolist() == [1 + 0.5 * 10, 2]


def test_only_a_legal_action_is_picked_and_an_empty_mask_stays_finite():
    mask = tensor([[True, False, True], [False, False, False]])
    assert td_target(**STEP, picker=ONLINE, scorer=TARGET, mask=mask).tolist() == [1 + 0.5 * 6, 2]


@pytest.mark.parametrize(
    ("kind", "loss", "gradient"),
    [
        # Errors are 2 and -0.5, and weights 0.25 and 1. Huber is |e| - 1/2 above 1, else e^2 / 2.
        ("huber", (0.25 * 1.5 + 0.125) / 2, [0.25 * -1 / 2, 0.5 / 2]),
        ("mse", (0.25 * 4 + 0.25) / 2, [0.25 * -4 / 2, 1 / 2]),
    ],
)
def test_the_gradient_follows_the_weights_and_the_priority_does_not(kind, loss, gradient):
    value = tensor([1.0, 2.5], requires_grad=True)
    found, error = td_loss(value, tensor([3.0, 2.0]), weight=tensor([0.25, 1.0]), kind=kind)
    found.backward()
    assert (found.item(), value.grad.tolist(), error.tolist()) == (loss, gradient, [2, -0.5])


def test_a_column_of_weights_does_not_broadcast():
    with pytest.raises(ValueError, match=r"weight has shape \[2, 1\], expected \[2\]"):
        td_loss(tensor([1.0, 2.0]), tensor([1.0, 2.0]), weight=tensor([[1.0], [1.0]]), kind="mse")


def test_an_objective_breaks_its_near_ties_by_the_sum_among_legal_actions():
    q = tensor([[[0.0, -0.05, -1.0], [3.0, 4.0, 9.0]]])
    assert nominations(q, None, 0.0).tolist() == [[0, 2]]
    assert nominations(q, None, 0.1).tolist() == [[1, 2]]
    # Without the third action, the first objective's whole range lies between the other two.
    assert nominations(q, tensor([[True, True, False]]), 0.1).tolist() == [[0, 1]]


def test_exploring_is_uniform_over_the_legal_actions():
    count = 30_000
    mask = np.tile([True, False, True, True], (count, 1))
    actions = epsilon_greedy(
        np.random.default_rng(0), 0.3, lambda: np.zeros(count, int), shape=(count, 4), mask=mask
    )
    assert np.bincount(actions) / count == approx([0.8, 0, 0.1, 0.1], abs=0.01)
