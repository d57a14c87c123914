"""Search for good settings, and score the best on fresh seeds.

  lightning-rl tune --config dqn --space 'model.lr=log(1e-5,1e-2)' --trials 30 --run_dir runs/a

A range is log(a,b), uniform(a,b), int(a,b) or choice(a,b,c). --KEY VALUE sets a key in every run.
The same line again finishes what is missing, and on another machine it joins the search.
"""

import argparse

from lightning_rl.cli.arguments import add_allow_import, add_config, add_jobs, number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument("--run_dir", required=True, metavar="DIR", help="the search's folder")
    parser.add_argument(
        "--space", action="extend", nargs="+", required=True, metavar="KEY=RANGE", help="to search"
    )
    parser.add_argument("--trials", type=number, required=True, metavar="N", help="in all")
    add_jobs(parser)
    parser.add_argument(
        "--finalists", type=number, default=3, metavar="K", help="trials to train again; default: 3"
    )
    parser.add_argument(
        "--seeds", type=number, default=3, metavar="N", help="fresh ones for each; default: 3"
    )
    parser.add_argument("--no_pruning", action="store_true", help="let every trial run to its end")
    add_allow_import(parser)


def run(args: argparse.Namespace) -> None:
    from lightning_rl.cli.launching.tune import launch_tune

    launch_tune(args)
