"""ONNX Runtime against `load_policy`."""

from pathlib import Path

import numpy as np
import pytest

import lightning_rl as rl
from lightning_rl.cli.main import main
from lightning_rl.core import nested
from tests.support import runs, tiny_envs
from tests.support.algorithms import ROSTER, small_branching, small_dqn, small_ppo, small_sac
from tests.support.features import FEATURES, over

onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnxscript")


def assert_exports(run, steps=1000):
    """Return the graph's input names, and its actions on real observations."""
    assert main(["export", "--ckpt_path", str(run / "last.ckpt"), "--out", "out/a.onnx"]) == 0
    assert str(runs.ROOT).encode() not in Path("out/a.onnx").read_bytes()
    policy, session = rl.load_policy(run / "last.ckpt"), onnxruntime.InferenceSession("out/a.onnx")
    env, seen, expected, ended = policy.make_env(), [], [], True
    env.action_space.seed(0)
    for seed in range(steps):
        if ended:
            obs, info = env.reset(seed=seed)
        mask = info.get("action_mask")
        expected.append(policy.act(obs, mask))
        seen.append((obs, None if mask is None else np.hstack(mask).astype(bool)))
        action = env.action_space.sample(mask) if seed % 2 else expected[-1]
        obs, _, terminated, truncated, info = env.step(action)
        ended = terminated or truncated
    names = [x.name for x in session.get_inputs()]
    for rows in (1, steps):
        inputs = nested.leaves(nested.join(seen[:rows]))
        (actions,) = session.run(["action"], dict(zip(names, inputs, strict=True)))
        assert (actions.dtype, actions.shape[1:]) == (
            env.action_space.dtype,
            env.action_space.shape,
        )
        np.testing.assert_allclose(actions, expected[:rows], atol=1e-5, rtol=0)
    return names, actions


@pytest.mark.slow
@pytest.mark.parametrize("name", [x for x in ROSTER if x not in ("expected_sarsa", "actor_critic")])
def test_every_algorithm_acts_alike_in_onnx_with_its_normalisation(name):
    model = ROSTER[name].make(normalize_observations=True)
    names, _ = assert_exports(runs.train(model, ROSTER[name].classic, total_steps=128))
    assert names == ["observation"]


@pytest.mark.slow
@over({name: x for name, x in FEATURES.items() if not x.make().sequences and name != "pareto"})
def test_so_does_every_other_method_that_has_no_memory(feature):
    run = feature.train(80, model={"normalize_observations": True})
    assert len(assert_exports(run, steps=50)[1]) == 50


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "space"),
    [
        (small_dqn, "discrete"),
        (small_branching, "grid"),
        (small_ppo, "switches"),
        (small_sac, "box"),
    ],
)
def test_dict_inputs_masks_offsets_and_bounds_are_inside_the_graph(make, space):
    env = rl.EnvConfig(factory=tiny_envs.Cluttered, kwargs={"space": space})
    model = make(normalize_images=True, hidden_sizes=[], convolutions=[[1, 8, 1]])
    run = runs.train(model, env, total_steps=16)
    names, actions = assert_exports(run, steps=200)
    assert names == ["parts.0", "parts.1", "view", *["action_mask"] * (space == "discrete")]
    assert all(map(tiny_envs.ACTIONS[space].contains, actions))
    assert len(np.unique(actions, axis=0)) > 1


def test_what_cannot_be_exported_is_refused_and_writes_nothing(capsys):
    path = str(runs.train(rl.RandomAgent(), "CartPole-v1", total_steps=16) / "last.ckpt")
    assert main(["export", "--ckpt_path", path, "--out", path]) == 2
    assert main(["export", "--ckpt_path", path, "--out", "a.onnx"]) == 2
    assert "no greedy policy" in capsys.readouterr().err
    assert not Path("a.onnx").exists()


@pytest.mark.parametrize("name", ["dqn", "sac"])
def test_a_policy_acts_as_before_after_its_export(name):
    member = ROSTER[name]
    path = runs.train(member.make(), member.classic, total_steps=80) / "last.ckpt"
    exported, fresh = rl.load_policy(path), rl.load_policy(path)
    exported.export("a.onnx")
    obs = fresh.observation_space.sample()
    assert (exported.act(obs), exported.value(obs)) == (fresh.act(obs), fresh.value(obs))
