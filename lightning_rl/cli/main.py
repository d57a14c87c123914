"""Picks the command, and turns errors into messages and exit statuses.

Commands import torch only once they run, so `--help` and `configs` answer at once.
"""

import argparse
import os
import signal
import sys
from collections.abc import Sequence

import lightning_rl
from lightning_rl.cli import (
    check,
    configs,
    estimate,
    export,
    fit,
    match,
    play,
    plot,
    record,
    sweep,
    test,
    tune,
    validate,
)
from lightning_rl.core.errors import RunError, UsageError, is_command_line
from lightning_rl.system.files import naming_unreadable

_COMMANDS = {
    "fit": fit,
    "check": check,
    "test": test,
    "validate": validate,
    "play": play,
    "record": record,
    "estimate": estimate,
    "match": match,
    "sweep": sweep,
    "tune": tune,
    "plot": plot,
    "export": export,
    "configs": configs,
}


def main(argv: Sequence[str] | None = None) -> int:
    """Return 0 when done, 2 for a wrong command, config or file, and 1 for a failed run."""
    parser = _parser()
    if list(sys.argv[1:] if argv is None else argv)[:1] == ["predict"]:
        parser.error("there is no data to predict on. Use play or export, or rl.load_policy")
    args, overrides = parser.parse_known_args(argv)
    if overrides and args.command in ("match", "plot", "export", "configs"):
        parser.error(f"unrecognized arguments: {' '.join(overrides)}")
    args.overrides = overrides
    # A user's own modules are found in the current folder, as under `python -m`.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    outside = is_command_line.set(True)
    try:
        with naming_unreadable():
            _COMMANDS[args.command].run(args)
    except (UsageError, RunError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    finally:
        is_command_line.reset(outside)
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="lightning-rl", description=lightning_rl.__doc__)
    parser.add_argument("--version", action="version", version=lightning_rl.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        summary = (module.__doc__ or "").partition("\n")[0]
        command = commands.add_parser(
            name,
            help=summary,
            description=module.__doc__,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        module.add_arguments(command)
    return parser
