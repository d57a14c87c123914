"""`rl.from_sb3`, against the models themselves."""

import base64
import json
import os
import pickle
import sys
import zipfile
from collections import OrderedDict
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    VecFrameStack,
    VecNormalize,
    VecTransposeImage,
)

import lightning_rl as rl
from lightning_rl.cli.main import main
from lightning_rl.core import nested

VECTOR, IMAGE = spaces.Box(-30, 50, (3,)), spaces.Box(0, 255, (36, 40, 3), np.uint8)
PLANES = spaces.Box(0, 255, (2, 36, 40), np.uint8)
# Not in the order of the alphabet.
PARTS = spaces.Dict(OrderedDict(z=VECTOR, image=IMAGE, mode=spaces.Discrete(3), a=VECTOR))
POLICIES = {"MlpPolicy": VECTOR, "CnnPolicy": IMAGE, "MultiInputPolicy": PARTS}
LEVERS = spaces.Box(np.float32([-1, 2]), np.float32([3, 2.5]))
ALGORITHMS = {"PPO": LEVERS, "A2C": spaces.Discrete(4), "DQN": spaces.Discrete(4)}
ALGORITHMS |= dict.fromkeys(["SAC", "TD3", "DDPG"], LEVERS)


class Noise(gym.Env):
    def __init__(self, observations=VECTOR, actions=LEVERS):
        self.observation_space, self.action_space = observations, actions

    def reset(self, *, seed=None, options=None):
        self.time = 0
        self.observation_space.seed(seed or 0)
        return self.observation_space.sample(), {}

    def step(self, action):
        self.time += 1
        return self.observation_space.sample(), 7.0 * self.time, self.time == 5, False, {}


def model_of(name, policy="MlpPolicy", env=None, *, normalize=None, options=None, **settings):
    """Return a model that has taken some steps, with weights far from their start."""
    env = env or Noise(POLICIES[policy], ALGORITHMS[name])
    options = {"net_arch": [6, 5]} | (options or {})
    if policy != "MlpPolicy":
        width = "features_dim" if policy == "CnnPolicy" else "cnn_output_dim"
        options["features_extractor_kwargs"] = {width: 8}
    is_on_policy = name in ("PPO", "A2C")
    if normalize is not None:
        env = DummyVecEnv([lambda env=env: env])
        if policy == "MultiInputPolicy" and not is_on_policy:  # Its replay needs this order.
            env = VecTransposeImage(env)
        env = VecNormalize(env, clip_obs=1.5, **normalize)
    settings |= {"n_steps": 8} if is_on_policy else {"buffer_size": 16}
    settings |= {"batch_size": 8, "n_epochs": 1} if name == "PPO" else {}
    model = getattr(sb3, name)(policy, env, policy_kwargs=options, seed=0, **settings).learn(8)
    with torch.no_grad():
        for weights in model.policy.parameters():
            weights += torch.randn_like(weights) * min(0.3, weights[0].numel() ** -0.5)
    return model


def assert_acts_alike(policy, model):
    (space := policy.observation_space).seed(1)
    batch = nested.join([space.sample() for _ in range(40)])
    normalize = model.get_vec_normalize_env()
    seen = normalize.normalize_obs(batch) if normalize else batch
    actions = model.predict(seen, deterministic=True)[0]
    np.testing.assert_allclose(policy.act_batch(batch), actions, atol=1e-5, rtol=0)
    np.testing.assert_allclose(policy.act(nested.take_rows(batch, 0)), actions[0], atol=1e-5)

    tensors = model.policy.obs_to_tensor(seen)[0]
    with torch.no_grad():
        if hasattr(model, "q_net"):
            values = model.q_net(tensors).amax(1)
        elif hasattr(model, "critic"):
            taken = torch.from_numpy(model.policy.scale_action(actions))
            values = torch.cat(model.critic(tensors, taken)[:2], 1).mean(1)
        else:
            values = model.policy.predict_values(tensors)[:, 0]
    values = normalize.unnormalize_reward(values.numpy()) if normalize else values.numpy()
    assert values.std() > 0
    np.testing.assert_allclose(policy.value_batch(batch), values, atol=1e-4 * abs(values).max())


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize("kind", POLICIES)
@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_pair_acts_and_values_alike_live_and_from_its_files(name, kind, normalized):
    env, normalize, options = None, None, None
    if normalized:
        normalize = {"norm_obs_keys": ["z"]} if kind == "MultiInputPolicy" else {}
    if normalized and kind == "CnnPolicy":
        env, options = Noise(PLANES, ALGORITHMS[name]), {"normalize_images": False}
    model = model_of(name, kind, env, normalize=normalize, options=options)
    model.save("model")
    if normalized:
        model.get_vec_normalize_env().save("statistics.pkl")
    opened = rl.from_sb3("model", vec_normalize="statistics.pkl" if normalized else None)
    for policy in (rl.from_sb3(model), rl.load_policy(opened.save("model.ckpt"))):
        assert policy.observation_space == (PLANES if env else POLICIES[kind])
        assert_acts_alike(policy, model)


@pytest.mark.parametrize(
    ("name", "kind", "env", "settings"),
    [
        ("PPO", "MlpPolicy", Noise(spaces.Discrete(70), spaces.MultiBinary(3)), {}),
        ("PPO", "MlpPolicy", Noise(*[spaces.MultiDiscrete([3, 4])] * 2), {}),
        ("PPO", "MlpPolicy", Noise(spaces.MultiBinary(5), spaces.Box(-2, 1, (2, 2))), {}),
        ("PPO", "MlpPolicy", Noise(spaces.Box(0, 9, (4,), np.uint8)), {}),
        ("PPO", "MlpPolicy", Noise(spaces.Box(0, 255, (6, 7, 2), np.uint8)), {}),
        ("PPO", "MlpPolicy", None, {"use_sde": True}),
        ("PPO", "MlpPolicy", None, {"normalize": {"norm_obs": False}}),
        ("PPO", "MlpPolicy", None, {"options": {"net_arch": {"pi": [], "vf": [4, 4]}}}),
        ("PPO", "MlpPolicy", None, {"options": {"activation_fn": torch.nn.ReLU}}),
        ("PPO", "CnnPolicy", Noise(PLANES), {"options": {"share_features_extractor": False}}),
        ("SAC", "MlpPolicy", None, {"use_sde": True, "ent_coef": 0.3}),
        ("SAC", "MlpPolicy", None, {"options": {"net_arch": {"pi": [9], "qf": [4, 12]}}}),
        ("TD3", "MlpPolicy", None, {"options": {"net_arch": {"pi": [5, 5], "qf": [9]}}}),
        ("SAC", "CnnPolicy", None, {"options": {"share_features_extractor": True, "n_critics": 3}}),
    ],
)
def test_so_do_other_spaces_and_options(name, kind, env, settings):
    (model := model_of(name, kind, env, **settings)).save("model")
    policy = rl.from_sb3("model.zip", vec_normalize=model.get_vec_normalize_env())
    assert env is None or policy.observation_space == env.observation_space
    assert_acts_alike(policy, model)


@pytest.mark.parametrize("name", ["PPO", "SAC"])
def test_draws_have_the_same_spread(name):
    model, batch = model_of(name), np.full((50_000, 3), 0.1, np.float32)
    (policy := rl.from_sb3(model)).reset(seed=0)
    ours, theirs = policy.act_batch(batch, deterministic=False), model.predict(batch)[0]
    np.testing.assert_allclose(ours.std(0), theirs.std(0), rtol=0.06)


@pytest.mark.parametrize(
    ("name", "config", "kind"),
    [
        ("A2C", "ppo", "MlpPolicy"),
        ("SAC", "sac", "MlpPolicy"),
        ("DDPG", "td3", "MlpPolicy"),
        ("DQN", "dqn", "MultiInputPolicy"),
    ],
)
def test_a_general_config_trains_it_further_from_the_same_policy(name, config, kind):
    model = model_of(name, kind, normalize={"norm_obs_keys": ["z"]} if name == "DQN" else {})
    env, start = Noise(POLICIES[kind], ALGORITHMS[name]), rl.from_sb3(model).save("start.ckpt")
    pace = {"warmup_steps": 16, "steps_per_round": 16, "batch_size": 8, "num_envs": 1}
    quiet = {"evaluation": {"every_steps": 0}, "trainer": {"accelerator": "cpu"}}
    policy = rl.train(config, env, 32, warm_start=start, lr=1e-12, **pace, **quiet)
    assert policy.module.clock.updates
    batch = nested.join([env.observation_space.sample() for _ in range(20)])
    expected = rl.load_policy(start).act_batch(batch)
    np.testing.assert_allclose(policy.act_batch(batch), expected, atol=1e-5)


def test_a_live_model_brings_its_environment_to_be_scored_in_and_exported_for():
    onnxruntime = pytest.importorskip("onnxruntime")
    model = model_of("PPO", env=gym.make("Pendulum-v1", max_episode_steps=9), normalize={})
    policy = rl.from_sb3(model)
    assert policy.score([3]).lengths == [9]
    assert main(["test", f"--ckpt_path={policy.save('a.ckpt')}", "--episodes=1"]) == 0
    policy.export("a.onnx")
    session, batch = onnxruntime.InferenceSession("a.onnx"), np.float32([[1, 0, 5], [0, 1, -1]])
    (actions,) = session.run(["action"], {session.get_inputs()[0].name: batch})
    np.testing.assert_allclose(actions, policy.act_batch(batch), atol=1e-5)


def test_what_is_left_behind_is_named(caplog):
    stacked = VecFrameStack(make_vec_env("Pendulum-v1"), 2)
    policy = rl.from_sb3(model_of("SAC", env=stacked, use_sde=True, gamma=0.9))
    for words in ("VecFrameStack", "State-dependent", "entropy bonus", "optimizers", "gamma=0.9"):
        assert words in caplog.text
    with pytest.raises(rl.UsageError, match="no environment"):
        policy.score([0])


class Own(FlattenExtractor):
    pass


@pytest.mark.parametrize(
    ("name", "settings", "given", "message"),
    [
        ("DQN", {"options": {"activation_fn": torch.nn.ELU}}, {}, "ELU"),
        ("PPO", {"options": {"features_extractor_class": Own}}, {}, "extractor .*Own"),
        ("PPO", {"options": {"squash_output": True}, "use_sde": True}, {}, "squash_output"),
        ("PPO", {"normalize": {}}, {}, "trained with a VecNormalize"),
        ("PPO", {}, {"env": "CartPole-v1"}, "observation space"),
        ("PPO", {}, {"vec_normalize": "model.zip"}, "not a VecNormalize"),
        ("PPO", {}, {"vec_normalize": "lost.pkl"}, "Cannot read"),
    ],
)
def test_what_would_act_otherwise_is_refused(name, settings, given, message):
    model_of(name, **settings).save("model")
    with pytest.raises(rl.UsageError, match=message):
        rl.from_sb3("model.zip", **given)


def test_so_is_what_is_no_model():
    Path("text.zip").write_text("text")
    for given, message in (("text.zip", "damaged"), ("lost", "Cannot read"), (3, "given a int")):
        with pytest.raises(rl.UsageError, match=message):
            rl.from_sb3(given)


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def rewritten(change):
    with zipfile.ZipFile("model.zip") as old, zipfile.ZipFile("changed.zip", "w") as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return "changed.zip"


def test_opening_runs_no_code_and_imports_no_stable_baselines3(monkeypatch):
    (model := model_of("PPO")).save("model")
    for name in [x for x in sys.modules if x.startswith("stable_baselines3")]:
        monkeypatch.setitem(sys.modules, name, None)
    assert_acts_alike(rl.from_sb3("model"), model)

    Path("trap.pkl").write_bytes(pickle.dumps(Trap()))
    torch.save(Trap(), "trap.pth")
    trap = {":serialized:": base64.b64encode(pickle.dumps(Trap())).decode()}

    def in_data(key):
        return lambda name, x: json.dumps(json.loads(x) | {key: trap}) if name == "data" else x

    assert_acts_alike(rl.from_sb3(rewritten(in_data("lr_schedule"))), model)
    for change in (
        *map(in_data, ("policy_class", "policy_kwargs", "observation_space", "gamma")),
        lambda name, x: Path("trap.pth").read_bytes() if name == "policy.pth" else x,
    ):
        with pytest.raises(rl.UsageError):
            rl.from_sb3(rewritten(change))
    with pytest.raises(rl.UsageError):
        rl.from_sb3("model", vec_normalize="trap.pkl")
    assert not Path("sprung").exists()
