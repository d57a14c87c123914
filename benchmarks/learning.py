"""The table of scores in docs/results.md: trains each row's seeds, and tests their policies.

    python benchmarks/learning.py [--only ppo_cartpole sac_pendulum] [--jobs 2] [--run_dir DIR]

Each row is a sweep, so the same line again finishes what is missing. All of them take some hours
on two cores. Mario's rows need Python 3.13, and run only when they are named.
"""

import argparse
import contextlib
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import lightning_rl as rl
from lightning_rl.cli.main import main as lightning_rl
from lightning_rl.experiments.runs import Run
from lightning_rl.experiments.statistics import estimate

SHORTER, UNIFORM = ("--data.total_steps", "650000"), ("--data.buffer.alpha", "0")
BF16 = ("--trainer.precision", "bf16-mixed")
FAST = (*BF16, "--model.compile", "true")
NO_TRANSFORMER = ("--model.encoder.init_args.transformer", "false")
LAST = "last.ckpt"


@dataclass(frozen=True)
class Row:
    """`measure` is "return", "length", or an episode's own metric. The docs credit `published`."""

    config: str
    seeds: range
    published: str = ""
    episodes: int = 20
    measure: str = "return"
    flags: tuple[str, ...] = ()
    checkpoint: str = "best.ckpt"


ROWS = {
    "dqn_cartpole": Row("dqn_cartpole", range(5), "500"),
    "dqn_acrobot": Row("dqn_acrobot", range(3), "-77"),
    "dqn_mountaincar": Row("dqn_mountaincar", range(3), "-101"),
    "dqn_lunarlander": Row("dqn_lunarlander", range(3), "154"),
    "ppo_cartpole": Row("ppo_cartpole", range(5), "500"),
    "ppo_cartpole_batched": Row("ppo_cartpole_batched", range(5), checkpoint=LAST),
    "ppo_lunarlander": Row("ppo_lunarlander", range(3), "242"),
    "ppo_pendulum": Row("ppo_pendulum", range(3), "-172"),
    "sac_pendulum": Row("sac_pendulum", range(5), "-157"),
    "rainbow_minatar": Row("rainbow_minatar", range(1, 4), episodes=50, flags=SHORTER),
    "uniform_minatar": Row("rainbow_minatar", range(1, 4), episodes=50, flags=SHORTER + UNIFORM),
    "rainbow_pong": Row("rainbow_pong", range(1), episodes=10),
    "ppo_boxing": Row("ppo_boxing", range(1, 3), episodes=10, checkpoint=LAST),
    "ppo_boxing_frames": Row("ppo_boxing_frames", range(1, 2), "", 10, "return", BF16, LAST),
    "mario_light": Row("mario_light", range(2, 3), "", 10, "flag", FAST, LAST),
    "mario_towers": Row("mario_towers", range(2, 3), "", 10, "x_position", FAST, LAST),
    "mario_no_transformer": Row(
        "mario_towers", range(2, 3), "", 10, "x_position", (*FAST, *NO_TRANSFORMER), LAST
    ),
}


def score(run: Run, row: Row) -> float:
    played = rl.load_policy(run.folder / row.checkpoint).score(range(row.episodes))
    return played.metrics("test")[f"test/{row.measure}"]


def table_line(name: str, row: Row, folder: Path, jobs: int) -> str:
    line = ["sweep", "--config", row.config, *row.flags, f"--run_dir={folder}", f"--jobs={jobs}"]
    with contextlib.redirect_stdout(sys.stderr):
        if lightning_rl([*line, f"--first_seed={row.seeds.start}", f"--seeds={len(row.seeds)}"]):
            return f"| `{name}` | failed |"
    runs = [Run(folder / f"seed={seed}") for seed in row.seeds]
    scores = [score(run, row) for run in runs]
    seconds = np.median([run.curve("train/updates", "time").x[-1] for run in runs])
    mean, low, high = estimate(scores)
    cells = [
        f"`{name}`",
        f"{runs[0].config['data']['total_steps']:,}",
        ", ".join(f"{seed}: {x:.4g}" for seed, x in zip(row.seeds, scores, strict=True)),
        f"{mean:.4g}" + f" ({low:.4g} to {high:.4g})" * (len(scores) > 1),
        f"{seconds:,.0f} s",
        row.published,
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--only", nargs="+", choices=ROWS, default=[x for x in ROWS if "mario" not in x]
    )
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--run_dir", type=Path, default=Path("checkpoints/learning"))
    args = parser.parse_args()
    print(
        "| Row | Steps | Seed: score | Mean (95% interval) | Time | Published |\n"
        + "|---" * 6
        + "|"
    )
    for name in args.only:
        print(table_line(name, ROWS[name], args.run_dir / name, args.jobs), flush=True)


if __name__ == "__main__":
    main()
