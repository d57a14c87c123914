"""Short real runs, in this process or in one of their own, and what they leave behind."""

import csv
import io
import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import lightning_rl as rl

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = (sys.executable, "-m", "lightning_rl")
# A Python that makes its own imports, where starting up is what is tested. See `preloaded.py`.
FRESH = (sys.executable, "-u")
# A run of about a second, from the command line.
SHORT = (
    *("--config", "dqn", "--model.hidden_sizes", "[16]", "--model.n_step", "3"),
    *("--data.total_steps", "640", "--data.warmup_steps", "100", "--data.batch_size", "16"),
    *("--evaluation.every_steps", "200", "--evaluation.episodes", "2"),
    *("--logging.every_steps", "100", "--trainer.accelerator", "cpu"),
)
# Shortens a shipped config whose rounds or warm-up are long.
BRIEF = (
    *("--data.total_steps", "64", "--data.steps_per_round", "32", "--data.batch_size", "8"),
    *("--data.warmup_steps", "0", "--data.env.num_envs", "1", "--trainer.accelerator", "cpu"),
    *("--evaluation.episodes", "1", "--evaluation.max_episode_steps", "8"),
)
# The line that started `format_2/job`, without its budget of 160 steps.
STORED_JOB = (
    *("fit", "--config", "dqn", "--data.env.id", "catch/0", "--data.env.num_envs", "2"),
    *("--model.hidden_sizes", "[4]", "--data.buffer.capacity", "128", "--data.warmup_steps", "64"),
    *("--diagnostics.every_steps", "64", "--evaluation.episodes", "1"),
    *("--run_dir", "run", "--ckpt_path", "last"),
)
needs_compiler = pytest.mark.skipif(
    not shutil.which("c++") or torch.__version__ < "2.13",
    reason="needs a C++ compiler and torch 2.13",
)


def traced(test):
    """Mark a test of `compile=True` that builds no C++, which takes 20 s or more for a graph."""
    return pytest.mark.slow(needs_compiler(pytest.mark.usefixtures("tracing")(test)))


def train(model, env, *, run_dir=None, seed=0, ckpt_path=None, callbacks=(), trainer=None, **data):
    """Train with a real Trainer, and return the run's folder."""
    pace = {"total_steps": 800, "warmup_steps": 64, "steps_per_round": 16, "batch_size": 32}
    model.default_num_envs = 1
    pace["updates_per_round"] = None if model.on_policy else 8
    if not any(isinstance(callback, rl.Evaluator) for callback in callbacks):
        callbacks = [*callbacks, rl.Evaluator(every_steps=0)]
    pl.seed_everything(seed, verbose=False)
    settings = {"accelerator": "cpu", "enable_progress_bar": False} | (trainer or {})
    fitter = rl.Trainer(run_dir=run_dir, callbacks=list(callbacks), **settings)
    fitter.fit(model, datamodule=rl.RLDataModule(env, **(pace | data)), ckpt_path=ckpt_path)
    return fitter.run_dir


def learned_policy(member, env, *, total_steps=2400, lr=5e-3, trainer=None, **settings):
    """Train to convergence with gamma 0.9, and return the policy as a user would load it."""
    model = member.make(gamma=0.9, lr=rl.Schedule(lr, 1e-4, steps=total_steps), **settings)
    replay = member.replay(10_000, normalize_weights="batch")
    run = train(model, env, total_steps=total_steps, trainer=trainer, **replay)
    return rl.load_policy(run / "last.ckpt")


def stored(buffer, model):
    """Return every transition in the buffer, as the model's first loss would get it."""
    first = next(iter(model.losses().values()))
    return buffer.get(list(range(len(buffer))), first.sampler + ".0" * bool(first.copies))


class StopAfter(pl.Callback):
    """Stops the run after a number of items, which may be in mid-round."""

    def __init__(self, items):
        self.items = itertools.count(items, -1)

    def on_train_batch_end(self, trainer, *_):
        trainer.should_stop |= next(self.items) == 1


def checkpoint(run, name="last.ckpt"):
    return torch.load(Path(run) / name, weights_only=True)


def clock(run, name="last.ckpt"):
    return checkpoint(run, name)["lightning_rl"]["clock"]


def weight_bytes(run, name="last.ckpt"):
    weights = checkpoint(run, name)["state_dict"]
    return {key: tensor.numpy().tobytes() for key, tensor in weights.items()}


def episodes(run):
    with (Path(run) / "episodes.csv").open() as file:
        return [{key: float(x) for key, x in row.items()} for row in csv.DictReader(file)]


def curves(run):
    """Return each tag's (step, value) pairs, as TensorBoard shows them."""
    events = EventAccumulator(str(run), size_guidance={"scalars": 0}).Reload()
    return {
        tag: [(e.step, e.value) for e in events.Scalars(tag)] for tag in events.Tags()["scalars"]
    }


def pictures(run):
    """Return each tag's newest picture, which may have several frames."""
    events = EventAccumulator(str(run)).Reload()
    return {
        tag: Image.open(io.BytesIO(events.Images(tag)[-1].encoded_image_string))
        for tag in events.Tags()["images"]
    }


def assert_same_run(left, right):
    assert weight_bytes(left) == weight_bytes(right)
    assert clock(left) == clock(right)
    assert (Path(left) / "episodes.csv").read_bytes() == (Path(right) / "episodes.csv").read_bytes()
    if (Path(left) / "best.ckpt").exists():
        assert weight_bytes(left, "best.ckpt") == weight_bytes(right, "best.ckpt")
    # Only a run with workers has any waiting to log.
    ours, theirs = (
        {tag: x for tag, x in curves(run).items() if not tag.endswith("_waiting")}
        for run in (left, right)
    )
    assert ours.keys() == theirs.keys()
    for tag, points in ours.items():
        assert [step for step, _ in points] == [step for step, _ in theirs[tag]], tag
        if not tag.startswith(("speed/", "time/", "memory/")):
            assert points == theirs[tag], tag


def start(*arguments, program=PROGRAM, env=None, **kwargs):
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return subprocess.Popen(
        [*program, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1"} | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **kwargs,
    )


def finish(process, timeout=400):
    try:
        stdout, stderr = process.communicate(timeout=timeout)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def run_program(*arguments, status=0, **kwargs):
    result = finish(start(*arguments, **kwargs))
    assert result.returncode == status, result.stderr
    return result
