"""Watch a checkpoint's episodes in a window, or record them.

  lightning-rl play --ckpt_path runs/a/best.ckpt
  lightning-rl play --ckpt_path runs/a/best.ckpt --video a.mp4

Under the picture stand the reward, the value, and each discrete action's Q-value or chance.
"""

import argparse
from pathlib import Path

from lightning_rl.cli.arguments import (
    add_episode_arguments,
    env_asked,
    episodes_asked,
    load_for_playing,
    number,
)
from lightning_rl.settings import checks


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_episode_arguments(parser, episodes=1)
    parser.add_argument("--video", metavar="OUT", help="write an .mp4, .webm or .gif instead")
    parser.add_argument(
        "--fps", type=number, help="steps per second; default: the game's own speed"
    )
    parser.add_argument("--no_overlay", action="store_true", help="show the game alone")


def run(args: argparse.Namespace) -> None:
    from lightning_rl.media.video import check_video_path

    seeds, cap = episodes_asked(args)
    fps = None if args.fps is None else checks.number("--fps", args.fps, low=0.1, high=1000)
    video = None if args.video is None else Path(args.video).expanduser()
    if video is not None:
        check_video_path(video)

    policy = load_for_playing(args)
    policy.play(
        seeds,
        cap,
        video=video,
        fps=fps,
        overlay=not args.no_overlay,
        env=env_asked(args, policy),
        deterministic=args.deterministic,
        target=args.target,
    )
