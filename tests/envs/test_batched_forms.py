"""The forms in which batched simulators give their infos, masks and scores."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper

import lightning_rl as rl
from tests.support import runs, tiny_envs
from tests.support.algorithms import small_dqn, small_ppo
from tests.support.batched import Loops, Spoilt


def collected(factory, steps=48, num_envs=2, seed=0, **env):
    """Return the run's folder and all that it stored."""
    buffer = rl.PrioritizedReplayBuffer(2000)
    config = rl.EnvConfig(factory, num_envs, **env)
    settings = {"total_steps": steps, "warmup_steps": 2000, "buffer": buffer, "seed": seed}
    run = runs.train(small_dqn(n_step=1, epsilon=1), config, **settings)
    return run, buffer.get(np.arange(len(buffer)))


class Paid(tiny_envs.Tiny):
    def __init__(self, pay):
        super().__init__(limit=3)
        self.pay = pay

    def info(self):
        return {"learning_reward": self.pay, "reward_components": {"pay": self.pay}}


class Listed(VectorWrapper):
    def step(self, actions):
        infos = [Paid(0).info(), Paid(0.75).info()]
        return *self.env.step(actions)[:4], infos


@pytest.mark.parametrize(
    "factory",
    [
        lambda: Listed(SyncVectorEnv([lambda: tiny_envs.Tiny(limit=3)] * 2)),
        lambda: SyncVectorEnv([lambda: Paid(0), lambda: Paid(0.75)]),
        lambda: SyncVectorEnv([lambda: Paid(0), lambda: Paid(0.75)], autoreset_mode="SameStep"),
        lambda: AsyncVectorEnv([lambda: Paid(False), lambda: Paid(0.75)]),
    ],
    ids=["list", "sync", "same_step", "async"],
)
def test_a_whole_number_in_the_first_row_does_not_round_the_others(factory):
    run, stored = collected(factory)
    assert set(stored.reward) == {0, 0.75}
    assert {x["reward_pay"] for x in runs.episodes(run)} == {0, 2.25}


def test_a_final_info_with_a_mapping_for_each_row_is_read():
    def report(result):
        ended = result[2] | result[3]
        result[4]["final_info"] = np.array([{"learning_reward": 7} if x else None for x in ended])

    _, stored = collected(lambda num_envs: Spoilt(Loops(num_envs, "SameStep"), report))
    assert set(stored.reward[4:][stored.discount[4:] == 0]) == {7}


def test_a_bfloat16_tensor_in_info_is_read():
    def report(result):
        result[4]["learning_reward"] = torch.full((2,), 0.75, dtype=torch.bfloat16)

    _, stored = collected(lambda num_envs: Spoilt(Loops(num_envs), report))
    assert set(stored.reward[4:]) == {0.75}
    _, stored = collected(lambda: Paid(torch.tensor(0.75, dtype=torch.bfloat16)))
    assert set(stored.reward) == {0.75}


class OwnDice(tiny_envs.Tiny):
    def __init__(self):
        super().__init__(limit=3)
        self.dice = np.random.default_rng()

    def move(self, action):
        return self.dice.random(), False


@pytest.mark.parametrize("base", [SyncVectorEnv, type("Subclass", (SyncVectorEnv,), {})])
def test_gymnasiums_batch_and_its_subclasses_follow_the_seed(base):
    first, again, other = (
        collected(lambda: base([OwnDice] * 2), seed=seed)[1].reward.tolist() for seed in (0, 0, 1)
    )
    assert first == again != other
    assert len(set(first)) == len(first)


BRANCHES = [np.array([1, 1, 0]), np.array([1, 1])]


class ListedButtons(tiny_envs.Buttons):
    def info(self):
        return {"action_mask": BRANCHES}


class AskedButtons(tiny_envs.Buttons):
    def info(self):
        return {}

    def action_masks(self):
        return BRANCHES


class Masked(VectorWrapper):
    def __init__(self, info):
        super().__init__(SyncVectorEnv([tiny_envs.Buttons] * 2))
        self.info = info

    def reset(self, **kwargs):
        return self.env.reset(**kwargs)[0], self.info

    def step(self, actions):
        return *self.env.step(actions)[:4], self.info


@pytest.mark.parametrize(
    "factory",
    [
        ListedButtons,
        AskedButtons,
        lambda: SyncVectorEnv([ListedButtons] * 2),
        lambda: AsyncVectorEnv([AskedButtons] * 2),
        lambda: Masked({"action_mask": [np.array([x, x]) for x in BRANCHES]}),
        lambda: Masked({"action_mask": (BRANCHES, BRANCHES)}),
        lambda: Masked({"action_masks": np.array([np.concatenate(BRANCHES)] * 2)}),
    ],
    ids=["single", "method", "sync", "async", "by_branch", "by_row", "plural"],
)
def test_a_mask_with_branches_of_unequal_lengths_is_obeyed(factory):
    run = runs.train(small_ppo(epochs=1), factory, total_steps=64)
    assert {x["return"] for x in runs.episodes(run)} == {0, 1}  # The masked action pays 5.


def assert_scores_of_whole_games(run, stored):
    """Asterix pays 50 at a time, and has three lives."""
    returns = [x["return"] for x in runs.episodes(run)]
    assert max(returns) >= 50 and not any(x % 50 for x in returns)
    assert stored.reward.max() == 1
    assert (stored.discount == 0).sum() >= 3 * len(returns)


@pytest.mark.slow
def test_envpools_atari_keeps_the_games_scores():
    pytest.importorskip("envpool")
    kwargs = {"reward_clip": True, "episodic_life": True, "num_threads": 1}
    assert_scores_of_whole_games(
        *collected("envpool/Asterix-v5", 900, kwargs=kwargs, vectorized=True)
    )


@pytest.mark.slow
def test_ales_games_from_a_factory_keep_their_scores_or_are_refused():
    ale_py = pytest.importorskip("ale_py")
    assert_scores_of_whole_games(
        *collected(lambda: gym.make_vec("ALE/Asterix-v5", 2, episodic_life=True), 900)
    )
    with pytest.raises(rl.UsageError, match=r"Make it with gymnasium\.make_vec"):
        collected(lambda: ale_py.AtariVectorEnv("asterix", 2))


def test_bsuites_ids_report_what_its_settings_do():
    pytest.importorskip("bsuite")
    by_setting, _ = collected("deep_sea/0", 64)
    by_id, _ = collected("bsuite/deep_sea-v0", 64, kwargs={"size": 10})
    assert runs.episodes(by_id) == runs.episodes(by_setting)
    assert runs.episodes(by_id)[0]["bsuite_total_bad_episodes"] == 1
    cut, _ = collected("bsuite/catch-v0", kwargs={"max_episode_steps": 3})
    assert {x["length"] for x in runs.episodes(cut)} == {3}
