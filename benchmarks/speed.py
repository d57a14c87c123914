"""Training speed beside Stable-Baselines3, SBX and rltools, and replay speed beside cpprb.

    python benchmarks/speed.py [--only small wide ppo many torch sac small_sac pong memory replay]
        [--sides SB3 compiled] [--commits 6a6dbe6]

It needs the extras `bench` and `atari`, and a quiet machine. Each side trains in a process of its
own, on one core. The sides take short turns, so a machine whose speed drifts slows them alike.
Start-up lasts from a process's launch to the end of its first turn, and includes imports and
compiling, which only a repeat that finds no cache pays in full. The speed is measured after it.
Ours does the peers' work, except on the sides "double" and "defaults". That one is what `fit` runs,
with the peers' networks and updates. Each of `--commits` is a compiled side too. The side "batched"
is on Gymnasium's batched CartPole in place of copies, "bf16" needs a processor that has it, and
"products" is the limit that arithmetic sets. rltools needs a C++ compiler and OpenBLAS.
"""

import argparse
import io
import subprocess
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from statistics import median

import torch
from replay_speed import compare_replay
from sides import PEERS, ROOT, SIDES, Side, take_turns
from workloads import WORKLOADS, CartPoleDQN, ManyCartPolesPPO, RecurrentPPO, SmallSAC, Workload

from lightning_rl.system.text import aligned


def compare_training(
    workload: str, names: Sequence[str], repeats: int, clones: dict[str, Path]
) -> None:
    load, runs = WORKLOADS[workload], []
    only_for = {"double": CartPoleDQN, "batched": ManyCartPolesPPO, "rltools": SmallSAC}
    names = [name for name in names if isinstance(load, only_for.get(name, object))]
    if isinstance(load, RecurrentPPO):  # SBX has none, and `compile: auto` leaves a memory eager.
        names = ["SB3", "eager"]
    for _ in range(repeats):
        runs.append({name: Side(name, workload) for name in names})
        runs[-1] |= {name: Side("compiled", workload, clone=x) for name, x in clones.items()}
        take_turns(runs[-1].values(), load)
    updates = {side.summary["updates"] for run in runs for side in run.values() if side.summary}
    if len(updates) > 1:
        raise SystemExit(f"The sides made different numbers of updates: {updates}.")

    peers = [name for name in runs[0] if name in (*PEERS, "rltools", *clones)]
    rows = [("side", "steps/s", *(f"x {peer} (range)" for peer in peers), "start-up by repeat, s")]
    for name in runs[0]:
        speed = median(run[name].speed(load) for run in runs)
        ratios = [[run[name].speed(load) / run[x].speed(load) for run in runs] for x in peers]
        spans = [f"{median(x):.2f} ({min(x):.2f} to {max(x):.2f})" for x in ratios]
        start_ups = " ".join(f"{run[name].start_up:.0f}" for run in runs)
        rows.append((name, f"{speed:,.0f}", *spans, start_ups))
    print(f"\n{load}\n{aligned(rows)}", flush=True)
    for name in ("compiled", "defaults", "batched"):
        if name in names:
            print(f"{name.title()}: {shares([run[name] for run in runs], load)}")


def shares(runs: Sequence[Side], load: Workload) -> str:
    """Say where the time went, by the runs' own `time/` curves."""
    parts = {
        part: median(run.summary["seconds_a_step"][part] * run.speed(load) for run in runs)
        for part in runs[0].summary["seconds_a_step"]
    }
    parts["other"] = 1 - sum(parts.values())
    return ", ".join(f"{part} {share:.0%}" for part, share in parts.items())


def unpacked(commit: str, folder: Path) -> Path:
    archive = subprocess.check_output(["git", "archive", "--format=zip", commit], cwd=ROOT)
    zipfile.ZipFile(io.BytesIO(archive)).extractall(folder)
    return folder


def main() -> None:
    parts = [name for name in WORKLOADS if name != "grid"] + ["replay"]
    has_bf16 = torch.cpu.get_capabilities().get("avx512_bf16")
    usable = [side for side in SIDES if side != "bf16" or has_bf16]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=usable)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--commits", nargs="+", default=[])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        clones = {commit: unpacked(commit, Path(folder, commit)) for commit in args.commits}
        for part in args.only:
            if part == "replay":
                compare_replay(args.repeats)
            else:
                compare_training(part, args.sides, args.repeats, clones)


if __name__ == "__main__":
    main()
