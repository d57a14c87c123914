"""Checks every algorithm on a GPU, and times us there beside Stable-Baselines3.

    python benchmarks/gpu.py [--device cuda] [--only resumes ranks speed]

It needs pytest and Stable-Baselines3, but no network and no compiler. Each algorithm trains
straight and with a stop, in each precision, and must end with the same weights. With two GPUs, two
ranks do so over NCCL. `--device cpu` rehearses all of it.
"""

import argparse
import contextlib
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import stable_baselines3
import torch
from workloads import WORKLOADS

import lightning_rl as rl
from lightning_rl.training.trainer import quiet_lightning
from tests.support import runs
from tests.support.algorithms import ROSTER
from tests.support.features import FEATURES, Feature

Checks = Iterator[tuple[str, Callable[[], object]]]
METHODS = {name: Feature(**vars(member)) for name, member in ROSTER.items()} | FEATURES


def resumes(device: str) -> Checks:
    def check(method: Feature, precision: str) -> None:
        trainer = {"accelerator": device, "precision": precision}
        train = partial(method.train, 96, trainer=trainer, ckpt_path="last", max_updates_per_item=3)
        train(run_dir="stopped", callbacks=[runs.StopAfter(6)])
        runs.assert_same_run(train(run_dir="straight"), train(run_dir="stopped"))

    for precision in ("32-true", "bf16-mixed", "16-mixed")[: 3 if device == "cuda" else 2]:
        for name, method in METHODS.items():
            yield f"{name} in {precision}", partial(check, method, precision)


def ranks(device: str) -> Checks:
    def check() -> None:
        line = ("fit", *runs.SHORT, f"--trainer.accelerator={device}", "--trainer.devices=2")
        for folder, steps in (("straight", 640), ("stopped", 320), ("stopped", 640)):
            run = (f"--run_dir={folder}", "--ckpt_path=last", f"--data.total_steps={steps}")
            runs.run_program(*line, *run)
        assert runs.weight_bytes("straight") == runs.weight_bytes("stopped")

    if device == "cpu" or torch.cuda.device_count() > 1:
        yield "two ranks", check


def speed(device: str) -> Checks:
    def compare(name: str) -> str:
        """Start-up and the warm-up count too, on both sides."""
        load = WORKLOADS[name]
        (model, data), theirs = load.ours(), load.theirs(stable_baselines3, device)
        trainer = rl.Trainer(
            accelerator=device, enable_progress_bar=False, callbacks=[rl.Evaluator(0)]
        )
        ours = seconds_of(partial(trainer.fit, model, datamodule=data))
        ratio = seconds_of(partial(theirs.learn, load.total_steps)) / ours
        return f"{load.total_steps / ours:,.0f} steps/s, {ratio:.2f} times Stable-Baselines3"

    for name in ("ppo", "sac", "wide"):
        yield str(WORKLOADS[name]), partial(compare, name)


def seconds_of(function: Callable[[], object]) -> float:
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def passes(title: str, check: Callable[[], object]) -> bool:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), quiet_lightning():
        try:
            with contextlib.redirect_stdout(None):
                result = check()
        except Exception:
            print(f"{title}: FAILED\n{traceback.format_exc()}", flush=True)
            return False
    print(f"{title}: {result or 'exact'}", flush=True)
    return True


def main() -> None:
    parts = {x.__name__: x for x in (resumes, ranks, speed)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    args = parser.parse_args()
    if args.device == "cuda" and not torch.cuda.is_available():
        sys.exit("Torch finds no GPU. To rehearse without one, add --device cpu.")
    results = [passes(*check) for part in args.only for check in parts[part](args.device)]
    print(
        f"{sum(results)} of {len(results)} passed on {args.device}, with torch {torch.__version__}."
    )
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
