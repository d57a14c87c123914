"""How much a million Atari steps with a stack of 4 add to a process's peak memory, on Linux.

    python benchmarks/replay_memory.py [--games Pong Seaquest MsPacman] [--steps 1000000]

Random play of each game fills the buffer, and every hundredth stack is compared with what replay
gives back. It also prints the time to add 4 steps and to sample 32, with and without
compression. A million steps of one game take about ten minutes.
"""

import argparse
import resource
import time
import zlib
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

import lightning_rl as rl
from lightning_rl.envs.building.make import make_env
from lightning_rl.system.ram import keep_freed_memory, resident_bytes

GAMES = ["Qbert", "Pong", "Seaquest", "MsPacman", "Enduro"]
GAMES += ["BattleZone", "Riverraid", "BeamRider", "RoadRunner", "Zaxxon"]


def play(game: str, buffer: rl.PrioritizedReplayBuffer, steps: int) -> float:
    """Return the seconds that adding took."""
    config = rl.EnvConfig(f"ALE/{game}-v5", kwargs={"obs_type": "grayscale"}, wrappers=[rl.Atari])
    env, checksums, seconds = make_env(config), {}, 0.0
    obs, _ = env.reset(seed=0)
    env.action_space.seed(0)
    for step in range(steps):
        next_obs, reward, *ends, _ = env.step(action := env.action_space.sample())
        started = time.perf_counter()
        buffer.add(*(np.asarray(x)[None] for x in (obs, action, reward, next_obs, *ends)))
        seconds += time.perf_counter() - started
        if step % 100 == 0:
            checksums[step] = zlib.crc32(np.stack([obs, next_obs]))
        obs = env.reset()[0] if any(ends) else next_obs
    for step, checksum in checksums.items():
        assert zlib.crc32(np.stack([buffer[step].obs, buffer[step].next_obs])) == checksum
    return seconds


def microseconds_per_update(game: str, *, compress: bool) -> float:
    buffer = rl.PrioritizedReplayBuffer(steps := 4000, compress=compress)
    adding, started = play(game, buffer, steps), time.perf_counter()
    for _ in range(steps // 4):
        buffer.sample(32)
    return (adding + time.perf_counter() - started) / (steps // 4) * 1e6


def peak_growth(game: str, steps: int) -> int:
    play(game, rl.PrioritizedReplayBuffer(200), 200)  # Loads the compiled kernels.
    keep_freed_memory()  # As a run does.
    before = resident_bytes()
    play(game, rl.PrioritizedReplayBuffer(steps), steps)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--games", nargs="+", default=GAMES)
    parser.add_argument("--steps", type=int, default=1_000_000)
    args = parser.parse_args()
    for game in args.games:
        with ProcessPoolExecutor(1, get_context("fork")) as apart:
            growth = apart.submit(peak_growth, game, args.steps).result()
        print(f"{game}: {growth / 1e9:.3f} GB, {growth / args.steps:,.0f} bytes a step", flush=True)
    packed, plain = (microseconds_per_update(args.games[0], compress=x) for x in (True, False))
    print(f"{args.games[0]}: {packed:,.0f} µs for each update, or {plain:,.0f} without compression")


if __name__ == "__main__":
    main()
