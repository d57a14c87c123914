"""Stacks come back from replay as the agent saw them, and each frame is kept once."""

import io

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_equal

import lightning_rl as rl
from lightning_rl.core import nested
from lightning_rl.system import ram
from tests.support import runs
from tests.support.algorithms import small_dqn
from tests.support.tiny_envs import Film, wrapper


class Seen(rl.Listener):
    """Compares all of replay with what was acted on, after every round."""

    def __init__(self):
        self.pieces, self.compared = [], 0

    def on_steps(self, trainer, steps):
        self.pieces.append((steps.obs, steps.next_obs))
        buffer, seen = trainer.datamodule.buffer, nested.join(self.pieces, np.concatenate)
        added = len(nested.leaves(seen)[0])
        for batch in (buffer.get(range(added - len(buffer), added)), buffer.sample(2)):
            expected = nested.map_leaves(lambda x: x[batch.index], seen)  # noqa: B023
            assert_equal((batch.obs, batch.next_obs), expected)
            self.compared += len(batch.index)


@pytest.mark.parametrize(
    "wrappers",
    [
        [rl.FrameStack],
        [wrapper(rl.FrameStack, dilation=2, padding="zeros")],
        [rl.ActionStack, wrapper(rl.FrameStack, key="frame")],
        [wrapper("gymnasium.wrappers.FrameStackObservation", stack_size=4)],
    ],
    ids=["plain", "dilated", "in_a_dict", "gymnasiums"],
)
@pytest.mark.parametrize("num_envs", [1, 3])
def test_stacks_survive_episode_starts_and_the_rings_wrap(wrappers, num_envs):
    seen, buffer = Seen(), rl.PrioritizedReplayBuffer(16)
    env = rl.EnvConfig(factory=Film, num_envs=num_envs, wrappers=wrappers)
    pace = {"warmup_steps": 9, "steps_per_round": 3, "updates_per_round": 1, "batch_size": 2}
    runs.train(small_dqn(n_step=1), env, buffer=buffer, callbacks=[seen], total_steps=240, **pace)
    assert seen.compared > 1000
    assert buffer.state_dict()["arrays"]["states"].shape[1] < 16 * 16


def stream(num_envs, steps, distinct=2**31, seed=0):
    """Yield stacks [N, 4, 16, 16] of frames that are drawn from `distinct` ones."""
    numbers = np.random.default_rng(seed).integers(distinct, size=(num_envs, steps + 4), dtype="i")
    frames = np.tile(numbers[..., None], 64).view(np.uint8).reshape(num_envs, -1, 16, 16)
    for t in range(steps):
        yield frames[:, t : t + 4], frames[:, t + 1 : t + 5]


def add(buffer, obs, next_obs):
    no = np.zeros(len(obs), bool)
    buffer.add(obs, np.zeros(len(obs), int), np.zeros(len(obs)), next_obs, no, no)


def test_a_full_buffer_keeps_about_one_frame_a_transition_however_long_it_runs():
    buffer = rl.PrioritizedReplayBuffer(1000)
    for obs, next_obs in stream(4, 1500):
        add(buffer, obs, next_obs)
    assert 1000 <= frame_bytes(buffer) / 16**2 <= 1000 + 2 * 64


def frame_bytes(buffer):
    return sum(x.nbytes for name, x in buffer.state_dict()["arrays"].items() if "block" in name)


@pytest.mark.parametrize(("noisy_rows", "most"), [(1, 0.1), (64, 1.02)], ids=["sprite", "noise"])
@pytest.mark.parametrize("stacked", [False, True])
def test_compressed_frames_come_back_whole_after_a_wrap_and_a_save(noisy_rows, most, stacked):
    rng = np.random.default_rng(0)
    frames = np.tile(rng.integers(256, size=(64, 64), dtype=np.uint8), (1504, 1, 1))
    frames[:, :noisy_rows] = rng.integers(256, size=(1504, noisy_rows, 64))
    seen = np.stack([frames[t : t + 4] for t in range(1501)]) if stacked else frames
    buffer, again = rl.PrioritizedReplayBuffer(1000), rl.PrioritizedReplayBuffer(1000)
    for t in range(1500):
        add(buffer, seen[t : t + 1], seen[t + 1 : t + 2])
    assert frame_bytes(buffer) <= most * (1000 + 2 * 64) * 64**2
    again.load_state_dict(buffer.state_dict())
    batch = again.get(range(500, 1500))
    assert_equal((batch.obs, batch.next_obs), (seen[500:1500], seen[501:1501]))


def test_frames_that_do_not_compress_are_counted_by_the_memory_check(monkeypatch):
    monkeypatch.setattr(ram, "limit_bytes", lambda: 10**8)
    noise = np.random.default_rng(0).integers(256, size=(2049, 64, 64), dtype=np.uint8)
    plain = np.zeros_like(noise)
    plain[:, 0, :8] = noise[:, 0, :8]
    add(rl.PrioritizedReplayBuffer(100_000), plain[:-1], plain[1:])
    with pytest.raises(rl.UsageError, match=r"capacity=100000 needs 0\.4 GB"):
        add(rl.PrioritizedReplayBuffer(100_000), noise[:-1], noise[1:])


@settings(max_examples=25)
@given(
    capacity=st.integers(3, 150),
    num_envs=st.integers(1, 3),
    distinct=st.sampled_from([1, 5, 200, 2**31]),
    saved_at=st.integers(0, 119),
)
def test_recurring_frames_and_a_save_at_any_time_change_nothing(
    capacity, num_envs, distinct, saved_at
):
    buffer, seen = rl.PrioritizedReplayBuffer(capacity), []
    for t, pair in enumerate(stream(num_envs, 120, distinct)):
        add(buffer, *pair)
        seen += zip(*pair, strict=True)
        if t == saved_at:
            buffer.save(file := io.BytesIO())
            (buffer := rl.PrioritizedReplayBuffer(capacity)).load(file)
        oldest = buffer[0]
        assert_equal((oldest.obs, oldest.next_obs), seen[-len(buffer)])
    batch = buffer.get(range(len(seen) - len(buffer), len(seen)))
    assert_equal(list(zip(batch.obs, batch.next_obs, strict=True)), seen[-len(buffer) :])
