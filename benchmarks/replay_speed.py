"""One add, sample and priority update on a full buffer, for `speed.py`."""

import statistics
import time
from collections.abc import Callable

import cpprb
import numpy as np

import lightning_rl as rl
from lightning_rl.system.text import aligned

CYCLES, TURNS = 500, 10
Cycle = Callable[[int, int], None]


class Data:
    def __init__(self, capacity: int) -> None:
        rng = np.random.default_rng(0)
        self.obs = rng.standard_normal((capacity + 1, 4), dtype=np.float32)
        self.action, self.reward = rng.integers(2, size=capacity), rng.random(capacity, np.float32)
        self.done, self.errors = np.zeros(capacity, bool), rng.random(capacity)


def our_cycle(capacity: int) -> Cycle:
    data, buffer = Data(capacity), rl.PrioritizedReplayBuffer(capacity, seed=0)
    obs, action, reward, done, errors = vars(data).values()
    for start in range(0, capacity, 10_000):
        now, later = slice(start, start + 10_000), slice(start + 1, start + 10_001)
        buffer.extend(rl.Steps(obs[now], action[now], reward[now], obs[later], *[done[now]] * 2), 1)
    buffer.update_priorities(np.arange(capacity), errors)

    def cycle(i: int, batch_size: int) -> None:
        now = slice(i, i + 1)
        buffer.add(obs[now], action[now], reward[now], obs[i + 1 : i + 2], done[now], done[now])
        buffer.update_priorities(buffer.sample(batch_size).index, errors[i : i + batch_size])

    return cycle


def their_cycle(capacity: int) -> Cycle:
    obs, action, reward, done, errors = vars(Data(capacity)).values()
    fields = {"obs": {"shape": 4}, "act": {"dtype": np.int64}, "rew": {}, "done": {}}
    buffer = cpprb.PrioritizedReplayBuffer(capacity, fields | {"next_obs": {"shape": 4}})
    buffer.add(obs=obs[:-1], act=action, rew=reward, next_obs=obs[1:], done=done)
    buffer.update_priorities(np.arange(capacity), errors)

    def cycle(i: int, batch_size: int) -> None:
        buffer.add(obs=obs[i], act=action[i], rew=reward[i], next_obs=obs[i + 1], done=done[i])
        index = buffer.sample(batch_size, 0.4)["indexes"]
        buffer.update_priorities(index, errors[i : i + batch_size])

    return cycle


def compare_replay(repeats: int) -> None:
    cycles = [their_cycle(10**6), our_cycle(10**6), our_cycle(10**7)]
    rows: list[tuple[object, ...]] = [
        ("batch", "cpprb, 10^6", "ours, 10^6", "ours, 10^7", "x cpprb", "10^7 / 10^6")
    ]
    done = 0
    for batch_size in (32, 256):
        seconds = np.zeros((repeats + 1, len(cycles)))  # The first repeat warms up.
        for repeat, _, side in np.ndindex(repeats + 1, TURNS, len(cycles)):
            started = time.perf_counter()
            for i in range(done, done + CYCLES):
                cycles[side](i, batch_size)
            seconds[repeat, side] += time.perf_counter() - started
            done += CYCLES * (side == len(cycles) - 1)
        theirs, ours, large = seconds[1:].T * 1e6 / (CYCLES * TURNS)
        figures = (theirs, ours, large, theirs / ours, large / ours)
        rows.append((batch_size, *(round(statistics.median(x), 2) for x in figures)))
    print(f"\nReplay: microseconds for one add, sample and update\n{aligned(rows)}", flush=True)
