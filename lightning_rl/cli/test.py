"""Play greedy episodes from a checkpoint, and report their returns."""

import argparse
import contextlib
import json
import sys
from typing import TYPE_CHECKING

from lightning_rl.cli.arguments import add_episode_arguments, episodes_asked, load_for_playing
from lightning_rl.moved import forwarding
from lightning_rl.text import as_json_data, say

if TYPE_CHECKING:
    from lightning_rl.envs.episodes import Score


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_episode_arguments(parser, episodes=10)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> None:
    seeds, cap = episodes_asked(args)
    with contextlib.redirect_stdout(sys.stderr):  # What an environment prints is not the result.
        score = load_for_playing(args).score(seeds, cap)
    say(_as_json(score) if args.json else _as_text(score))


def _as_json(score: "Score") -> str:
    names = ("mean_return", "std_return", "returns", "lengths", "unfinished")
    fields = {name: getattr(score, name) for name in names} | score.objectives | score.details
    return json.dumps(as_json_data(fields))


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


__getattr__ = forwarding(__name__)
