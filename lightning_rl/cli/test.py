"""Play greedy episodes from a checkpoint, and report their returns."""

import argparse
import contextlib
import json
import sys
from typing import TYPE_CHECKING

from lightning_rl import checks
from lightning_rl.memory import importing_torch
from lightning_rl.output import say

if TYPE_CHECKING:
    from lightning_rl.envs.episodes import Score
    from lightning_rl.policy import Policy


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_episode_arguments(parser, episodes=10)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def add_episode_arguments(parser: argparse.ArgumentParser, *, episodes: int) -> None:
    parser.add_argument("--ckpt_path", required=True, metavar="FILE", help="such as best.ckpt")
    parser.add_argument(
        "--episodes", type=number, default=episodes, metavar="N", help=f"default: {episodes}"
    )
    parser.add_argument(
        "--seed", type=number, default=0, help="of the first episode; the others count up from it"
    )
    parser.add_argument(
        "--max_episode_steps", type=number, metavar="N", help="cut longer episodes off"
    )
    add_allow_import(parser)


def add_allow_import(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--allow_import",
        action="append",
        default=[],
        metavar="MODULE",
        help="a module of your own that the checkpoint may import; repeat it for several",
    )


def number(text: str) -> float:
    """Read 1e3 as well as 1000; `checks.count` then says if it is not whole."""
    return int(text) if text.lstrip("-").isdecimal() else float(text)


def episodes_asked(args: argparse.Namespace) -> tuple[range, int | None]:
    """Return the episodes' seeds, and where they are cut off."""
    episodes = checks.count("--episodes", args.episodes)
    seed = checks.count("--seed", args.seed, low=0)
    cap = args.max_episode_steps
    cap = None if cap is None else checks.count("--max_episode_steps", cap)
    return range(seed, seed + episodes), cap


def load_for_playing(args: argparse.Namespace) -> "Policy":
    with importing_torch():
        import torch

        from lightning_rl.policy import load_policy

    torch.set_num_threads(1)  # One observation at a time gains nothing from more.
    return load_policy(args.ckpt_path, allow_import=args.allow_import)


def run(args: argparse.Namespace) -> None:
    seeds, cap = episodes_asked(args)
    with contextlib.redirect_stdout(sys.stderr):  # What an environment prints is not the result.
        score = load_for_playing(args).score(seeds, cap)
    say(_as_json(score) if args.json else _as_text(score))


def _as_json(score: "Score") -> str:
    names = ("mean_return", "std_return", "returns", "lengths", "unfinished")
    return json.dumps(
        {name: getattr(score, name) for name in names} | score.objectives | score.details
    )


def _as_text(score: "Score") -> str:
    returns, lengths = score.returns, score.lengths
    lines = [
        f"Return over {len(returns)} episodes: mean {score.mean_return:.2f}, standard deviation "
        f"{score.std_return:.2f}, range {min(returns):.2f} to {max(returns):.2f}",
        f"Length: mean {sum(lengths) / len(lengths):.1f}, range {min(lengths)} to {max(lengths)}",
        *(f"{name}: mean {mean:.2f}" for name, mean in (score.objectives | score.details).items()),
    ]
    if score.unfinished:
        lines.append(f"{score.unfinished} were cut off unfinished; see --max_episode_steps.")
    return "\n".join(lines)
