"""Dict and Tuple actions, and a critic that sees more than the policy."""

import numpy as np
import pytest
import torch
from pytest import approx

import lightning_rl as rl
from lightning_rl.cli.main import main
from lightning_rl.core import nested
from tests.support import runs, tiny_envs
from tests.support.algorithms import REAL_TASKS, ROSTER, small_dqn
from tests.support.batched import synced
from tests.support.runs import StopAfter, train

both = pytest.mark.parametrize("name", ["ppo", "sac"])
LEGAL = np.array([True, True, True, False])


def onnx_outputs(policy, **inputs):
    onnxruntime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")
    policy.export("policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    return dict(
        zip([x.name for x in session.get_outputs()], session.run(None, inputs), strict=True)
    )


@pytest.mark.slow
@both
@pytest.mark.parametrize("kind", ["dict", "tuple"])
def test_the_best_discrete_and_continuous_actions_are_found_and_exported(name, kind):
    env = rl.EnvConfig(tiny_envs.Order, kwargs={"kind": kind})
    policy = runs.learned_policy(ROSTER[name], env, total_steps=4000 if name == "ppo" else 2000)
    obs, masks = np.eye(2, dtype=np.float32), np.array([LEGAL, LEGAL])
    actions = policy.act_batch(obs, masks)
    amount, supplier = keys = ("amount", "supplier") if kind == "dict" else (0, 1)
    assert (actions[supplier].tolist(), *actions[amount].ravel()) == (
        [1, 2],
        approx(12, abs=0.5),
        approx(18, abs=0.5),
    )
    assert policy.value_batch(obs, masks) == approx([1, 1], abs=0.1)
    outputs = onnx_outputs(policy, observation=obs, action_mask=masks)
    for key in keys:
        np.testing.assert_allclose(outputs[f"action.{key}"], actions[key], rtol=1e-5, strict=True)


@both
@pytest.mark.parametrize("parts", ["all", "choices", "amounts"])
def test_any_mixture_is_a_member_of_its_space(name, parts):
    env = rl.EnvConfig(tiny_envs.Cockpit, kwargs={"parts": parts}, num_envs=2)
    run = train(ROSTER[name].make(), env, total_steps=96, callbacks=[rl.Diagnostics(32, 96)])
    policy = rl.load_policy(run / "last.ckpt")
    observations = [policy.observation_space.sample() for _ in range(3)]
    for deterministic in (True, False):
        assert policy.action_space.contains(
            policy.act(observations[0], deterministic=deterministic)
        )
    np.testing.assert_allclose(
        np.hstack([np.ravel(x[1]) for x in nested.leaves(policy.act_batch(observations))]),
        np.hstack([np.ravel(x) for x in nested.leaves(policy.act(observations[1]))]),
        atol=1e-5,
    )


@both
@pytest.mark.parametrize(
    "config",
    [
        {"factory": tiny_envs.Order, "num_envs": 2, "workers": 1},
        {"factory": lambda: synced(3, tiny_envs.Order, "SameStep")},
        {"factory": lambda: synced(3, tiny_envs.Order, "NextStep", kind="tuple")},
    ],
    ids=["workers", "batched", "batched_tuple"],
)
def test_masks_on_the_discrete_parts_hold_in_workers_and_batches(name, config):
    """The environment fails at an illegal action."""
    env, evaluator = rl.EnvConfig(**config), rl.Evaluator(48, 3)
    run = train(ROSTER[name].make(), env, total_steps=96, callbacks=[evaluator])
    assert len(runs.episodes(run)) >= 96


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
@pytest.mark.parametrize("task", REAL_TASKS)
def test_a_real_task_resumes_exactly(task, precision, caplog):
    name, settings, env = REAL_TASKS[task]

    def run(folder, *callbacks):
        given = {"run_dir": folder, "ckpt_path": "last", "trainer": {"precision": precision}}
        callbacks = [rl.Evaluator(80, 1, env={"info_keys": []}, stop_at=1e9), *callbacks]
        return train(
            ROSTER[name].make(**settings), env, total_steps=160, callbacks=callbacks, **given
        )

    run("stopped", StopAfter(6))
    runs.assert_same_run(run("straight"), run("stopped"))
    assert not caplog.text


@runs.traced
@pytest.mark.parametrize("task", ["ppo_mixed", "sac_masked"])
def test_it_compiles(task):
    name, settings, env = REAL_TASKS[task]
    settings = settings | ({"epochs": 1} if name == "ppo" else {})
    pace = {"total_steps": 96} | ROSTER[name].replay(99, updates_per_round=1)
    eager, compiled = (
        runs.checkpoint(train(ROSTER[name].make(compile=x, **settings), env, **pace))["state_dict"]
        for x in (False, True)
    )
    torch.testing.assert_close(compiled, eager, atol=1e-4, rtol=1e-3)


@pytest.mark.slow
@both
def test_only_the_critic_sees_its_keys(name):
    settings = REAL_TASKS[f"{name}_mixed"][1] | ({"epsilon": 0} if name == "sac" else {})
    policy = runs.learned_policy(ROSTER[name], tiny_envs.Cockpit, total_steps=2000, **settings)
    seen = np.float32([[0.3], [0.3]])
    batch = {"seen": seen, "secret": np.float32([[0], [9000]])}
    assert policy.value_batch(batch) == approx([0, 10], abs=1)
    actions = policy.act_batch(batch)
    np.testing.assert_equal(actions, policy.act_batch({"seen": seen}))
    outputs = onnx_outputs(policy, seen=seen)
    np.testing.assert_allclose(outputs["action.stick"], actions["stick"], atol=1e-5)
    np.testing.assert_equal(outputs["action.lights.1"], actions["lights"][1])
    np.testing.assert_equal(outputs["action.gear"], actions["gear"])


def test_what_does_not_fit_is_refused(capsys):
    with pytest.raises(rl.UsageError, match=r"lightning_rl\.PPO or lightning_rl\.SAC\.$"):
        train(small_dqn(), tiny_envs.Order)
    with pytest.raises(rl.UsageError, match=r"critic_keys.*\['secret', 'seen'\]|'seen', 'secret'"):
        train(rl.PPO(critic_keys=["secrets"]), tiny_envs.Cockpit)
    assert main(["check", "--config", "sac", "--data.env.id", "tests.support.tiny_envs.Order"]) == 0
    assert "actions from 10 to 20" in capsys.readouterr().out


@pytest.mark.parametrize("act_on_mean", [True, False])
def test_tqc_backs_up_the_legal_next_choice(act_on_mean):
    model = ROSTER["sac"].make(quantiles=3, temperature=1e-9, act_on_mean=act_on_mean)
    model.build_for(rl.RLDataModule(tiny_envs.Order).read_spaces())
    with torch.no_grad():  # Every output for supplier k is 10 k.
        for critics in (model.critics, model.target.network):
            critics.heads.weights[-1].zero_()
            critics.heads.biases[-1].view(2, 4, -1).copy_(10 * torch.arange(4.0)[:, None])
    obs, action, one = torch.eye(2), torch.tensor([[0, 0.5], [3, 0.5]]), torch.ones(2)
    only_legal = torch.eye(4, dtype=torch.bool)[[2, 1]]
    batch = rl.Batch(obs, action, one, obs, one / 2, one, one, None, only_legal)
    batch.extras = model.prepare(batch, "default")
    errors = model.truncated_loss(batch).errors
    assert errors.tolist() == approx([1 + 20 / 2 - 0, 30 - (1 + 10 / 2)], abs=1e-4)
