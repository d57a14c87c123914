"""General configs, given only a task and a budget, find what maximises the expected return.

`python -m benchmarks.pitfalls` tries the same tasks with further seeds and configs.
"""

import pytest
from pytest import approx

from benchmarks.pitfalls import PITFALLS

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "config", "values", "error"),
    [
        ("lottery", "dqn", [1, 2], 0.6),
        ("poor_lottery", "rainbow", [1, 0.6], 0.3),
        ("prizes", "dqn", [15, 25], 0.3),
        ("ledge", "rainbow", [0.99**2 * 10, *[4] * 4], 0.5),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_the_values_are_true(name, config, values, error, seed):
    """A lottery's mean is only known as well as the steps that were taken show it."""
    policy, is_right = PITFALLS[name].run(config, seed)
    assert is_right
    module, env = policy.module, PITFALLS[name].make(config)
    scores = module.action_scores(module.tensors(env.shown[:1]), None).detach().numpy()
    assert module.in_game_units(scores)[0] == approx(values, abs=error)


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("gamble", "ppo"),
        ("stake", "tqc"),
        ("obstacle", "bc"),
        ("minority", "iql"),
        ("far_off", "ppo"),
        ("dim_image", "ppo"),
        ("spikes", "dqn"),
        ("constant", "bc"),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_the_policy_is_right(name, config, seed):
    assert PITFALLS[name].run(config, seed)[1]


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("bridge", "branching_dqn"),
        ("bridge", "iql"),
        ("narrow_path", "pqn"),
        ("obstacle", "iql"),
        ("pairs", "bc"),
        ("far_off", "w_learning"),
        ("idle_sensor", "hyper"),
        ("insurance", "pin"),
        ("repeated_gamble", "td3"),
        ("dips", "pqn"),
    ],
)
def test_so_are_its_siblings(name, config):
    assert PITFALLS[name].run(config, 0)[1]
