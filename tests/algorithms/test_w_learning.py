import numpy as np
import pytest
import torch
from gymnasium import spaces
from pytest import approx

import lightning_rl as rl
from lightning_rl.cli.main import main
from lightning_rl.envs.runners.checked_env import CheckedEnv
from lightning_rl.functional.exploration import HeldExploration
from lightning_rl.training.saving.warm_start import load_members
from tests.support import runs, tiny_envs
from tests.support.algorithms import RAW, small_dqn, small_w_learning
from tests.support.tiny_envs import one_hot, wrapper


class Quarrel(tiny_envs.Tiny):
    """Two steps. At each, action k pays only objective k: 3 or 1 at first, then 1 or 2."""

    observation_space, reward_space = spaces.Box(0, 1, (3,)), spaces.Box(0, 99, (2,))

    def __init__(self, scale=1.0):
        super().__init__()
        self.pay = np.array([[3.0, 1.0], [1.0, 2.0]]) * [1, scale]

    def observe(self):
        return one_hot(self.time, 3)

    def move(self, action):
        return self.pay[self.time] * one_hot(action, 2), self.time == 1


STATES = torch.eye(3)[:2]


def trained(total_steps=1600, scale=1.0, **settings):
    """Once epsilon is 0, an objective that loses always gets the other's action."""
    defaults = {
        "gamma": 0.9,
        "lr": rl.Schedule(5e-3, 1e-4, steps=total_steps),
        "epsilon": rl.Schedule(1.0, 0.0, steps=300),
        "w_epsilon": 0.5,
        "w_start_steps": 400,
    }
    env = rl.EnvConfig(factory=Quarrel, kwargs={"scale": scale})
    buffer = rl.PrioritizedReplayBuffer(400, normalize_weights="batch")
    model = small_w_learning(**(defaults | settings))
    run = runs.train(model, env, total_steps=total_steps, buffer=buffer)
    return run, rl.load_policy(run / "last.ckpt")


@pytest.mark.parametrize("settings", [{}, {"target_tau": 0.1, "dueling": False} | RAW], ids=str)
def test_each_q_and_each_w_reaches_its_true_value_and_the_larger_loss_wins(settings):
    run, policy = trained(**settings)
    true_q = [[[3 + 0.9, 0.9], [1.8, 1 + 1.8]], [[1, 0], [0, 2]]]
    module = policy.module
    q = module.in_game_units(module.online(STATES).mT.numpy(force=True)).swapaxes(1, 2)
    assert q == approx(np.array(true_q), abs=0.05)
    assert module.reward_unit * module.bids(STATES).numpy(force=True) == approx(
        np.array([[3, 1], [1, 2]]), abs=0.05
    )
    assert policy.value(one_hot(0, 3)) == approx([3.9, 2.8], abs=0.05)
    assert policy.score([0]).objectives == {"return_0": 3, "return_1": 2}

    rows = runs.episodes(run)[-200:]
    mean = {name: np.mean([row[name] for row in rows]) for name in rows[0]}
    assert [mean[x] for x in ("q_0", "q_1", "w_0", "w_1")] == approx([2.45, 2.4, 2, 1.5], abs=0.05)
    assert [mean[x] for x in ("won_0", "won_1", "won_random")] == approx(
        [0.25, 0.25, 0.5], abs=0.07
    )
    assert 0 <= mean["loss_w_1"] < 0.01
    assert {"episode/won_0", "episode/return_1", "train/loss_q_1"} <= set(runs.curves(run))


class Tolls(tiny_envs.Tiny):
    """Four steps. Action 1 pays objective 0 and costs objective 1, and the end pays 0 a bonus."""

    observation_space, reward_space = spaces.Box(0, 1, (5,)), spaces.Box(-9, 9, (2,))

    def observe(self):
        return one_hot(self.time, 5)

    def move(self, action):
        return np.array([2.0 * action + 3 * (self.time == 3), -action]), self.time == 3


@pytest.mark.parametrize("n_step", [1, 4])
def test_an_objective_is_not_charged_for_the_others_actions(n_step):
    lr = rl.Schedule(5e-3, 1e-4, steps=1600)
    model = small_w_learning(gamma=1, n_step=n_step, lr=lr, w_epsilon=0.3, epsilon=0.2, **RAW)
    buffer = rl.PrioritizedReplayBuffer(400, normalize_weights="batch")
    policy = rl.load_policy(runs.train(model, Tolls, total_steps=1600, buffer=buffer) / "last.ckpt")
    values = policy.value_batch(np.eye(5, dtype="f")[:4])
    assert values == approx(np.array([[11, 0], [9, 0], [7, 0], [5, 0]]), abs=0.1)


class Unconcerned(tiny_envs.Tiny):
    """One step. Objective 0 loses much by the last action, which 1 likes best, and nothing else."""

    action_space, reward_space = spaces.Discrete(4), spaces.Box(-9, 9, (2,))

    def move(self, action):
        return np.array([[0.0, 0.0, 0.0, -9.0], [0.0, 1.0, 0.0, 2.0]])[:, action], True


def test_a_winner_that_does_not_care_takes_what_suits_the_others():
    run = runs.train(small_w_learning(lr=1e-2), Unconcerned, total_steps=640)
    policy = rl.load_policy(run / "last.ckpt")
    assert policy.score([0]).objectives == {"return_0": 0, "return_1": 1}


class Jackpot(tiny_envs.Tiny):
    """One step, which pays 100 once in five times."""

    reward_space = spaces.Box(0, 100, (2,))

    def move(self, action):
        return np.full(2, 100.0 * (self.np_random.random() < 0.2)), True


def test_by_default_a_rare_large_reward_counts_in_full():
    model = small_w_learning(lr=rl.Schedule(2e-2, 1e-3, steps=1600), max_grad_norm=None)
    run = runs.train(model, Jackpot, total_steps=1600, buffer=rl.PrioritizedReplayBuffer(1600, 0))
    policy = rl.load_policy(run / "last.ckpt")
    assert policy.value(policy.make_env().reset(seed=0)[0]) == approx([20, 20], abs=4)


def test_a_replay_without_the_marks_of_its_windows_resumes_with_single_steps():
    class Unmarked(rl.WLearning):
        marks = False

        def act(self, *inputs):
            actions = super().act(*inputs)
            kept = {k: x for k, x in actions.extras.items() if self.marks or "lost" in k}
            return actions._replace(extras=kept)

        def losses(self):
            specs = super().losses()
            for spec in () if self.marks else specs.values():
                spec.follows = None
            return specs

    run = runs.train(Unmarked(gamma=0.5, n_step=4), Tolls, total_steps=64)
    Unmarked.marks, buffer = True, rl.PrioritizedReplayBuffer(100_000)
    model = Unmarked(gamma=0.5, n_step=4)
    runs.train(model, Tolls, total_steps=256, run_dir=run, ckpt_path="last", buffer=buffer)
    assert set(buffer.get(range(64), "q.0").discount) == {0.5, 0}
    assert 0.25 in buffer.get(range(64, 256), "q.0").discount


def test_scaling_one_reward_up_shifts_control_to_it():
    assert trained(900, scale=5)[1].score([0]).objectives == {"return_0": 0, "return_1": 15}


def test_the_papers_target_averages_to_nothing_once_q_is_right():
    _, policy = trained(1200, w_target="paper")
    assert policy.module.bids(STATES).abs().max() < 0.05


def test_the_w_loss_sends_no_gradient_into_q():
    checked = []

    class Checked(rl.WLearning):
        def w_loss(self, batch):
            loss = super().w_loss(batch)
            reached = torch.autograd.grad(
                loss.value, list(self.parameters_of_both), retain_graph=True, allow_unused=True
            )
            checked.append([x is not None for x in reached])
            return loss

        @property
        def parameters_of_both(self):
            return [*self.online.parameters(), *self.w.parameters()]

    runs.train(Checked(hidden_sizes=[], w_start_steps=0), Quarrel, total_steps=96)
    assert checked == [[False, False, True, True]] * 24


@pytest.mark.parametrize("settings", [{"train_w": False}, {"w_start_steps": 129}], ids=str)
def test_w_keeps_its_first_weights_while_it_is_frozen_or_waiting(settings):
    first, later = (
        runs.weight_bytes(
            runs.train(small_w_learning(**RAW | settings), Quarrel, total_steps=steps)
        )
        for steps in (16, 128)
    )
    assert {name.split(".")[0] for name in first if first[name] != later[name]} == {
        "online",
        "target",
    }


def test_each_q_and_each_w_has_priorities_of_its_own_on_one_storage():
    buffer = rl.PrioritizedReplayBuffer(200)
    runs.train(small_w_learning(), Quarrel, total_steps=192, buffer=buffer)
    samplers = ["q.0", "q.1", "w.0", "w.1"]
    assert len({buffer.total_priority(name) for name in samplers}) == 4
    assert buffer.drawable("w.0") + buffer.drawable("w.1") == buffer.drawable("q.0") == len(buffer)
    assert buffer.sample(32, "w.1").extras["lost.1"].all()


def test_an_objective_that_never_loses_does_not_hold_the_others_up():
    class Lopsided(rl.WLearning):
        def bids(self, obs):
            return torch.tensor([[1.0, 0.0]]).expand(len(obs), 2)

    model, untrained = (Lopsided(w_epsilon=0, w_start_steps=0) for _ in "ab")
    runs.train(model, Quarrel, total_steps=96)
    runs.train(untrained, Quarrel, total_steps=16)
    moved = (model.w.head.weights[0] != untrained.w.head.weights[0]).flatten(1).any(dim=1)
    assert (model.clock.updates, moved.tolist()) == (24, [False, True])


@pytest.mark.parametrize("dueling", [False, True])
def test_a_pretrained_objective_keeps_its_values_in_the_games_units(dueling):
    env = rl.EnvConfig(factory=Quarrel, kwargs={"scale": 40.0}, reward_weights=[0, 1])
    alone = runs.train(small_dqn(dueling=dueling, normalize_rewards=True), env, total_steps=96)
    source = rl.load_policy(path := str(alone / "last.ckpt"))
    model = small_w_learning(dueling=dueling, pretrained=[None, path])
    model.build_for(rl.Spaces(Quarrel.observation_space, source.action_space, objectives=2))
    load_members(model, "online", "model.pretrained", model.pretrained)
    assert source.module.reward_unit > 10
    values = model.online(STATES)[:, 1].amax(dim=1).detach().numpy()
    np.testing.assert_allclose(values, source.value_batch(STATES.numpy()), rtol=1e-4, atol=1e-4)
    other = rl.Spaces(spaces.Box(0, 1, (1, 3)), source.action_space, objectives=2)
    (model := small_w_learning(dueling=dueling)).build_for(other)
    with pytest.raises(rl.UsageError, match=r"observation space.*model\.pretrained="):
        load_members(model, "online", "model.pretrained", [None, path])


def test_objectives_trained_alone_or_together_load_as_pretrained():
    settings = {"dueling": True, "normalize_observations": True, "normalize_rewards": False}
    alone = runs.train(
        small_dqn(**settings), rl.EnvConfig(factory=Quarrel, reward_weights=[0, 1]), total_steps=96
    )
    together = runs.train(small_w_learning(**settings), Quarrel, total_steps=96, seed=1)
    paths = [str(run / "last.ckpt") for run in (together, alone)]
    first, second = (rl.load_policy(path).module.online(STATES) for path in paths)

    class Compare(rl.Listener):
        def on_train_start(self, trainer, module):
            for network in (module.online, module.target):
                torch.testing.assert_close(
                    network(STATES), torch.stack([first[:, 0], second], dim=1)
                )
            self.compared = True

    compare = Compare()
    runs.train(
        small_w_learning(pretrained=paths, **settings), Quarrel, total_steps=16, callbacks=[compare]
    )
    assert compare.compared
    with pytest.raises(rl.UsageError, match=r"model\.pretrained=.* does not fit"):
        runs.train(small_w_learning(pretrained=[None, paths[1]], hidden_sizes=[4]), Quarrel)
    with pytest.raises(rl.UsageError, match="Give 2 paths"):
        runs.train(small_w_learning(pretrained=paths[:1]), Quarrel)


def test_a_random_action_is_held_for_a_while_but_not_into_the_next_episode():
    explorer, rng = HeldExploration(longest=3), np.random.default_rng(0)
    starts = [False, True] * 5000
    draws = [explorer.draw(rng, epsilon, starts, 2) for epsilon in (1, 0, 0, 0)]
    assert [explores[::2].mean() for explores, _ in draws] == approx([1, 2 / 3, 1 / 3, 0], abs=0.02)
    assert not draws[1][0][1::2].any()
    assert (draws[2][1] == draws[0][1])[draws[2][0]].all()


def test_a_vector_reward_without_its_space_is_refused():
    class Undeclared(tiny_envs.Tiny):
        def move(self, action):
            return np.ones(2), True

    with pytest.raises(rl.UsageError, match="reward_space"):
        runs.train(small_w_learning(), Undeclared)


@pytest.mark.parametrize(
    ("options", "at_goal"),
    [({"goal_reward": [100, 100, 0]}, [100, 100, 0]), ({"goal_bonus": 10}, [10, 10, 9])],
)
def test_mountain_car_by_pushing_along_the_velocity(options, at_goal):
    pytest.importorskip("mo_gymnasium")
    car = wrapper(rl.MountainCar, start=-0.5, position_weight=[0, 0, 2], **options)
    env = CheckedEnv(rl.EnvConfig("mo-mountaincar-v0", wrappers=[car]))
    env.reset(0)
    assert env.view.obs.tolist() == [-0.5, 0]
    while (step := env.step(2 * int(env.view.obs[1] >= 0))).episode is None:
        assert step.reward[0] == -1
    position = step.next_obs[0]
    assert step.reward == approx(np.add(at_goal, [0, 0, 2 * position]))
    assert (step.episode.length, step.episode.objectives[0]) == (124, -123)
    assert step.episode.details == {"highest_position": approx(position)}


@pytest.mark.parametrize("config", ["w_learning_mountaincar_pixels", "dqn_mountaincar_pixels"])
def test_the_pixel_configs_resume_exactly(config):
    pytest.importorskip("mo_gymnasium")
    line = ("fit", "--config", config, *runs.BRIEF, "--evaluation.every_steps", "0")
    line += ("--logging.every_steps", "32", "--ckpt_path", "last")
    for run, steps in [("stopped", "32"), ("stopped", "64"), ("straight", "64")]:
        assert main([*line, "--run_dir", run, "--data.total_steps", steps]) == 0
    runs.assert_same_run("straight", "stopped")
