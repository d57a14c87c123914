"""Train one run for each seed and setting, several at a time.

  lightning-rl sweep --config dqn_cartpole --seeds 5 --run_dir runs/a
  lightning-rl sweep --config dqn_cartpole --seeds 5 --grid data.buffer.alpha=0,0.6 --run_dir runs/b

Run the same command again to finish what is missing. --KEY VALUE sets a key in every run.
"""

import argparse

from lightning_rl.cli.arguments import add_allow_import, add_config, add_jobs, number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument("--run_dir", required=True, metavar="DIR", help="the folder of all runs")
    parser.add_argument("--seeds", type=number, required=True, metavar="N", help="for each setting")
    parser.add_argument("--first_seed", type=number, default=0, metavar="S", help="default: 0")
    parser.add_argument(
        "--grid",
        action="extend",
        nargs="+",
        default=[],
        metavar="KEY=A,B",
        help="values to try; with several keys, every combination",
    )
    add_jobs(parser)
    parser.add_argument(
        "--index", type=number, metavar="I", help="train only this run, from 0, for a job array"
    )
    parser.add_argument("--list", action="store_true", help="list the runs, and do not train")
    add_allow_import(parser)


def run(args: argparse.Namespace) -> None:
    from lightning_rl.cli.launching.sweep import launch_sweep

    launch_sweep(args)
