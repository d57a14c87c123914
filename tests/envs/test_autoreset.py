"""A batched simulator that breaks its mode's rules is stopped, and one that keeps them trains."""

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.wrappers.vector import DictInfoToList

import lightning_rl as rl
from tests.support import runs, tiny_envs
from tests.support.algorithms import small_dqn
from tests.support.batched import Loops, Spoilt, synced


def collected(factory, seed=0, steps=96, wrappers=()):
    """Return the run's folder and all that it stored."""
    buffer = rl.PrioritizedReplayBuffer(500)
    env = rl.EnvConfig(factory=factory, num_envs=4, wrappers=list(wrappers))
    settings = {"total_steps": steps, "warmup_steps": 400, "buffer": buffer, "seed": seed}
    return runs.train(small_dqn(n_step=1), env, **settings), buffer.get(np.arange(len(buffer)))


class Clock(VectorEnv):
    """Shows the time, and pays 1 as its fifth step ends the episode. It names no mode."""

    single_observation_space, single_action_space = spaces.Box(0, 5, (1,)), spaces.Discrete(2)

    def __init__(self, num_envs, same_step=True, key=None):
        self.num_envs, self.same_step, self.key = num_envs, same_step, key

    def reset(self, *, seed=None, options=None):
        self.time = np.zeros((self.num_envs, 1), np.float32)
        return self.time, {}

    def step(self, actions):
        last = (self.time + 1) % 6
        ended = last[:, 0] == 5
        self.time = last % 5 if self.same_step else last
        info = {self.key: last} if self.key and ended.any() else {}
        return self.time, 1.0 * ended, np.zeros_like(ended), ended, info


@pytest.mark.parametrize("key", ["final_obs", "final_observation", "terminal_observation", None])
def test_an_undeclared_reset_in_the_same_step_is_stopped(key):
    with pytest.raises(rl.RunError, match=r"Set its metadata\['autoreset_mode'\]"):
        collected(lambda num_envs: Clock(num_envs, key=key))


def test_an_undeclared_reset_in_the_next_step_trains():
    run, _ = collected(lambda num_envs: Clock(num_envs, same_step=False))
    assert {(x["length"], x["return"]) for x in runs.episodes(run)} == {(5, 1)}


class Careful(Clock):
    """Declares its mode as ALE does, in the `metadata` that it shares with every other class."""

    def __init__(self, num_envs):
        super().__init__(num_envs, key="final_obs")
        self.metadata["autoreset_mode"] = AutoresetMode.SAME_STEP


def test_one_simulators_mode_is_not_taken_for_anothers(monkeypatch):
    monkeypatch.setattr(VectorEnv, "metadata", {"autoreset_mode": AutoresetMode.NEXT_STEP})
    for factory in (Careful, lambda num_envs: Clock(num_envs, same_step=False)):
        assert {x["length"] for x in runs.episodes(collected(factory)[0])} == {5}
    with pytest.raises(rl.RunError, match=r"Set its metadata\['autoreset_mode'\]"):
        collected(lambda num_envs: Clock(num_envs))


def declared_clock(num_envs, key="final_obs"):
    (env := Clock(num_envs, key=key)).metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
    return env


@pytest.mark.parametrize("as_list", [False, True])
@pytest.mark.parametrize("key", ["final_obs", "final_observation", "terminal_observation"])
def test_the_last_observation_is_found_under_each_librarys_name(key, as_list):
    run, stored = collected(
        lambda num_envs: declared_clock(num_envs, key), wrappers=[DictInfoToList] * as_list
    )
    assert {x["length"] for x in runs.episodes(run)} == {5}
    np.testing.assert_equal(stored.next_obs, stored.obs + 1)


@pytest.mark.parametrize("form", ["objects", "flagged", "unflagged"])
def test_only_truncated_rows_need_a_last_observation(form):
    def keep_only_those(result):
        cut, info = result[3] & ~result[2], result[4]
        info["final_obs"][~cut] = np.nan
        if form == "objects":
            info["final_obs"] = [
                x if y else None for x, y in zip(info["final_obs"], cut, strict=True)
            ]
        elif form == "flagged":
            info["_final_obs"] = cut

    _, stored = collected(lambda num_envs: Spoilt(Loops(num_envs, "SameStep"), keep_only_those))
    going_on = stored.discount > 0
    np.testing.assert_equal(stored.next_obs[going_on], stored.obs[going_on])


def test_a_truncated_row_that_is_not_flagged_is_an_error():
    def unflag(result):
        result[4]["_final_obs"] = np.zeros(4, bool)

    with pytest.raises(rl.RunError, match=r"must come with info\['final_obs'\]"):
        collected(lambda num_envs: Spoilt(Loops(num_envs, "SameStep"), unflag))


class Changed(VectorWrapper):
    def __init__(self, env, change, changes_last):
        super().__init__(env)
        self.change, self.changes_last = change, changes_last

    def reset(self, **kwargs):
        obs, info = self.env.reset(**kwargs)
        return self.change(obs), info

    def step(self, actions):
        obs, *rest, info = self.env.step(actions)
        if self.changes_last and "final_obs" in info:
            info["final_obs"] = self.change(info["final_obs"])
        return self.change(obs), *rest, dict(info)


def at_least_two(obs):
    return np.maximum(obs, 2)


@pytest.mark.parametrize("change", [np.negative, at_least_two])
def test_a_wrapper_must_change_the_last_observation_as_it_does_the_others(change):
    _, stored = collected(lambda num_envs: Changed(declared_clock(num_envs), change, True))
    assert set(stored.next_obs[:, 0]) == set(change(np.arange(1, 6)))
    with pytest.raises(rl.RunError, match="the wrapper Changed changes observations, but passes"):
        collected(declared_clock, wrappers=[lambda env: Changed(env, change, False)])


def test_so_must_one_around_gymnasiums_copies():
    def flipped(num_envs):
        env = synced(num_envs, tiny_envs.TwoLoops, "SameStep", limit=3)
        return Changed(env, lambda obs: 1 - obs, False)

    with pytest.raises(rl.RunError, match="the wrapper Changed changes observations"):
        collected(flipped)


class Deaf(Loops):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)


class Careless(Loops):
    def reset(self, *, seed=None, options=None):
        self.asked = options and options["reset_mask"]
        return super().reset(seed=seed)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("cls", [Deaf, Careless])
def test_a_reset_that_ignores_its_mask_is_refused(cls, seed):
    with pytest.raises(rl.RunError, match=r"changed rows that options\['reset_mask'\] leaves out"):
        collected(lambda num_envs: cls(num_envs, "Disabled"), seed)


def test_a_sensors_noise_is_no_reset():
    def noisy(obs):
        return obs + np.random.normal(0, 0.01, obs.shape)

    run, _ = collected(lambda num_envs: Changed(Loops(num_envs, "Disabled"), noisy, False))
    assert max(x["length"] for x in runs.episodes(run)) == 5
