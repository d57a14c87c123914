"""A checkpoint gives the policy that it holds, however it is loaded, or is refused by name."""

import copy
import shutil

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from pytest import approx

import lightning_rl as rl
from lightning_rl.cli.main import main
from lightning_rl.training.saving import imitation, warm_start
from tests.support import awkward_envs, runs, tiny_envs
from tests.support.algorithms import small_dqn, small_ppo, small_sac
from tests.support.runs import train

ONE, STATES = np.ones(1, np.float32), np.random.default_rng(0).normal(size=(8, 3)).astype("f4")


def within(bound, **config):
    return rl.EnvConfig(awkward_envs.Thermostat, kwargs={"low": -bound, "high": bound}, **config)


def logs(obs, actions):
    ended = np.ones(len(obs), bool)
    rows = {"observations": obs, "actions": actions, "rewards": np.ones(len(obs))}
    return rows | {"next_observations": obs, "terminations": ended, "truncations": ~ended}


def offline(model, dataset, env=None, updates=4, **data):
    if env is None:
        data = {
            "observation_space": spaces.Box(0, 1, (1,)),
            "action_space": spaces.Box(-1, 1, (1,)),
        } | data
    return train(model, env, dataset=dataset, total_updates=updates, **{"total_steps": None} | data)


HALVES = logs(np.ones((64, 1), np.float32), np.full((64, 1), 0.5, np.float32))


def validate(model, env, ckpt_path=None):
    data = rl.RLDataModule(env, test_episodes=1)
    return rl.Trainer().validate(model, datamodule=data, ckpt_path=ckpt_path, verbose=False)[0]


class AtStart(rl.Listener):
    def __init__(self, look):
        self.look = look

    def on_train_start(self, trainer, module):
        self.found = self.look(module)


def at_start(model, env, look, **settings):
    train(model, env, total_steps=16, callbacks=[watcher := AtStart(look)], **settings)
    return watcher.found


LOADS = {
    "warm_start": lambda path, env: train(rl.IQL(warm_start=path), env),
    "imitation": lambda path, env: train(rl.PPO(warm_start=path), env),
    "validate": lambda path, env: validate(rl.IQL(), env, path),
    "load_from_checkpoint": lambda path, env: validate(rl.IQL.load_from_checkpoint(path), env),
    "score": lambda path, env: rl.load_policy(path).score([0], env=env),
    "going_online": lambda path, env: offline(
        rl.IQL(), HALVES, env, total_steps=16, ckpt_path=path
    ),
}


@pytest.mark.parametrize("load", LOADS.values(), ids=LOADS)
@pytest.mark.parametrize("env", [within(4), within(np.inf, action_range=[-4, 4])])
def test_other_bounds_never_rescale_its_actions(load, env):
    path = str(offline(rl.IQL(hidden_sizes=[4]), HALVES) / "last.ckpt")
    with pytest.raises(rl.UsageError, match=r"from -4.0 to 4.0, but .* made for -1.0 to 1.0"):
        load(path, env)


def test_a_range_comes_with_the_weights():
    path = train(small_sac(), within(np.inf, action_range=[0, 8]), total_steps=16) / "last.ckpt"
    action = rl.load_policy(path).act(ONE)[0]
    for model, ckpt_path in [(rl.SAC(), path), (rl.SAC.load_from_checkpoint(path), None)]:
        score = validate(model, within(np.inf), ckpt_path)["validation/return"]
        assert score == approx(-abs(action - 3), abs=1e-5)
    for env in (
        within(np.inf),
        rl.EnvConfig(awkward_envs.Thermostat, kwargs={"low": 0, "high": 8}),
    ):
        assert at_start(rl.SAC(warm_start=path), env, lambda x: rl.Policy(x).act(ONE)[0]) == action


def test_another_order_of_a_dicts_actions_is_refused():
    def built(keys):
        return rl.Spaces(spaces.Discrete(2), spaces.Dict([(k, spaces.Discrete(2)) for k in keys]))

    (model := rl.PPO()).build_for(built("ab"))
    with pytest.raises(rl.UsageError, match="has the action space"):
        model.build_for(built("ba"))


def test_bytes_with_another_upper_bound_are_refused():
    def up_to(high):
        space = spaces.Box(0, high, (1,), np.uint8)
        return lambda: gym.wrappers.TransformObservation(tiny_envs.Tiny(2), np.uint8, space)

    path = train(small_dqn(), up_to(8), total_steps=16) / "last.ckpt"
    with pytest.raises(rl.UsageError, match="divides the bytes"):
        train(small_dqn(warm_start=path), up_to(255))


def test_settings_of_the_network_come_with_the_weights_or_are_named():
    path = train(small_ppo(activation="relu"), "Pendulum-v1", total_steps=96) / "last.ckpt"
    actions = at_start(
        rl.PPO(warm_start=path), "Pendulum-v1", lambda x: rl.Policy(x).act_batch(STATES)
    )
    np.testing.assert_array_equal(actions, rl.load_policy(path).act_batch(STATES))
    for load in (
        lambda: train(rl.PPO(warm_start=path, activation="tanh"), "Pendulum-v1"),
        lambda: validate(rl.PPO(activation="tanh"), "Pendulum-v1", path),
        lambda: rl.PPO.load_from_checkpoint(path, activation="tanh"),
    ):
        with pytest.raises(
            rl.UsageError, match=r"it: model\.activation is 'relu' there and 'tanh' here\."
        ):
            load()


def test_so_does_any_other_that_leaves_the_tensors_alone():
    settings = {"members": 2, "hidden_sizes": [4], "prior_scale": 1.0}
    path = train(rl.BootstrappedDQN(**settings), "CartPole-v1", total_steps=16) / "last.ckpt"
    with pytest.raises(rl.UsageError, match=r"model\.prior_scale is 1.0 there"):
        train(rl.BootstrappedDQN(warm_start=path, prior_scale=5.0), "CartPole-v1")


def test_settings_of_training_do_not_come_along():
    path = train(small_dqn(n_step=7, optimizer="sgd"), "CartPole-v1", total_steps=16) / "last.ckpt"
    train(model := rl.DQN(warm_start=path), "CartPole-v1", total_steps=16)
    assert (model.n_step, model.settings["optimizer"]) == (rl.DQN().n_step, "adam")


def test_a_warm_started_job_resumes_by_its_line():
    path = train(small_ppo(activation="relu"), "CartPole-v1", total_steps=32) / "last.ckpt"
    line = ["fit", "--model.class_path=PPO", "--data.env.id=CartPole-v1", *runs.BRIEF]
    line += [f"--model.warm_start={path}", "--run_dir=run", "--ckpt_path=last"]
    assert main(line) == main([*line, "--data.total_steps=96"]) == 0
    assert runs.checkpoint("run")["hyper_parameters"]["activation"] == "relu"


@pytest.mark.parametrize(
    ("make", "name", "first", "second", "tensor", "expected"),
    [
        (small_ppo, "log_std", -3, -1, "log_std", -1),
        (small_sac, "temperature", 0.05, 0.5, "log_temperature", np.log(0.5)),
    ],
)
def test_a_starting_value_that_is_given_wins(make, name, first, second, tensor, expected):
    path = train(make(**{name: first}), "Pendulum-v1", total_steps=96) / "last.ckpt"
    saved = runs.checkpoint(path.parent)["state_dict"]
    algorithm = type(make())
    for given, changed in [({name: second}, True), ({}, False)]:
        model = algorithm(warm_start=path, **given)
        found = at_start(
            model, "Pendulum-v1", lambda x: {k: v.clone() for k, v in x.state_dict().items()}
        )
        differing = [key for key in saved if not torch.equal(saved[key], found[key])]
        assert [key.endswith(tensor) for key in differing] == [True] * changed
        assert all(found[key].item() == approx(expected) for key in differing)


class Steering(tiny_envs.Tiny):
    """One step, at a place near 5,000, which pays for steering to the place's side."""

    observation_space = spaces.Box(4990, 5010, (1,))

    def observe(self):
        self.place = self.np_random.uniform(4990, 5010, 1).astype(np.float32)
        return self.place

    def move(self, action):
        return -abs(float(np.sum(action)) - (self.place[0] > 5000)), True


@pytest.mark.slow
@pytest.mark.parametrize("continuous", [False, True])
def test_ppo_starts_as_a_clone_and_improves_on_it(continuous, monkeypatch):
    obs = np.linspace(4990, 5010, 256, dtype=np.float32)[:, None]
    env = rl.EnvConfig(Steering, 8, kwargs={"continuous": continuous})
    actions = (obs - 5000) / 20 if continuous else (obs[:, 0] > 5003).astype(int)
    clone = rl.BehaviorCloning(hidden_sizes=[16], lr=rl.Schedule(1e-2, 1e-4, steps=300))
    path = offline(clone, logs(obs, actions), env, 300) / "last.ckpt"
    teacher, imitated = rl.load_policy(path), {}

    def imitate_once(student, *args, **kwargs):
        """It takes most of the time, so the seeds share it."""
        if not imitated:
            imitation.imitate(student, *args, **kwargs)
            imitated.update(copy.deepcopy(student.state_dict()))
        student.load_state_dict(imitated)

    monkeypatch.setattr(warm_start, "imitate", imitate_once)
    pace = {"total_steps": 2048, "steps_per_round": 256, "batch_size": 128}
    for seed in range(3):
        watcher = AtStart(lambda x: rl.Policy(x).act_batch(obs))
        run = train(rl.PPO(warm_start=path, lr=1e-3), env, seed=seed, callbacks=[watcher], **pace)
        assert np.abs(watcher.found - teacher.act_batch(obs)).mean() < 0.01
        tuned = rl.load_policy(run / "last.ckpt")
        assert tuned.score(range(100)).mean_return > teacher.score(range(100)).mean_return


def test_ppo_imitates_within_masks(monkeypatch):
    """An illegal action fails the environment, however little has been learned."""
    monkeypatch.setattr(imitation, "_UPDATES", 10)
    path = train(small_dqn(), awkward_envs.MaskInMethod, total_steps=16) / "last.ckpt"
    run = train(small_ppo(warm_start=path), awkward_envs.MaskInMethod, total_steps=16)
    assert rl.load_policy(run / "last.ckpt").score([0]).mean_return == 4


def test_where_no_start_is_possible_the_algorithms_are_named():
    path = offline(rl.BehaviorCloning(hidden_sizes=[4]), HALVES) / "last.ckpt"
    for load, other in [
        (lambda: train(rl.SAC(warm_start=path), within(1)), "SAC"),
        (
            lambda: train(rl.PPO(warm_start=path, memory="gru"), within(1), steps_per_round=32),
            "PPO",
        ),
        (lambda: validate(rl.PPO(), within(1), path), "PPO"),
    ]:
        with pytest.raises(
            rl.UsageError, match=rf"lightning_rl\.BehaviorCloning.*lightning_rl\.{other}"
        ):
            load()


def test_a_resume_goes_by_the_contents_of_its_dataset():
    def go_on(dataset, updates):
        model = rl.BehaviorCloning(hidden_sizes=[4])
        offline(model, dataset, updates=updates, run_dir="run", ckpt_path="last")
        assert runs.clock("run")["updates"] == updates

    np.savez("d.npz", **HALVES)
    go_on("d.npz", 2)
    go_on("./d.npz", 3)
    shutil.move("d.npz", "moved.npz")
    go_on("d.npz", 4)  # The run has its rows.
    go_on("moved.npz", 5)
    others = HALVES | {"actions": -HALVES["actions"]}
    for name in ("moved.npz", "other.npz"):
        np.savez(name, **others)
        with pytest.raises(rl.UsageError, match=r"data\.dataset"):
            go_on(name, 6)
    go_on(HALVES, 6)
    with pytest.raises(rl.UsageError, match="holds other steps"):
        go_on(others, 7)
