"""Try a config's environment and data for a few seconds, without training, and say what to fix.

  lightning-rl check --config ppo --data.env.id my_module.MyEnv

It takes the configs and keys of `fit`, plays at random, and keeps nothing.
"""

import argparse

from lightning_rl.cli.arguments import add_allow_import, add_config
from lightning_rl.system.ram import importing_torch


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--config NAME_OR_FILE ...] [--KEY VALUE ...] [options]"
    add_config(parser)
    add_allow_import(parser)
    parser.set_defaults(run_dir=None, ckpt_path=None)


def run(args: argparse.Namespace) -> None:
    with importing_torch():
        from lightning_rl.cli.launching.check import launch_check

    launch_check(args)
