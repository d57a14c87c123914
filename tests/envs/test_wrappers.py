"""The wrappers for pixels, history, rewards and starts."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import AtariPreprocessing, TransformObservation
from numpy.testing import assert_equal

import lightning_rl as rl
from lightning_rl.envs.building.inspection import read_spaces
from lightning_rl.envs.building.make import make_env
from lightning_rl.envs.runners.checked_env import CheckedEnv
from tests.support import runs, tiny_envs
from tests.support.algorithms import small_dqn
from tests.support.tiny_envs import Film, pixels, wrapper


class Shows(gym.Env):
    """Shows `frames` in turn through one reused array, and pays the step's number."""

    action_space = spaces.MultiDiscrete([3, 2])

    def __init__(self, frames, infos=None):
        self.frames, self.infos = np.array(frames, np.uint8), infos or {}
        self.observation_space, self.array = pixels(*self.frames.shape[1:]), self.frames[0].copy()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.actions = -1, []
        obs, *_, info = self.step(None)
        return obs, info

    def step(self, action):
        self.time += 1
        self.array[:] = self.frames[self.time]
        self.actions += [] if action is None else [tuple(action)]
        ends = self.time == len(self.frames) - 1
        return self.array, float(self.time), ends, False, dict(self.infos.get(self.time, {}))


def counting(length, infos=None):
    return Shows([[[i + 1]] for i in range(length)], infos)


def seen(env, steps, action=(1, 1)):
    observations = [env.reset(seed=0)[0], *(env.step(np.array(action))[0] for _ in range(steps))]
    assert all(env.observation_space.contains(obs) for obs in observations)
    return observations


def flat(observations):
    return [np.ravel(obs).tolist() for obs in observations]


def test_crop_grey_and_resize_compose_inside_a_dict():
    image = np.full((6, 5, 3), 255)
    image[2:, 1:] = 0
    image[2:4, 1:3], image[4, 3] = (100, 0, 0), (0, 200, 0)
    env = rl.CopyObservation(Shows([image]), ["raw", "small"])
    env = rl.Crop(env, top=2, left=1, key="small")
    env = rl.Resize(rl.Grey(env, [0.21, 0.72, 0.07], key="small"), 2, key="small")
    (obs,) = seen(env, 0)
    assert_equal(obs, {"raw": image, "small": [[21, 0], [0, 144 // 4]]})


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [[1, 1, 1], [1, 1, 2], [1, 2, 3], [2, 3, 4], [3, 4, 5]]),
        ({"padding": "zeros"}, [[0, 0, 1], [0, 1, 2], [1, 2, 3], [2, 3, 4], [3, 4, 5]]),
        ({"dilation": 2}, [[1, 1, 1], [1, 1, 2], [1, 1, 3], [1, 2, 4], [1, 3, 5]]),
        ({"refill_on": ["round"]}, [[1, 1, 1], [1, 1, 2], [1, 2, 3], [4, 4, 4], [4, 4, 5]]),
    ],
)
def test_a_stack_holds_the_past_of_this_episode_alone(settings, expected):
    env = rl.FrameStack(counting(5, {3: {"round": True}}), 3, **settings)
    assert flat(seen(env, 4)) == flat(seen(env, 4)) == expected


def test_a_difference_keeps_its_sign_in_one_byte():
    env = rl.FrameDifference(Shows([[[0, 255, 9]], [[255, 0, 9]]]))
    assert flat(seen(env, 1)) == [[128, 128, 128], [255, 0, 128]]
    floats = TransformObservation(env.env, np.float32, spaces.Box(0, 255, (1, 3)))
    assert flat(seen(rl.FrameDifference(floats), 1)) == [[0, 0, 0], [255, -255, 0]]


@pytest.mark.parametrize(("padding", "idle"), [("zeros", [0] * 5), ("first", [1, 0, 0, 1, 0])])
def test_an_action_stack_shows_only_earlier_actions_and_refills(padding, idle):
    env = rl.ActionStack(counting(4, {3: {"round": True}}), 2, padding, refill_on=["round"])
    taken = [0, 0, 1, 0, 1]
    stacks = [obs["action"].tolist() for obs in seen(env, 3, action=(2, 1))]
    assert stacks == [[idle, idle], [idle, taken], [taken, taken], [idle, idle]]


def test_a_skip_holds_the_action_adds_rewards_and_pools_its_last_two_frames():
    frames = [[[0, 0]], [[9, 9]], [[5, 0]], [[0, 6]], [[1, 1]]]
    infos = {1: {"learning_reward": 0.5, "round_done": True, "reward_components": {"a": 1}}}
    env = rl.FrameSkip(Shows(frames, infos | {3: {"reward_components": {"a": 2}}}), 3, True)
    env.reset()
    obs, reward, terminated, _, info = env.step((2, 1))
    assert (obs.tolist(), reward, terminated) == ([[5, 6]], 1 + 2 + 3, False)
    assert info == {
        "learning_reward": 0.5 + 2 + 3,
        "round_done": True,
        "reward_components": {"a": 3},
    }
    obs, reward, terminated, *_ = env.step((0, 0))
    assert (obs.tolist(), reward, terminated) == ([[1, 1]], 4, True)
    assert env.unwrapped.actions == [(2, 1)] * 3 + [(0, 0)]


def test_clipping_and_lost_lives_change_what_is_learned_and_not_what_is_logged():
    lives = {time: {"lives": 3 - time // 2} for time in range(5)}
    wrappers = [rl.LifeLoss, wrapper(rl.ClipReward, limit=3), wrapper(rl.ScaleReward, divisor=2)]
    env = CheckedEnv(rl.EnvConfig(factory=lambda: counting(5, lives), wrappers=wrappers))
    env.reset(0)
    steps = [env.step([0, 0]) for _ in range(4)]
    assert [step.reward for step in steps] == [0.5, 1, 1.5, 1.5]
    assert [step.terminated for step in steps] == [False, True, False, True]
    assert [step.episode and step.episode.total for step in steps] == [None] * 3 + [10]


def test_a_vector_reward_may_be_a_list():
    env = gym.wrappers.TransformReward(counting(9), lambda reward: [reward, -1.0])
    env = rl.ScaleReward(rl.FrameSkip(rl.ScaleReward(env, 2), 2), 2)
    env.reset()
    _, reward, *_, info = env.step((0, 0))
    assert_equal((reward, info["learning_reward"]), ([3, -2], [0.75, -0.5]))


def test_noops_follow_the_seed_and_count_towards_the_games_return():
    env = CheckedEnv(
        rl.EnvConfig(factory=lambda: counting(9), wrappers=[wrapper(rl.NoopStart, max_noops=3)])
    )
    starts = {}
    for seed in [*range(20), *range(20)]:
        env.reset(seed)
        assert starts.setdefault(seed, env.view.obs.item()) == env.view.obs.item()
        assert env.step([1, 1]).reward == starts[seed]
        assert env.rewards == sum(range(starts[seed] + 1))
    assert set(starts.values()) == {1, 2, 3, 4}


def test_random_starts_are_for_training_only():
    starts = wrapper(rl.RandomStart, starts=[[], [[1, 2], [0, 1]]]) | {"training_only": True}
    env = rl.EnvConfig(factory=Film, kwargs={"lengths": [5]}, wrappers=[starts])
    run = runs.train(small_dqn(), env, total_steps=64)
    assert {(row["return"], row["length"]) for row in runs.episodes(run)} == {(5, 5), (2, 2)}
    assert rl.load_policy(run / "last.ckpt").score(range(8)).lengths == [5] * 8


def test_one_button_offers_each_branchs_actions_alone():
    env = rl.OneButton(counting(9, {0: {"action_mask": [1, 0, 1, 1, 1]}}))
    assert env.reset()[1]["action_mask"].tolist() == [True, False, True, True]
    for action in range(env.action_space.n):
        env.step(action)
    assert env.unwrapped.actions == [(0, 0), (1, 0), (2, 0), (0, 1)]


@pytest.mark.parametrize(
    ("wrappers", "message"),
    [
        ([wrapper(rl.Crop, top=8, bottom=8)], "leaves nothing of a 16x16"),
        ([rl.Grey], "needs an RGB image"),
        ([wrapper(rl.Resize, size=[1, 2, 3])], r"\[height, width\]"),
        ([wrapper(rl.FrameStack, depth=0)], "depth"),
        ([rl.ActionStack, rl.FrameStack], "Name one of its entries with key"),
        ([rl.ActionStack, wrapper(rl.Resize, key="frames")], "Did you mean 'frame'"),
        ([wrapper(rl.RandomStart, starts=[[[2, 1]]])], "action 2 is not in"),
        ([wrapper(rl.FrameStack) | {"training_only": True}], "change the spaces"),
        ([rl.Atari], "needs an Atari game"),
    ],
)
def test_a_wrapper_that_does_not_fit_is_refused_with_the_reason(wrappers, message):
    with pytest.raises(rl.UsageError, match=message):
        read_spaces(rl.EnvConfig(factory=tiny_envs.Film, wrappers=wrappers))


def test_the_atari_preset_shows_what_gymnasiums_preprocessing_does():
    pytest.importorskip("ale_py")
    preset = wrapper(rl.Atari, max_noops=0, stack=None)
    ours = make_env(
        rl.EnvConfig("ALE/Breakout-v5", kwargs={"obs_type": "grayscale"}, wrappers=[preset])
    )
    theirs = AtariPreprocessing(gym.make("ALE/Breakout-v5", frameskip=1), noop_max=0)
    assert_equal(ours.reset(seed=3)[0], theirs.reset(seed=3)[0])
    lost_lives = 0
    for action in np.random.default_rng(0).integers(4, size=100):
        *mine, info = ours.step(action)
        assert_equal(mine, list(theirs.step(action)[:4]))
        lost_lives += info.get("learning_terminated", False)
    assert lost_lives == 5 - info["lives"] > 0


def test_an_episode_that_reaches_no_new_high_is_cut_off():
    class Climb(tiny_envs.Tiny):
        def info(self):
            return {"height": [0, 1, 2, 1, 2, 3, 0, 3, 2, 9][self.time]}

    env = rl.StallLimit(Climb(), "height", steps=3)
    env.reset()
    assert [env.step(0)[3] for _ in range(8)] == [False] * 7 + [True]
    with pytest.raises(ValueError, match="height"):
        rl.StallLimit(env, "hight", steps=3).step(0)
