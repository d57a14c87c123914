"""What every method must do, for those that are not on the roster."""

import numpy as np
import pytest
import torch
from pytest import approx

import lightning_rl as rl
from tests.support import runs, tiny_envs
from tests.support.algorithms import RAW
from tests.support.features import FEATURES, ONLINE, over
from tests.support.tiny_envs import one_hot


@over(FEATURES)
@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_a_stopped_run_continues_as_the_same_run(feature, precision):
    def run(folder, *callbacks):
        callbacks = [*callbacks, rl.Evaluator(64, 1, max_episode_steps=5), rl.Diagnostics(64)]
        given = {"trainer": {"precision": precision}, "max_updates_per_item": 3}
        return feature.train(112, run_dir=folder, ckpt_path="last", callbacks=callbacks, **given)

    run("stopped", runs.StopAfter(8))
    stopped = runs.clock("stopped")
    runs.assert_same_run(run("straight"), run("stopped"))
    assert 0 < stopped["updates"] < runs.clock("stopped")["updates"]


@runs.traced
@over(FEATURES)
def test_compiled_updates_equal_eager_ones(feature):
    """With SGD, since Adam would magnify the rounding of a gradient that is nearly 0."""
    on_policy = feature.on_policy
    model = {"optimizer": "sgd", "lr": 0.01} | ({"epochs": 1} if on_policy else {})
    pace = {"max_updates_per_item": 1} | ({} if on_policy else {"updates_per_round": 1})
    eager, compiled = (
        runs.checkpoint(feature.train(96, model=model | {"compile": x}, **pace))["state_dict"]
        for x in (False, True)
    )
    torch.testing.assert_close(compiled, eager, atol=1e-4, rtol=1e-3)


@pytest.mark.slow
@over(ONLINE)
def test_a_time_limit_is_bootstrapped_and_nothing_crosses_it(feature):
    """As a termination, the limit would make the first value 2.3."""
    env, steps = feature.tiny(tiny_envs.TwoLoops, 4, limit=4), 2400 if feature.on_policy else 1600
    policy = runs.learned_policy(feature, env, n_step=3, total_steps=steps, lr=1e-2)
    assert [policy.value(one_hot(state, 2)) for state in (0, 1)] == approx([10, 0], abs=0.6)


@pytest.mark.slow
@over({name: x for name, x in ONLINE.items() if x.continuous})
def test_actions_are_scaled_to_their_bounds(feature):
    """Random actions show the critics the whole range, so the peak is found closely."""
    roams = {"epsilon": 0.5} if hasattr(feature.make(), "epsilon") else {}
    action = runs.learned_policy(feature, tiny_envs.Aim, total_steps=1200, **roams).act(np.ones(1))
    assert action[0] == approx(3, abs=0.6)


@pytest.mark.slow
@over({name: FEATURES[name] for name in ("pqn", "quantiles", "munchausen", "dqn_lstm")})
def test_the_mask_holds_in_acting_and_targets(feature):
    """Without the mask, the value would be 90."""
    policy = runs.learned_policy(feature, tiny_envs.MaskTrap, lr=2e-2, total_steps=1200, **RAW)
    assert policy.value(one_hot(0, 2), [1, 1, 1]) == approx(0.9, abs=0.6)
