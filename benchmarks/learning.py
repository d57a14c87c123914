"""The scores in docs/results.md: trains each row's seeds, tests their policies, and prints a table.

    python benchmarks/learning.py --only ppo_cartpole sac_pendulum [--jobs 2] [--run_dir DIR]
    python benchmarks/learning.py --report

A row's settings, scores and curves are kept in `results/ROW.json`, and `--report` makes the table
and the pictures from those files alone. Each row is a sweep, so the same line again finishes what
is missing. All rows take a day on two cores. Mario's need Python 3.13, and run only when named.
"""

import argparse
import contextlib
import json
import os
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import hard_tasks
import numpy as np
from learning_report import RESULTS, draw_pictures, table
from learning_rows import ROWS, Row

import lightning_rl as rl
from lightning_rl.cli.main import main as lightning_rl
from lightning_rl.experiments.runs import Run

# Only the rows that play these need them installed.
MODULES = list(filter(find_spec, ["gymnasium_robotics", "hard_tasks", "popgym"]))


def train(row: Row, folder: Path, jobs: int) -> list[Run]:
    line = ["sweep", f"--config={row.config}", *row.flags.split(), f"--run_dir={folder}"]
    line += [f"--jobs={jobs}", f"--first_seed={row.seeds.start}", f"--seeds={len(row.seeds)}"]
    if row.logs:
        folder.parent.mkdir(parents=True, exist_ok=True)
        logged = hard_tasks.write_logs(path := folder.with_suffix(".npz"), *row.logs)
        print(f"The logs' mean return is {logged:.4g}.", file=sys.stderr)
        line.append(f"--data.dataset={path}")
    with contextlib.redirect_stdout(sys.stderr):
        failed = lightning_rl(line)
    return [] if failed else [Run(folder / f"seed={seed}") for seed in row.seeds]


def measured(run: Run, row: Row) -> dict[str, Any]:
    """Return the run's score and its evaluations."""
    policy = rl.load_policy(run.folder / "last.ckpt", allow_import=MODULES)
    played = policy.score(range(row.episodes))
    steps, returns = run.curve("eval/return")
    found = {
        "score": played.metrics("test")[f"test/{row.measure}"],
        "steps": steps,
        "seconds": run.curve("eval/return", "time").x,
        "returns": returns,
    }
    return {name: np.round(x, 2).tolist() for name, x in found.items()}


def keep(name: str, runs: list[Run]) -> None:
    row, settings = ROWS[name], runs[0].config
    if row.logs:
        settings["data"]["dataset"] = Path(settings["data"]["dataset"]).name
    parts = {key: settings[key] for key in ("model", "data", "evaluation", "trainer")}
    parts |= {f"seed {x}": measured(run, row) for x, run in zip(row.seeds, runs, strict=True)}
    lines = [f"{json.dumps(key)}: {json.dumps(part)}" for key, part in parts.items()]
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--only", nargs="+", choices=ROWS, default=[x for x in ROWS if "mario" not in x]
    )
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--run_dir", type=Path, default=Path("checkpoints/learning"))
    parser.add_argument("--report", action="store_true", help="train nothing")
    args = parser.parse_args()
    # A sweep's runs are programs of their own, which must find `hard_tasks` too.
    folders = [str(Path(__file__).resolve().parent), os.environ.get("PYTHONPATH", "")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    if args.report:
        draw_pictures()
    for name in () if args.report else args.only:
        if not (runs := train(ROWS[name], args.run_dir / name, args.jobs)):
            sys.exit(f"A run of {name} failed.")
        keep(name, runs)
    print(table([name for name in args.only if (RESULTS / f"{name}.json").exists()]))


if __name__ == "__main__":
    main()
