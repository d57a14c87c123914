import sys
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import lightning_rl as rl
from lightning_rl.envs.building.inspection import read_spaces
from lightning_rl.envs.building.make import make_env
from lightning_rl.envs.records import EnvFailure
from lightning_rl.envs.runners.checked_env import CheckedEnv
from tests.support import runs, tiny_envs
from tests.support.algorithms import ROSTER, ActorCritic, small_dqn

MODULE = "tests.support.tiny_envs"


@pytest.mark.parametrize(
    "env",
    [
        "TinyTwoLoops-v0",
        f"{MODULE}:TinyTwoLoops-v0",
        f"{MODULE}.TwoLoops",
        f"{MODULE}.make_two_loops",
        tiny_envs.make_two_loops,
    ],
)
def test_each_way_to_name_an_environment_survives_a_checkpoint(env):
    policy = rl.load_policy(runs.train(small_dqn(), env, total_steps=16) / "last.ckpt")
    assert isinstance(policy.make_env().unwrapped, tiny_envs.TwoLoops)


class Keeps(tiny_envs.Tiny):
    def __init__(self, **kept):
        super().__init__(limit=3)
        self.kept = kept

    def close(self):
        raise OSError("stuck")


def test_arguments_keep_their_types_and_a_failure_to_close_stops_nothing(caplog):
    kwargs = {"goal": (1, 2), "weights": np.ones(2), "token": "<pad>"}
    run = runs.train(small_dqn(), rl.EnvConfig(factory=Keeps, kwargs=kwargs), total_steps=16)
    assert repr(rl.load_policy(run / "last.ckpt").make_env().kept) == repr(kwargs)
    assert "Closing the environment raised OSError: stuck" in caplog.text


def test_a_lambdas_policy_acts_but_cannot_remake_its_environment():
    run = runs.train(small_dqn(), lambda: tiny_envs.TwoLoops(3), total_steps=16)
    policy = rl.load_policy(run / "last.ckpt")
    assert policy.act([1, 0]) in (0, 1)
    with pytest.raises(rl.UsageError, match=r"lambda.* Python object"):
        policy.make_env()


def test_wrappers_apply_in_order_and_come_back_with_the_policy():
    stack = {
        "class_path": "gymnasium.wrappers.FrameStackObservation",
        "init_args": {"stack_size": 3},
    }
    env = rl.EnvConfig("CartPole-v1", wrappers=[stack, gym.wrappers.FlattenObservation])
    policy = rl.load_policy(runs.train(small_dqn(), env, total_steps=16) / "last.ckpt")
    assert policy.make_env().reset()[0].shape == (12,)
    with pytest.raises(rl.UsageError, match=r"shape \(4,\), but its space has \(12,\)"):
        policy.act(np.zeros(4))


@pytest.mark.parametrize(
    ("env_id", "module"),
    [
        ("ALE/Pong-v5", "ale_py"),
        ("MinAtar/Breakout-v1", "minatar"),
        ("deep_sea/0", "bsuite"),
        ("bsuite/catch-v0", "bsuite"),
        ("mo-mountaincar-v0", "mo_gymnasium"),
        ("LunarLander-v3", "Box2D"),
    ],
)
def test_an_extras_id_trains_or_names_the_install_line(env_id, module, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, module, None)
        with pytest.raises(rl.UsageError, match=r"extra .* pip install"):
            make_env(rl.EnvConfig(env_id))
    pytest.importorskip(module)
    pace = {"total_steps": 32, "warmup_steps": 32, "batch_size": 2, "updates_per_round": 1}
    run = runs.train(small_dqn(), env_id, buffer=rl.PrioritizedReplayBuffer(64), **pace)
    assert runs.clock(run)["updates"] == 1


def test_copies_of_deep_sea_are_one_task():
    pytest.importorskip("bsuite")
    config = rl.EnvConfig("bsuite/deep_sea-v0", kwargs={"size": 12})
    copies = [CheckedEnv(config) for _ in "ab"]
    for env in copies:
        env.reset(0)
    np.testing.assert_equal(*([env.step(1).next_obs for _ in range(12)] for env in copies))


class Words(tiny_envs.Tiny):
    observation_space = spaces.Dict(mission=spaces.Text(5))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"id": "CartPole-v7"}, "Did you mean 'CartPole-v1'"),
        ({"id": "no_such_module:Env-v0"}, "cannot import 'no_such_module'"),
        ({"id": f"{MODULE}.TwoLoop"}, "Did you mean 'TwoLoops'"),
        ({"id": "CartPole-v1", "kwargs": {"gravty": 1}}, "data.env.kwargs.*gravty"),
        (
            {"id": "CartPole-v1", "wrappers": ["gymnasium.wrappers.TimeLimit"]},
            "wrappers.0.*max_episode_steps",
        ),
        ({"id": "CartPole-v1", "wrappers": ["gymnasium.Env"]}, "not a subclass"),
        (
            {"id": "CartPole-v1", "wrappers": [gym.wrappers.NormalizeObservation]},
            "normalize_observations",
        ),
        ({"factory": dict}, "gave a dict"),
        ({"factory": Words}, r"observation\['mission'\] is Text"),
    ],
)
def test_an_environment_that_cannot_be_used_is_refused(config, message):
    with pytest.raises(rl.UsageError, match=message):
        read_spaces(rl.EnvConfig(**config))


@pytest.mark.parametrize(
    ("model", "env", "message"),
    [
        (rl.DQN, "Pendulum-v1", "PPO.*DiscretizeAction"),
        (rl.DQN, tiny_envs.Buttons, "BranchingDQN.*JointAction"),
        (ActorCritic, "CartPole-v1", "class_path to .*lightning_rl.DQN"),
    ],
)
def test_actions_that_do_not_fit_are_refused_before_anything_is_written(
    model, env, message, tmp_path
):
    with pytest.raises(rl.UsageError, match=message):
        runs.train(model(), env)
    assert not list(tmp_path.iterdir())


def test_the_wrappers_that_those_messages_name_work():
    joint = rl.EnvConfig(factory=tiny_envs.Buttons, wrappers=["lightning_rl.JointAction"])
    assert runs.learned_policy(ROSTER["dqn"], joint, total_steps=480).score([0]).returns == [1]
    bins = {"class_path": "gymnasium.wrappers.DiscretizeAction", "init_args": {"bins": 5}}
    run = runs.train(small_dqn(), rl.EnvConfig("Pendulum-v1", wrappers=[bins]), total_steps=64)
    assert runs.clock(run)["updates"] == 8


class Scripted(gym.Env):
    """Returns what it is told to."""

    action_space = spaces.Discrete(2)

    def __init__(self, space=None, obs=0, reward=0.0, first_info=None, info=None, result=None):
        self.observation_space = space or spaces.Discrete(2)
        self.first_info, self.result = (
            first_info or {},
            result or (obs, reward, False, False, info or {}),
        )

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), self.first_info

    def step(self, action):
        return self.result


MASKED = {"action_mask": [1, 1]}


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"obs": 2}, "outside its space"),
        ({"obs": None}, "not numeric"),
        ({"space": tiny_envs.pixels(1), "obs": [0.5]}, "uint8, cannot hold"),
        ({"space": tiny_envs.pixels(1), "obs": [256]}, "uint8, cannot hold"),
        ({"space": spaces.Box(0, 1, (1,)), "obs": [1e39]}, "not finite"),
        ({"space": spaces.Dict(a=spaces.Discrete(2)), "obs": {"b": 0}}, r"keys \['b'\]"),
        ({"reward": None}, "reward is None"),
        ({"reward": 1e39}, "reward is 1e"),
        ({"reward": np.array([0, np.nan])}, "reward is not finite"),
        ({"result": (0, 0.0, False, {})}, "step must return"),
        ({"first_info": MASKED}, "with every reset and step"),
        ({"info": MASKED}, "with every reset and step"),
        ({"first_info": MASKED, "info": {"action_mask": [0, 0]}}, "allows no action"),
        ({"first_info": MASKED, "info": {"action_mask": [1]}}, "must be 2 flags"),
        ({"first_info": MASKED, "info": {"action_mask": [0, -np.inf]}}, "must be 2 flags"),
    ],
)
def test_what_would_be_learned_wrongly_is_an_error(kwargs, message):
    with closing(CheckedEnv(rl.EnvConfig(factory=Scripted, kwargs=kwargs))) as env:
        env.reset(0)
        with pytest.raises(EnvFailure, match=message):
            env.step(0)
