"""Write a checkpoint's episodes as a dataset, which `fit --data.dataset` takes.

  lightning-rl record --ckpt_path runs/a/last.ckpt --episodes 100 --out steps.npz

--data.env.KEY VALUE changes the environment, as for `test`.
"""

import argparse

from lightning_rl.cli.arguments import (
    add_episode_arguments,
    add_overwrite,
    env_asked,
    episodes_asked,
    load_for_playing,
)
from lightning_rl.system.text import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_episode_arguments(parser, episodes=10)
    parser.add_argument(
        "--out", required=True, metavar="FILE.npz", help="or a Minari id, as in car/expert-v0"
    )
    add_overwrite(parser)


def run(args: argparse.Namespace) -> None:
    (seeds, cap), policy = episodes_asked(args), load_for_playing(args)
    changes = env_asked(args, policy)
    score = policy.record(
        args.out,
        seeds,
        cap,
        env=changes,
        deterministic=args.deterministic,
        target=args.target,
        overwrite=args.overwrite,
    )
    say(
        f"{len(seeds)} episodes of {sum(score.lengths):,} steps in all, with a mean return of "
        f"{score.mean_return:.2f}, are in {args.out}"
    )
