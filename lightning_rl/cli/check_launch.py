"""From `check`'s arguments to its report."""

import argparse
import logging
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler

from lightning_rl.cli.launch import RunCLI, resolved_config
from lightning_rl.envs.records import EnvFailure
from lightning_rl.envs.survey import read_spaces
from lightning_rl.envs.trial import Trial
from lightning_rl.errors import RunError, notices
from lightning_rl.experiments.checkup import Line, check_up
from lightning_rl.settings.trust import import_allowed
from lightning_rl.text import say
from lightning_rl.training.compatibility import check_action_space
from lightning_rl.training.trainer import quiet_lightning

_TOPIC_WIDTH, _WIDTH = 12, 100


def launch_check(args: argparse.Namespace) -> None:
    import_allowed(args.allow_import)
    with quiet_lightning():
        cli = RunCLI(resolved_config(args)[0])
    env = cli.datamodule.env
    with _kept_notices() as kept:
        trial = Trial(env, read_spaces(env), cli.config.seed_everything or 0)
    check_action_space(type(cli.model), trial.spaces.action)
    say(f"{env.name}, played at random")
    # An open action range has a line of its own.
    notes = [text for x in kept if "action_range" not in (text := x.getMessage())]
    fixes = len(notes)
    try:
        for line in check_up(trial, cli.model.settings):
            _show(line)
            fixes += bool(line.fix)
    except EnvFailure as failure:
        raise RunError(
            f"The environment failed at step {len(trial.ticks) + 1}: {failure}"
        ) from None
    finally:
        for note in notes:
            _show(Line("Note", note))
    say(f"{fixes} to look at." if fixes else "Nothing to fix.")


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
