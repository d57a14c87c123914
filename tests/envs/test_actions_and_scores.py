"""Actions that lack a bound, masks in other libraries' places, and scores under wrappers."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from pytest import approx

import lightning_rl as rl
from tests.support import awkward_envs as awkward, runs, tiny_envs
from tests.support.algorithms import ROSTER, small_dqn, small_ppo, small_sac
from tests.support.batched import synced
from tests.support.runs import learned_policy, train
from tests.support.tiny_envs import wrapper

SAC_AND_PPO = pytest.mark.parametrize(
    "name", [pytest.param("sac", marks=pytest.mark.slow), "ppo_box"]
)


def best_action(name, **config):
    env = rl.EnvConfig(factory=awkward.Thermostat, **config)
    return learned_policy(ROSTER[name], env, total_steps=4000).act(np.ones(1))[0]


@pytest.mark.parametrize(
    "kwargs", [{}, {"low": 10, "best": 12}, {"high": -50, "best": -70}], ids=str
)
def test_ppo_needs_no_range_and_starts_from_a_bound_that_there_is(kwargs):
    assert best_action("ppo_box", kwargs=kwargs) == approx(kwargs.get("best", 3), rel=0.04)


@SAC_AND_PPO
def test_actions_with_no_bound_take_the_range_given(name, caplog):
    assert best_action(name, action_range=[-5, 5]) == approx(3, abs=0.3)
    assert not caplog.text


@pytest.mark.parametrize(
    "env",
    [
        rl.EnvConfig(factory=awkward.Thermostat),
        rl.EnvConfig(factory=awkward.Thermostat, kwargs={"low": -3e38, "high": 3e38}),
        rl.EnvConfig(factory=awkward.Thermostat, kwargs={"low": 0}),
        rl.EnvConfig("Pendulum-v1", wrappers=[gym.wrappers.ClipAction]),
    ],
    ids=["infinite", "huge", "one_bound", "clip_action"],
)
@pytest.mark.parametrize("algorithm", [rl.SAC, rl.TD3, rl.FlashSAC, rl.IQL])
def test_an_algorithm_that_acts_within_a_range_is_refused_until_it_has_one(algorithm, env):
    with pytest.raises(rl.UsageError, match=rf"{algorithm.__name__} acts.*data\.env\.action_range"):
        train(algorithm(), env)


@pytest.mark.parametrize("algorithm", [rl.BehaviorCloning, rl.IQL])
def test_a_run_on_logs_alone_takes_their_range(algorithm):
    obs, ended = np.arange(64, dtype=np.float32)[:, None] % 2, np.ones(64, bool)
    logs = {"observations": obs, "actions": 300 + 200 * obs, "rewards": np.ones(64)}
    logs |= {"next_observations": obs, "terminations": ended, "truncations": ~ended}
    model = algorithm(hidden_sizes=[16], lr=rl.Schedule(1e-2, 1e-4, steps=300))
    run = train(model, awkward.Thermostat, dataset=logs, total_updates=300, total_steps=None)
    actions = rl.load_policy(run / "last.ckpt").act_batch(obs[:2])
    assert actions.ravel() == approx([300, 500], abs=5)


def test_a_stored_run_that_had_no_range_goes_on_as_it_did():
    run = train(small_sac(), rl.EnvConfig(awkward.Thermostat, action_range=[-1, 1]), total_steps=80)
    checkpoint = torch.load(run / "last.ckpt")
    checkpoint["lightning_rl"]["env"]["action_range"] = None
    torch.save(checkpoint, run / "last.ckpt")
    train(small_sac(), awkward.Thermostat, total_steps=96, ckpt_path=run / "last.ckpt")
    assert abs(rl.load_policy(run / "last.ckpt").act(np.ones(1))[0]) <= 1


@pytest.mark.parametrize("action_range", [[5, 1], [0], [0, np.inf], [[0, 0], [1, 1]], "wide"])
def test_a_range_that_is_none_is_refused(action_range):
    with pytest.raises(rl.UsageError, match=r"data\.env\.action_range"):
        train(small_sac(), rl.EnvConfig(factory=awkward.Thermostat, action_range=action_range))


MASKED = {
    "method": {"factory": awkward.MaskInMethod},
    "getter": {"factory": awkward.MaskInGetter},
    "info": {"factory": awkward.MaskInPluralInfo},
    "observation": {"factory": awkward.MaskInObservation},
    "wrapper": {"factory": awkward.Forbidden, "wrappers": [awkward.MaskInWrapper]},
    "under_a_wrapper": {
        "factory": awkward.MaskInMethod,
        "wrappers": [wrapper(gym.wrappers.FrameStackObservation, stack_size=2)],
    },
    "workers": {"factory": awkward.MaskInMethod, "num_envs": 2, "workers": 1},
    "batched": {"factory": lambda: synced(3, awkward.MaskInMethod, "SameStep")},
}


@pytest.mark.parametrize("make", [small_dqn, small_ppo])
@pytest.mark.parametrize("config", MASKED.values(), ids=MASKED)
def test_a_mask_is_obeyed_wherever_it_is(make, config):
    """The environment fails at an illegal action."""
    run = train(make(), rl.EnvConfig(**config), total_steps=160, callbacks=[rl.Evaluator(80, 3)])
    assert {x for _, x in runs.curves(run)["eval/return"]} == {4}


def test_masks_can_be_left_unfound():
    with pytest.raises(rl.RunError, match="an illegal action"):
        train(small_dqn(), rl.EnvConfig(factory=awkward.MaskInMethod, find_masks=False))


def test_a_policy_reads_the_mask_in_its_observation():
    run = train(small_dqn(), awkward.MaskInObservation, total_steps=80)
    policy = rl.load_policy(run / "last.ckpt")
    for legal, mask in enumerate(np.eye(2)):
        assert policy.act({"observations": np.ones(1), "action_mask": mask}) == legal


@pytest.mark.parametrize(
    "config",
    [
        {"wrappers": [gym.wrappers.NormalizeReward]},
        {"wrappers": [gym.wrappers.NormalizeReward, wrapper(rl.FrameSkip, frames=2)]},
        {
            "wrappers": [gym.wrappers.vector.NormalizeReward],
            "vectorized": True,
            "kwargs": {"vectorization_mode": "sync"},
        },
    ],
    ids=["single", "under_a_skip", "batched"],
)
def test_scores_are_in_the_games_units_under_a_reward_normalizer(config):
    env, buffer = rl.EnvConfig("MountainCar-v0", **config), rl.PrioritizedReplayBuffer(1000)
    model = small_dqn(n_step=1, longest_hold=1)  # Held actions may reach the goal.
    run = train(model, env, total_steps=416, buffer=buffer, callbacks=[rl.Evaluator(999, 2)])
    assert {row["return"] for row in runs.episodes(run)} == {-200}
    assert runs.checkpoint(run, "best.ckpt")["lightning_rl"]["eval_return"] == -200
    assert rl.load_policy(run / "last.ckpt").score(range(4)).returns == [-200] * 4
    assert -0.5 < buffer[90].reward < 0  # What is learned from is still normalized.


def test_a_time_limit_that_cannot_take_effect_names_the_one_that_can(caplog):
    limit = wrapper(gym.wrappers.TimeLimit, max_episode_steps=300)
    train(small_dqn(), rl.EnvConfig("MountainCar-v0", wrappers=[limit]), total_steps=16)
    assert "kwargs.max_episode_steps" in caplog.text
    longer = rl.EnvConfig("MountainCar-v0", kwargs={"max_episode_steps": 300})
    assert runs.episodes(train(small_dqn(), longer, total_steps=304))[0]["length"] == 300


def test_a_buffer_filled_by_hand_counts_as_if_collected():
    buffer, env = rl.PrioritizedReplayBuffer(1000), gym.make_vec("Pendulum-v1")
    obs, _ = env.reset(seed=0)
    for _ in range(100):
        next_obs, *outcome, _ = env.step(action := np.float32([[1.5]]))
        buffer.add(obs + 50, action, outcome[0], next_obs + 50, *outcome[1:])
        obs = next_obs
    model = small_sac(normalize_observations=True)
    train(model, "Pendulum-v1", buffer=buffer, total_steps=32)
    assert buffer[0].action == approx([0.75])
    (mean,) = {tuple(x.tolist()) for name, x in model.state_dict().items() if "mean" in name}
    assert mean[0] > 30


def test_a_hand_filled_action_outside_the_space_is_refused():
    buffer = rl.PrioritizedReplayBuffer(1000)
    obs, no = np.ones((1, 1), "f"), np.zeros(1, bool)
    buffer.add(obs, 7 * obs, np.zeros(1), obs, ~no, no)
    with pytest.raises(rl.UsageError, match="outside the space"):
        train(small_sac(), ROSTER["sac"].tiny(tiny_envs.Tiny), buffer=buffer)
