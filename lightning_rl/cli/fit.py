"""Train, or continue a run.

  lightning-rl fit --config dqn_cartpole
  lightning-rl fit --config dqn --data.env.id Acrobot-v1 --model.gamma 0.98
  lightning-rl fit --config dqn_cartpole --run_dir runs/a --ckpt_path last
  lightning-rl fit --ckpt_path runs/a/last.ckpt --data.total_steps 1e5

Any key of the config can be set as --KEY VALUE. Later configs override earlier ones, and
flags override both. --print_config shows every key, and --help_settings explains them.
LightningCLI's forms work too: --model.help, --trainer.callbacks+=NAME, --trainer.logger NAME.
"""

import argparse

from lightning_rl.cli.arguments import add_allow_import, add_config
from lightning_rl.system.ram import importing_torch


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--config NAME_OR_FILE ...] [--KEY VALUE ...] [options]"
    add_config(parser)
    parser.add_argument(
        "--run_dir", metavar="DIR", help="the run's folder; default: a new one in checkpoints/"
    )
    parser.add_argument(
        "--ckpt_path",
        metavar="FILE",
        help="a checkpoint to continue from; `last` continues the run in --run_dir, or starts it",
    )
    parser.add_argument(
        "--print_config",
        nargs="?",
        const="",
        metavar="skip_null,skip_default",
        help="print the resolved config, and do not train",
    )
    parser.add_argument(
        "--help_settings", action="store_true", help="explain each key of the config given"
    )
    add_allow_import(parser)


def run(args: argparse.Namespace) -> None:
    with importing_torch():
        from lightning_rl.cli.launching.fit import launch

    launch(args)
