"""As `test`, on episodes that `test` and a run's evaluations do not play."""

import argparse

from lightning_rl.cli import test


def add_arguments(parser: argparse.ArgumentParser) -> None:
    test.add_arguments(parser, has_seed=False)


def run(args: argparse.Namespace) -> None:
    test.run(args)
