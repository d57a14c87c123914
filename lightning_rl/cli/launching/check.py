"""From `check`'s arguments to its report."""

import argparse
import logging
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from logging.handlers import BufferingHandler
from tempfile import TemporaryDirectory

import pytorch_lightning as pl

from lightning_rl.cli.launching.fit import RunCLI, refusing_misconfiguration, resolved_config
from lightning_rl.core.errors import RunError, notices
from lightning_rl.envs.config import NO_ENV
from lightning_rl.envs.records import EnvFailure
from lightning_rl.envs.resume_check import Trial
from lightning_rl.experiments.checkup import Line, check_up
from lightning_rl.settings.trust import import_allowed
from lightning_rl.system.text import say
from lightning_rl.training.compatibility import check_action_space
from lightning_rl.training.run_config import CALLBACK_SECTIONS
from lightning_rl.training.trainer import Trainer, quiet_lightning

_TOPIC_WIDTH, _WIDTH = 12, 100


class _Started(Exception):
    pass


class _StopAtStart(pl.Callback):
    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        raise _Started


def launch_check(args: argparse.Namespace) -> None:
    import_allowed(args.allow_import)
    with quiet_lightning():
        cli = RunCLI(resolved_config(args)[0])
    data = cli.datamodule
    with _kept_notices() as kept:
        spaces = data.read_spaces()
        seed = cli.config.seed_everything or 0
        trial = None if data.env.id == NO_ENV else Trial(data.env, spaces, seed)
    data.agents.require_fit(spaces.agents)
    check_action_space(type(cli.model), spaces.action)
    if data.logged is not None:
        _show(Line("Dataset", f"{len(data.logged.read(spaces).reward):,} logged steps"))
    # An open action range has a line of its own.
    notes = [text for x in kept if "action_range" not in (text := x.getMessage())]
    try:
        fixes = len(notes) + (0 if trial is None else _play(trial, cli))
    finally:
        for note in notes:
            _show(Line("Note", note))
    if not fixes:
        _start(cli)
        _show(Line("Start", "a run of these settings starts"))
    say(f"{fixes} to look at." if fixes else "Nothing to fix.")


def _play(trial: Trial, cli: RunCLI) -> int:
    """Show what random play finds, and return how much of it needs a fix."""
    say(f"{trial.config.name}, played at random")
    fixes = 0
    try:
        for line in check_up(trial, cli.model.settings):
            _show(line)
            fixes += bool(line.fix)
    except EnvFailure as failure:
        raise RunError(
            f"The environment failed at step {len(trial.ticks) + 1}: {failure}"
        ) from None
    return fixes


def _start(cli: RunCLI) -> None:
    """Do all that `fit` does before its first step, so that whatever it refuses is refused here.

    The config's own trainer is left out: its devices may be elsewhere, and its loggers write.
    """
    callbacks = [cli.config_init[section] for section in CALLBACK_SECTIONS]
    with TemporaryDirectory() as folder, suppress(_Started), refusing_misconfiguration():
        trainer = Trainer(
            run_dir=folder,
            accelerator="cpu",
            logger=False,
            enable_progress_bar=False,
            callbacks=[*callbacks, _StopAtStart()],
        )
        trainer.fit(cli.model, datamodule=cli.datamodule)


def _show(line: Line) -> None:
    for topic, text in ((line.topic, line.finding), ("", line.fix and f"Fix: {line.fix}")):
        wrapper = textwrap.TextWrapper(
            _WIDTH, topic.ljust(_TOPIC_WIDTH), " " * _TOPIC_WIDTH, break_on_hyphens=False
        )
        for part in wrapper.wrap(text):
            say(part)


@contextmanager
def _kept_notices() -> Iterator[list[logging.LogRecord]]:
    notices.addHandler(handler := BufferingHandler(capacity=1000))
    try:
        yield handler.buffer
    finally:
        notices.removeHandler(handler)
