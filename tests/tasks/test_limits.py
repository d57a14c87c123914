"""`model.limits`: costs on their way from `info` to the losses, and what a run keeps."""

import json
import sys
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import lightning_rl as rl
from benchmarks.motor import Motor, exact_score, logs_of
from lightning_rl.envs.playing import Score
from lightning_rl.envs.records import Episode
from lightning_rl.networks.scaling.multipliers import Multipliers
from lightning_rl.training.reporting.scoring.limits import score_within_limits
from tests.support import runs
from tests.support.algorithms import small_ppo, small_sac
from tests.support.features import small_iql
from tests.support.limited import LIMITED, train_limited

WEAR = {"wear": 2}


class Toll(gym.Env):
    """Step t of four costs t times `unit`, and the second also has `noise`. Action 1 pays."""

    observation_space, action_space = gym.spaces.Box(0, 4, (1,)), gym.spaces.Discrete(2)

    def __init__(self, unit=1.0):
        self.unit = unit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        self.time += 1
        info = {"cost": self.time * self.unit} | ({"noise": True} if self.time == 2 else {})
        return np.float32([self.time]), float(action), self.time == 4, False, info


class SafetyToll(Toll):
    def step(self, action):
        obs, reward, terminated, truncated, info = super().step(action)
        return obs, reward, info.pop("cost"), terminated, truncated, info


def timed_safety_toll():
    return gym.wrappers.TimeLimit(SafetyToll(), 10)


def batch_of(mode, num_envs):
    return SyncVectorEnv([Toll] * num_envs, autoreset_mode=mode)


class Seen(rl.Listener):
    def __init__(self):
        self.pieces = []

    def on_steps(self, trainer, steps):
        self.pieces.append(steps.without_idle_rows())


@pytest.mark.parametrize(
    "env",
    [
        rl.EnvConfig(Toll, num_envs=2),
        rl.EnvConfig(Toll, max_restarts=1, info_keys=["cost"]),
        rl.EnvConfig(timed_safety_toll, wrappers=[gym.wrappers.RecordEpisodeStatistics]),
        rl.EnvConfig(partial(batch_of, AutoresetMode.NEXT_STEP), num_envs=2, vectorized=True),
        rl.EnvConfig(partial(batch_of, AutoresetMode.SAME_STEP), num_envs=2, vectorized=True),
    ],
    ids=["copies", "restarts", "six_values", "next_step", "same_step"],
)
def test_each_step_has_its_costs_and_each_episode_their_sums(env):
    model, seen = small_ppo(limits={"noise": 5, "cost": 20}), Seen()
    run = runs.train(model, env, total_steps=48, callbacks=[seen])
    for steps in seen.pieces:
        assert steps.signals["cost"].tolist() == steps.next_obs[:, 0].tolist()
        assert steps.signals["noise"].tolist() == (steps.next_obs[:, 0] == 2).tolist()
    assert {(x["cost"], x["noise"]) for x in runs.episodes(run)} == {(10, 1)}


@pytest.mark.slow
@pytest.mark.parametrize("lockstep", [True, False])
def test_costs_come_through_workers(lockstep):
    env, seen = rl.EnvConfig(Motor, num_envs=2, workers=1, lockstep=lockstep), Seen()
    runs.train(small_ppo(limits=WEAR), env, total_steps=64, callbacks=[seen])
    for steps in seen.pieces:
        assert steps.signals["wear"].tolist() == (steps.obs[:, 0] * steps.action).tolist()
    assert sum(x.signals["wear"].sum() for x in seen.pieces) > 0


def test_skipped_frames_count_and_six_values_need_no_limit():
    skipping = rl.EnvConfig(
        Toll, wrappers=[{"class_path": rl.FrameSkip, "init_args": {"frames": 2}}]
    )
    run = runs.train(small_ppo(limits={"cost": 20, "noise": 5}), skipping, total_steps=16)
    assert {(x["cost"], x["noise"], x["length"]) for x in runs.episodes(run)} == {(10, 1, 2)}
    run = runs.train(small_ppo(), rl.EnvConfig(SafetyToll, info_keys=["cost"]), total_steps=16)
    assert {x["cost"] for x in runs.episodes(run)} == {4}


@pytest.mark.parametrize(
    ("limits", "env", "words"),
    [
        ({"cots": 1}, rl.EnvConfig(Toll), r"names 'cots'.*Did you mean 'cost'"),
        ({"cost": 1}, rl.EnvConfig(Toll, kwargs={"unit": np.nan}), r"info\['cost'\] is nan"),
        ({"cost": "low"}, rl.EnvConfig(Toll), r"model\.limits\.cost='low'"),
        (["cost"], rl.EnvConfig(Toll), "Give names with numbers"),
    ],
)
def test_a_limit_that_cannot_be_measured_is_refused(limits, env, words):
    with pytest.raises((rl.UsageError, rl.RunError), match=words):
        runs.train(small_ppo(limits=limits), env, run_dir="run")


def test_logs_need_the_column_and_enough_episodes():
    train = partial(runs.train, env=Motor, total_steps=None, total_updates=8)
    with pytest.raises(rl.UsageError, match="'heat'"):
        train(small_iql(limits={"heat": 1}), env=None, dataset=logs_of(0.5, 0.5, 9, 0), **SPACES)
    with pytest.raises(rl.UsageError, match="at least 5 episodes"):
        train(small_iql(limits=WEAR), dataset=logs_of(0.5, 0.5, 4, 0))


SPACES = {"observation_space": Motor().observation_space, "action_space": Motor().action_space}


@pytest.mark.parametrize("unit", [1e-4, 1, 1e6])
def test_a_multiplier_follows_its_own_excess_in_any_units(unit):
    multipliers = Multipliers({"a": 2 * unit, "b": 2 * unit, "c": 0}, 0.99, of_returns=False)
    costs, lengths = np.tile([2.9, 1, 0], (10, 1)) * unit, np.full(10, 10)
    multipliers.follow_episodes(costs, lengths, response_steps=100, fewest=4)
    # The aim is 1.9, and the excess of 1 is half of the limit. The gains are 0.25 and 0.05.
    assert multipliers.values.tolist() == pytest.approx([np.expm1(0.5 * 0.3), 0, 0])
    for _ in range(3):
        multipliers.follow_episodes(costs[:, ::-1], lengths, response_steps=100, fewest=4)
    assert (multipliers.values > 0).tolist() == [False, False, True]


def test_costs_are_priced_and_the_whole_keeps_its_size():
    multipliers = Multipliers({"a": 1, "b": 1}, 0.99, of_returns=False)
    multipliers.values.copy_(torch.tensor([1.0, 2.0]))
    # (9 - 1 * 3 - 2 * 1) / (1 + 3)
    assert multipliers.penalized(torch.tensor([9.0]), torch.tensor([[3.0, 1.0]])).tolist() == [1]


@pytest.mark.parametrize(
    ("greedy", "drawn", "draws"),
    [
        ((30, 8), (23, 1.9), True),
        ((20, 0), (23, 1.9), True),
        ((20, 0), (26, 3), False),
        ((23.6, 1.8), (23.5, 1.9), False),
    ],
)
def test_draws_are_served_where_they_are_the_best_within_the_limit(greedy, drawn, draws):
    def play(seeds, is_greedy):
        total, wear = greedy if is_greedy else drawn
        return Score([Episode(total, 10, details={"wear": wear}) for _ in seeds], is_greedy, WEAR)

    assert score_within_limits(play, range(10), None).deterministic is not draws


@pytest.mark.parametrize(("wear", "episodes"), [(1, 80), (2, 320)])
def test_a_cost_near_its_limit_is_measured_for_longer(wear, episodes):
    def play(seeds, is_greedy):
        return Score(
            [Episode(0, 25, details={"wear": wear + (-1) ** k}) for k in seeds], True, WEAR
        )

    assert len(score_within_limits(play, range(10), True).episodes) == episodes


@pytest.mark.slow
def test_ppo_learns_to_draw_where_it_cannot_see_the_time():
    blind = {
        "class_path": gym.wrappers.TransformObservation,
        "init_args": {"func": partial(np.multiply, np.float32([1, 0])), "observation_space": None},
    }
    model, env = (
        rl.PPO(limits=WEAR, hidden_sizes=[16], lr=3e-3, gamma=0.995),
        rl.EnvConfig(Motor, 8, {}, [blind]),
    )
    pace = {"total_steps": 16_000, "steps_per_round": 512, "batch_size": 256}
    run = runs.train(model, env, callbacks=[rl.Evaluator(16_000)], **pace)
    policy, curves = rl.load_policy(run / "last.ckpt"), runs.curves(run)
    # The best is fast when cool, and fast with chance 0.46 when hot. Its price is about 1.
    assert not policy.deterministic
    assert policy.probabilities([0, 0])[1] > 0.9
    assert policy.probabilities([1, 0])[1] == pytest.approx(0.45, abs=0.08)
    assert curves["train/multiplier_wear"][-1][1] == pytest.approx(1, abs=0.5)
    assert {"episode/wear", "eval/wear", "train/cost_wear"} <= curves.keys()


@pytest.mark.slow
def test_iql_keeps_a_limit_from_logs_alone():
    logs = logs_of(0.5, 0.5, 200, 0)
    model = small_iql(limits={"wear": 0.5}, lr=5e-3, gamma=0.95)
    given = {"dataset": logs, "total_steps": None, "total_updates": 1280, "batch_size": 128}
    total, wear = exact_score(
        rl.load_policy(runs.train(model, None, **given | SPACES) / "last.ckpt")
    )
    # The logs earn 18.6 at a wear of 1.5, and with no limit it would be 30 at 8.
    assert total > 20.5
    assert wear <= 0.5


def test_sac_learns_the_value_of_each_cost_for_each_discrete_action():
    class Dear(Toll):
        action_space = gym.spaces.Tuple((gym.spaces.Discrete(2), gym.spaces.Box(-1, 1, (1,))))

        def step(self, action):
            info = {"a": 3.0 * action[0], "b": 1.0 - action[0]}
            return np.float32([0]), 0.0, True, False, info

    model = small_sac(limits={"a": 9, "b": 9}, lr=1e-2)
    runs.train(model, Dear, total_steps=320)
    outputs = model.cost_critics(torch.zeros(1, 1), torch.zeros(1, 1)).mean(dim=0).view(2, 2)
    units = np.array([(x.size, x.baseline) for x in model.multipliers.scales]).T
    costs = outputs.detach().numpy() * units[0] + units[1]
    assert costs == pytest.approx(np.array([[0, 1], [3, 0]]), abs=0.25)


@pytest.mark.parametrize("limit", [9, 10])
def test_only_a_policy_within_the_limit_is_the_best_or_ends_the_run(limit, caplog):
    evaluator = rl.Evaluator(16, 2, stop_at=0, deterministic=True)
    run = runs.train(small_ppo(limits={"cost": limit}), Toll, total_steps=32, callbacks=[evaluator])
    is_kept = limit == 10
    assert (run / "best.ckpt").exists() is is_kept
    assert runs.clock(run)["steps"] == (16 if is_kept else 32)
    assert ("cost is 10 an episode, above 9" in caplog.text) is not is_kept


def test_a_recording_has_the_costs():
    run = runs.train(small_ppo(limits={"cost": 20}), Toll, total_steps=16)
    assert rl.load_policy(run / "last.ckpt").record("a.npz", [0]).details["cost"] == 10
    assert np.load("a.npz")["cost"].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("name", LIMITED)
def test_a_stopped_run_continues_as_the_same_run(name):
    train_limited(name, "stopped", runs.StopAfter(6))
    runs.assert_same_run(train_limited(name, "straight"), train_limited(name, "stopped"))
    assert runs.checkpoint("stopped")["state_dict"]["multipliers.values"] > 0


@runs.traced
def test_compiled_updates_follow_the_multipliers():
    eager, compiled = (
        runs.checkpoint(train_limited("sac", str(x), compile=x, optimizer="sgd"))["state_dict"]
        for x in (False, True)
    )
    torch.testing.assert_close(compiled, eager, atol=1e-4, rtol=1e-3)


@pytest.mark.slow
def test_two_ranks_agree_and_resume_exactly():
    runs.run_program("-m", "tests.support.limited", program=[sys.executable])
    for name in ("ppo", "iql"):
        runs.assert_same_run(f"{name}/straight", f"{name}/stopped")
        first, second = (json.loads(Path(f"{name}/rank{k}.json").read_text()) for k in (0, 1))
        assert first["weights"] == second["weights"]
