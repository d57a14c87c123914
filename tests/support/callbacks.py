"""Callbacks that a run in another process is given through `--trainer.callbacks`."""

import atexit
import hashlib
import json
import os
import signal
import sys
import time
from pathlib import Path

import pytorch_lightning as pl
import torch


class SignalAt(pl.Callback):
    """Signals its own process in the middle of an item, `after` steps into this process's work."""

    def __init__(self, name: str, after: int, rank: int = 0, times: int = 1):
        self.number, self.after, self.rank, self.times = signal.Signals[name], after, rank, times

    def on_train_start(self, trainer, module):
        self.step = module.clock.steps + self.after

    def on_train_batch_start(self, trainer, module, *_):
        while self.times and trainer.global_rank == self.rank and module.clock.steps >= self.step:
            self.times -= 1
            signal.raise_signal(self.number)


@atexit.register  # Before training registers its own, so that this runs after it.
def complain_of_gloo_threads():
    """One that is still there when Python ends aborts the process, now and then."""
    if any("gloo" in path.read_text() for path in Path("/proc/self/task").glob("*/comm")):
        print("A gloo thread is still running at exit.", file=sys.stderr)


class RankReport(pl.Callback):
    """Writes each rank's process id, and digests of its weights and of its experience."""

    def __init__(self, folder: str = "."):
        self.folder = Path(folder)

    def on_train_start(self, trainer, module):
        Path(f"pid{trainer.global_rank}").write_text(str(os.getpid()))

    def on_train_end(self, trainer, module):
        buffer = trainer.datamodule.buffer
        weights = b"".join(x.numpy().tobytes() for x in module.state_dict().values())
        weights += repr(module.seen_ranges.to_plain()).encode()  # Ranks agree on these too.
        report = {
            "weights": hashlib.sha256(weights).hexdigest(),
            "experience": str([buffer[x].obs for x in range(min(len(buffer), 16))]),
            "stored": len(buffer),
        }
        (self.folder / f"rank{trainer.global_rank}.json").write_text(json.dumps(report))


def as_flag(*callbacks):
    """Return the flag for callbacks given as (class, arguments)."""
    specs = [{"class_path": f"{__name__}.{cls.__name__}", "init_args": x} for cls, x in callbacks]
    return "--trainer.callbacks", json.dumps(specs)


class Notebook(pl.loggers.Logger):
    """Keeps what a logger is given. It takes pictures as Lightning's `WandbLogger` does."""

    name, version = "notebook", 0

    def __init__(self):
        self.config, self.curves, self.media = {}, {}, []

    def log_hyperparams(self, params):
        self.config |= params

    def log_metrics(self, metrics, step=None):
        for name, value in metrics.items():
            self.curves.setdefault(name, []).append((step, value))

    def log_image(self, key, images, step=None):
        self.media.append(("image", key, step))

    def log_video(self, key, videos, step=None, **options):
        self.media.append(("video", key, step))


class LikeNccl(pl.Callback):
    """Makes gloo claim to be NCCL, and wait for ever when a rank leaves its group."""

    def on_train_start(self, trainer, module):
        torch.distributed.get_backend = lambda *_: "nccl"
        torch.distributed.destroy_process_group = lambda *_: time.sleep(600)
