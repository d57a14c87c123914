"""Judge a checkpoint from logs alone, against the controller that made them.

  lightning-rl estimate --ckpt_path runs/a/best.ckpt --data.dataset logs.csv --out estimate.png

A table's columns are the policy's, unless --data.columns.KEY VALUE names others.
"""

import argparse
import contextlib
import json
import sys
from typing import Any

from lightning_rl.cli.arguments import (
    add_allow_import,
    add_deterministic,
    add_overwrite,
    load_for_playing,
)
from lightning_rl.core.errors import UsageError
from lightning_rl.system.text import as_json_data, say

_COLUMNS = "--data.columns"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--ckpt_path", required=True, metavar="FILE", help="such as best.ckpt")
    parser.add_argument(
        "--data.dataset", dest="dataset", required=True, metavar="LOGS", help="as for fit"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--out", metavar="FILE.png", help="draw it too")
    add_overwrite(parser)
    add_deterministic(parser)
    add_allow_import(parser)


def run(args: argparse.Namespace) -> None:
    columns = _columns_asked(args.overrides)
    with contextlib.redirect_stdout(sys.stderr):
        policy = load_for_playing(args)
        estimate = policy.estimate(args.dataset, columns, deterministic=args.deterministic)
    say(json.dumps(as_json_data(estimate.as_dict())) if args.json else str(estimate))
    if args.out is not None:
        estimate.draw(args.out, overwrite=args.overwrite)


def _columns_asked(overrides: list[str]) -> dict[str, Any] | None:
    from lightning_rl.cli.parsing.yaml_reader import parse

    words = [part for x in overrides for part in (x.split("=", 1) if x[:2] == "--" else [x])]
    columns: dict[str, Any] = {}
    for position in range(0, len(words), 2):
        flag, *value = words[position : position + 2]
        if not (value and f"{flag}.".startswith(f"{_COLUMNS}.")):
            raise UsageError(f"estimate does not take {flag}. Give {_COLUMNS}.KEY VALUE.")
        key, given = flag.removeprefix(_COLUMNS)[1:], parse(value[0], flag)
        if not (key or isinstance(given, dict)):
            raise UsageError(f"{flag}={given!r} is not allowed. Give keys with values.")
        columns |= {key: given} if key else given
    return columns or None
