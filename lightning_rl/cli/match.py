"""Let every pair of players meet in both seats, and report the win rates and ratings.

  lightning-rl match --ckpt_path runs/a/best.ckpt runs/b/best.ckpt random --out wins.png
  lightning-rl match --ckpt_path runs/a/best.ckpt human

The first checkpoint names the game. As `human`, you type your moves.
"""

import argparse
import contextlib
import json
import secrets
import sys
from pathlib import Path

from lightning_rl.cli.arguments import (
    add_allow_import,
    add_deterministic,
    episodes_asked,
    number,
)
from lightning_rl.core.errors import UsageError
from lightning_rl.system.files import write_output
from lightning_rl.system.ram import importing_torch
from lightning_rl.system.text import as_json_data, say

_USUAL_EPISODES = 50


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--ckpt_path",
        required=True,
        nargs="+",
        metavar="PLAYER",
        help="checkpoints, random, human, or the path of a function(observation, action_mask)",
    )
    parser.add_argument(
        "--episodes",
        type=number,
        metavar="N",
        help=f"of each pair, in each seat; default: {_USUAL_EPISODES}, or 1 with a human",
    )
    parser.add_argument("--seed", type=number, help="the first episode's; the others count up")
    parser.add_argument(
        "--max_episode_steps", type=number, metavar="N", help="cut longer episodes off"
    )
    parser.add_argument("--out", metavar="FILE.png", help="also draw the win matrix")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_deterministic(parser)
    add_allow_import(parser)


def run(args: argparse.Namespace) -> None:
    out = None if args.out is None else Path(args.out).expanduser()
    if out is not None and out.suffix.lower() != ".png":
        raise UsageError(f"--out {args.out} is not allowed. Give a file that ends in .png.")
    with importing_torch():
        import torch
        from PIL import Image

        from lightning_rl.media.figures import win_matrix
        from lightning_rl.serving.match import HUMAN, match

    torch.set_num_threads(1)  # One observation at a time gains nothing from more.
    has_person = HUMAN in args.ckpt_path
    args.usual_episodes = 1 if has_person else _USUAL_EPISODES
    if args.seed is None:  # A person would otherwise be dealt the same cards each time.
        args.seed = secrets.randbits(30) if has_person else 0
    # What an environment prints is not the result.
    with contextlib.redirect_stdout(sys.stderr if args.json else sys.stdout):
        standings = match(
            args.ckpt_path,
            *episodes_asked(args),
            deterministic=args.deterministic,
            allow_import=args.allow_import,
        )
    say(json.dumps(as_json_data(standings.as_data())) if args.json else str(standings))
    if out is not None:
        picture = win_matrix(standings.players, standings.win_rates, standings.ratings)
        write_output(out, lambda file: Image.fromarray(picture).save(file, "png"))
