"""`rl.train`, from a script and from a notebook."""

import base64
import io
import json
import pickle
import re
import signal
import sys
import threading
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
import yaml
from PIL import Image

import lightning_rl as rl
from lightning_rl.cli.configs import shipped_configs
from lightning_rl.cli.main import main
from lightning_rl.envs.building.registered import config_of_instance
from lightning_rl.envs.copies import Copies
from tests.support import runs
from tests.support.features import logged

GENERAL = [
    name
    for name, path in shipped_configs().items()
    if re.search("for any (environment|actions|PettingZoo)|in a PettingZoo", path.read_text())
]
SHORT = {"steps_per_round": 16, "batch_size": 16, "warmup_steps": 16}
QUIET = {"evaluation": {"every_steps": 0}, "trainer": {"accelerator": "cpu"}}


def train(env="CartPole-v1", config="dqn", steps=48, **settings):
    return rl.train(config, env, steps, **SHORT | QUIET | settings)


def saved_config(policy):
    return yaml.safe_load((policy.run_dir / "config.yaml").read_text())


class Constant(gym.Env):
    """Pays `pay` at each of three steps."""

    observation_space, action_space = gym.spaces.Box(0, 3, (1,)), gym.spaces.Discrete(2)

    def __init__(self, pay=1.0):
        self.pay, self.time = pay, None

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        return np.float32([self.time]), float(np.sum(self.pay)), self.time == 3, False, {}


@pytest.mark.parametrize("name", GENERAL)
def test_it_gives_the_weights_of_the_command(name):
    data = SHORT | {"total_steps": 32, "updates_per_round": 1}
    if name in ("bc", "iql"):
        np.savez("logs.npz", **logged("Pendulum-v1", 40))
        data = {"dataset": "logs.npz", "total_updates": 4, "batch_size": 16, "env": "Pendulum-v1"}
    if name in ("mappo", "qmix", "self_play"):
        pytest.importorskip("pettingzoo")
        data |= {"total_steps": 192, "steps_per_round": 96}
    flags = [f"--data.{key}={value}" for key, value in data.items()]
    flags += ["--seed_everything=3", "--evaluation.every_steps=0", "--trainer.accelerator=cpu"]
    assert main(["fit", "--config", name, "--run_dir=command", *flags]) == 0
    policy = rl.train(name, seed=3, run_dir="call", **data | QUIET)

    assert Path("call/config.yaml").read_text() == Path("command/config.yaml").read_text()
    assert runs.clock("call")["updates"]
    for held in (policy, pickle.loads(pickle.dumps(policy))):
        weights = {key: x.numpy().tobytes() for key, x in held.module.state_dict().items()}
        assert weights == runs.weight_bytes("call") == runs.weight_bytes("command")


def test_a_setting_is_a_name_a_section_or_a_key():
    lr = rl.Schedule(1e-3, 1e-4, steps=40)
    keys = {"model.gamma": 0.5, "data.buffer.capacity": 77}
    config = saved_config(train(lr=lr, num_envs=2, model={"hidden_sizes": (8,)}, **keys))
    model = config["model"]["init_args"]
    assert (rl.Schedule(**model["lr"]), model["gamma"], model["hidden_sizes"]) == (lr, 0.5, [8])
    assert config["data"]["env"]["num_envs"] == 2
    assert config["data"]["buffer"]["init_args"]["capacity"] == 77


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"learning_rate": 1}, "model.lr"),
        ({"gama": 1}, "'gamma'"),
        ({"stop_at": 1}, "evaluation={'stop_at'"),
        ({"gamma": 2}, "model.gamma=2"),
        ({"total_steps": 5}, "given twice"),
        ({"model": 5}, "dict of its settings"),
        ({"callbacks": [print]}, "rl.Listener"),
        ({"callbacks": [rl.Evaluator()]}, "evaluation={"),
        ({"config": rl.DQN()}, "config's name"),
        ({"env": 5}, "data.env.id=5"),
        ({"env": Constant(pay=threading.Lock())}, "cannot be copied"),
        ({"env": Constant(), "kwargs": {"pay": 2}}, "made already"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(settings, message):
    with pytest.raises(rl.UsageError, match=message):
        train(**settings)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    "env",
    [
        lambda: Constant(2),
        rl.EnvConfig(Constant(2), num_envs=2),
        rl.EnvConfig(Constant, wrappers=[lambda env: env], kwargs={"pay": np.ones(2)}),
    ],
)
def test_an_environment_that_no_file_can_name_is_trained_on_scored_and_continued(env):
    policy = train(env, run_dir="run")
    assert policy.score([0]).returns == [6]
    assert policy.score([0], env=Constant(3)).returns == [9]
    assert train(env, steps=64, run_dir="run", ckpt_path="last").module.clock.steps == 64


def test_an_instance_is_left_alone_and_objects_reach_the_run():
    class Encoder(torch.nn.Linear):
        def __init__(self, space):
            super().__init__(1, 5)

    policy = train(env := Constant(), encoder=Encoder, callbacks=runs.StopAfter(2))
    assert env.time is None
    assert (policy.module.online.encoder.features, policy.module.clock.steps) == (5, 32)


def test_only_an_unchanged_instance_is_known_by_its_id():
    env = gym.make("Pendulum-v1", g=5.0, max_episode_steps=7)
    env.reset(), env.step(np.zeros(1, np.float32))
    kwargs = {"g": 5.0, "max_episode_steps": 7}
    assert config_of_instance(env) == rl.EnvConfig("Pendulum-v1", kwargs=kwargs)
    assert config_of_instance(rl.FrameStack(env, 2)).id is None
    env.unwrapped.m = 2.0
    assert config_of_instance(env).factory().unwrapped.m == 2.0


def test_a_copy_keeps_what_was_changed_after_the_constructor():
    pytest.importorskip("Box2D")
    (env := gym.make("LunarLander-v3")).reset(seed=0)
    assert config_of_instance(env).id == "LunarLander-v3"
    env.unwrapped.wind_power = 3.0
    assert config_of_instance(env).id is None
    copy = pickle.loads(pickle.dumps(Copies(env)))()
    assert copy.unwrapped.wind_power == 3.0
    np.testing.assert_array_equal(copy.reset(seed=1)[0], env.reset(seed=1)[0])


def test_a_pickled_policy_goes_on_with_its_memory_and_its_draws():
    policy = train(config="ppo", memory="gru", num_envs=1, sequence_length=4, warmup_steps=0)
    policy.deterministic, observations = False, np.random.default_rng(0).normal(size=(20, 4))
    policy.act(observations[0])
    twin = pickle.loads(pickle.dumps(policy))
    for observation in observations:
        assert twin.value(observation) == policy.value(observation)
        assert twin.act(observation) == policy.act(observation)
    assert twin.score([1]).returns == policy.score([1]).returns


def test_a_saved_policy_opens_and_starts_a_run():
    policy, observation = train(hidden_sizes=[8]), np.ones(4)
    assert rl.load_policy(policy.save("a/b.ckpt")).value(observation) == policy.value(observation)
    with pytest.raises(rl.UsageError, match="overwrite=True"):
        policy.save("a/b.ckpt")
    assert main(["test", "--ckpt_path=a/b.ckpt", "--episodes=1"]) == 0
    assert train(warm_start=Path("a/b.ckpt")).module.hidden_sizes == [8]


@pytest.mark.parametrize(
    ("call", "ours"), [("learn", "rl.train"), ("predict", "policy.act"), ("load", "load_policy")]
)
def test_stable_baselines3s_calls_name_ours(call, ours):
    for target in (
        rl.PPO(),
        rl.load_policy(runs.ROOT / "checkpoints/pretrained/ppo_cartpole.ckpt"),
    ):
        with pytest.raises(rl.UsageError, match=ours):
            getattr(target, call)(1)


def test_an_interrupted_script_saves_and_exits():
    class Interrupt(rl.Listener):
        def on_train_batch_end(self, *_):
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(SystemExit, match="130"):
        train(run_dir="run", callbacks=[Interrupt()])
    assert runs.clock("run")["steps"] == 16


def run_notebook(path):
    program = (sys.executable, "-m", "tests.support.notebook")
    *printed, shown = runs.run_program(path, program=program).stdout.splitlines()
    return "\n".join(printed), json.loads(shown)


INTERRUPTED = """
import signal, gymnasium as gym, lightning_rl as rl
from gymnasium.envs.classic_control import CartPoleEnv

class Pole(CartPoleEnv):
    pass

class Impatient(rl.Listener):
    def on_train_batch_end(self, trainer, module, *_):
        if module.clock.steps == 128:
            signal.raise_signal(signal.SIGINT), signal.raise_signal(signal.SIGINT)

settings = dict(steps=256, warmup_steps=64, num_envs=2, workers=2, evaluation={"episodes": 1})
policy = rl.train("dqn", Pole, run_dir="cut", callbacks=[Impatient()], **settings)
assert policy.module.clock.steps == 128 and policy.score([0]).mean_return > 0
rl.train("dqn", Pole, run_dir="cut", ckpt_path="last", **settings | {"workers": 0})
rl.train("dqn", Pole, run_dir="whole", **settings | {"workers": 0})
"""


@pytest.mark.slow
def test_a_notebook_shows_the_curve_and_outlives_two_interrupts_with_a_cells_class_in_workers():
    cells = [{"cell_type": "code", "source": INTERRUPTED}]
    Path("cut.ipynb").write_text(json.dumps({"cells": cells}))
    printed, shown = run_notebook("cut.ipynb")
    assert "run_dir='cut' and ckpt_path='last'" in printed
    assert runs.weight_bytes("cut") == runs.weight_bytes("whole")

    bars = [x for x in shown if "text/html" in x["data"]]
    assert 'value="1.000"' in bars[-1]["data"]["text/html"]
    assert "256/256 steps" in bars[-1]["data"]["text/plain"]
    curves = [x["data"]["image/png"] for x in shown if "image/png" in x["data"]]
    assert Image.open(io.BytesIO(base64.b64decode(curves[-1]))).size == (630, 252)
    assert len({x["id"] for x in shown}) == sum(not x["update"] for x in shown) <= 6


@pytest.mark.slow
def test_the_example_notebook_runs():
    printed, _ = run_notebook(runs.ROOT / "examples/switching.ipynb")
    assert printed.count("Finished at step") == 3


def test_a_policy_films_itself():
    policy = rl.load_policy(runs.ROOT / "checkpoints/pretrained/ppo_cartpole.ckpt")
    policy.play([0], 4, video="a.gif")
    assert Image.open("a.gif").n_frames == 5
