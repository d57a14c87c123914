"""How much resident memory 10^5 and 10^6 Atari transitions with a stack of 4 add to a process.

    python benchmarks/replay_memory.py

Real Pong frames are played in a loop. Each gets a running number in its first pixels, so that no
two are equal: the worst case for a buffer that matches frames by content. It needs 8 GB.
"""

import numpy as np

import lightning_rl as rl
from lightning_rl.envs.make import make_env
from lightning_rl.memory import resident_bytes

CAPACITY, NUM_ENVS, EPISODE_STEPS = 1_000_000, 8, 900  # Random play loses Pong in about 900.


def pong_frames() -> np.ndarray:
    preset = {"class_path": rl.Atari, "init_args": {"stack": None}}
    env = make_env(rl.EnvConfig("ALE/Pong-v5", wrappers=[preset]))
    env.reset(seed=0)
    return np.array([env.step(step % 6)[0] for step in range(500)])


def fill(buffer: rl.PrioritizedReplayBuffer, frames: np.ndarray, ticks: range) -> None:
    def stacks(first: int, newest: int) -> np.ndarray:
        times = np.maximum(np.arange(newest - 3, newest + 1), first)
        stack = np.repeat(frames[None, times % len(frames)], NUM_ENVS, axis=0)
        numbers = (first + times) * NUM_ENVS + np.arange(NUM_ENVS)[:, None]
        stack[:, :, 0, :8] = numbers[..., None].view(np.uint8)
        return stack

    zeros, no = np.zeros(NUM_ENVS, int), np.zeros(NUM_ENVS, bool)
    for tick in ticks:
        first, ends = tick - tick % EPISODE_STEPS, no | ((tick + 1) % EPISODE_STEPS == 0)
        buffer.add(stacks(first, tick), zeros, zeros, stacks(first, tick + 1), ends, no)
    batch = buffer.sample(32)
    assert (batch.obs[:, 1:] == batch.next_obs[:, :-1]).all()


def main() -> None:
    frames = pong_frames()
    fill(rl.PrioritizedReplayBuffer(100), frames, range(20))  # Loads the compiled kernels.
    before, buffer, done = resident_bytes(), rl.PrioritizedReplayBuffer(CAPACITY), 0
    for added in (CAPACITY // 10, CAPACITY, CAPACITY + CAPACITY // 5):
        fill(buffer, frames, range(done // NUM_ENVS, added // NUM_ENVS))
        done, growth = added, resident_bytes() - before
        print(f"{added:>9,} added: {growth / 1e9:.3f} GB, {growth / len(buffer):,.0f} bytes each")


if __name__ == "__main__":
    main()
