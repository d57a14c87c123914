"""Kill a run at random moments, and check that it still ends as the run that was left alone.

    python benchmarks/kills.py [--kills 50] [--seed 0]

The run saves after every round, so most of its time, and most kills, fall inside a save.
"""

import argparse
import logging
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

# A killed process trains for at most this long, and the budget leaves room for all of them.
LONGEST_LIFE_SECONDS, STEPS_PER_KILL = 0.3, 640


def start(run_dir: Path, total_steps: int) -> subprocess.Popen[bytes]:
    line = (
        "fit --config dqn_cartpole --ckpt_path last --trainer.accelerator cpu "
        "--model.hidden_sizes [32] --data.env.num_envs 3 --data.buffer.capacity 1000 "
        "--data.warmup_steps 100 --data.updates_per_round 4 --checkpoint.every_steps 1 "
        "--evaluation.every_steps 300 --evaluation.episodes 1 --logging.every_steps 100"
    )
    arguments = [*line.split(), f"--data.total_steps={total_steps}", f"--run_dir={run_dir}"]
    return subprocess.Popen(
        [sys.executable, "-m", "lightning_rl", *arguments], stdout=subprocess.DEVNULL
    )


def last_save(run_dir: Path) -> int | None:
    last = run_dir / "last.ckpt"
    return last.stat().st_mtime_ns if last.exists() else None


def kill_once(run_dir: Path, total_steps: int, delay: float) -> bool:
    """Kill a process `delay` seconds after its first save. Return whether it was in a save."""
    before, process = last_save(run_dir), start(run_dir, total_steps)
    while last_save(run_dir) == before and process.poll() is None:
        time.sleep(0.002)
    time.sleep(delay)
    if process.poll() is not None:
        raise SystemExit(f"The run ended by itself, with status {process.returncode}.")
    process.kill()
    process.wait()
    return len(list(run_dir.glob("state/*"))) > 2 or any(run_dir.rglob("*.tmp"))


def outcome(run_dir: Path) -> dict[str, object]:
    events = EventAccumulator(str(run_dir), size_guidance={"scalars": 0}).Reload()
    found: dict[str, object] = {"episodes.csv": (run_dir / "episodes.csv").read_bytes()}
    for tag in ("train/loss", "episode/return", "eval/return"):
        found[tag] = [(event.step, event.value) for event in events.Scalars(tag)]
    for name in ("last.ckpt", "best.ckpt"):
        weights = torch.load(run_dir / name, weights_only=True)["state_dict"]
        found[name] = [tensor.numpy().tobytes() for tensor in weights.values()]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    logging.getLogger("tensorboard").setLevel(logging.ERROR)  # It reports each restart.
    rng, total_steps = random.Random(args.seed), STEPS_PER_KILL * args.kills + 5000
    with tempfile.TemporaryDirectory() as folder:
        straight, killed = Path(folder, "straight"), Path(folder, "killed")
        delays = [rng.uniform(0, LONGEST_LIFE_SECONDS) for _ in range(args.kills)]
        in_a_save = sum(kill_once(killed, total_steps, delay) for delay in delays)
        for run_dir in (killed, straight):
            if start(run_dir, total_steps).wait():
                raise SystemExit(f"The {run_dir.name} run failed.")
        expected = outcome(straight)
        if differing := [
            name for name, found in outcome(killed).items() if found != expected[name]
        ]:
            raise SystemExit(f"After {args.kills} kills these differ: {', '.join(differing)}.")
    print(f"After {args.kills} kills, {in_a_save} of them in a save, it is the same run.")


if __name__ == "__main__":
    main()
