"""Write a checkpoint's policy as ONNX, for use without this package.

  lightning-rl export --ckpt_path runs/a/best.ckpt --out a.onnx

The graph takes a batch of observations, as the environment and its wrappers give them, and returns
members of the action space.
"""

import argparse

from lightning_rl.cli.arguments import (
    add_allow_import,
    add_deterministic,
    add_overwrite,
    load_for_playing,
)
from lightning_rl.system.text import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--ckpt_path", required=True, metavar="FILE", help="such as best.ckpt")
    parser.add_argument("--out", required=True, metavar="FILE.onnx")
    parser.add_argument(
        "--action_mask",
        action=argparse.BooleanOptionalAction,
        help="take the legal actions as an input; default: if the run had masks",
    )
    parser.add_argument("--agent", metavar="NAME", help="whose policy, where there are several")
    add_deterministic(parser)
    add_overwrite(parser)
    add_allow_import(parser)


def run(args: argparse.Namespace) -> None:
    signature = load_for_playing(args).export(
        args.out,
        action_mask=args.action_mask,
        deterministic=args.deterministic,
        overwrite=args.overwrite,
        agent=args.agent,
    )
    say(f"{signature}\nThe policy is {args.out}")
