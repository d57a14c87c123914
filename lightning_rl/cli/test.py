"""Play a checkpoint's episodes, and report their returns.

Configs and keys as for `fit` change the environment, or give the Trainer loggers and callbacks.
"""

import argparse
import contextlib
import json
import sys
from typing import TYPE_CHECKING

from lightning_rl.cli.arguments import (
    add_config,
    add_episode_arguments,
    env_asked,
    episodes_asked,
    load_for_playing,
)
from lightning_rl.core.errors import UsageError
from lightning_rl.system.ram import importing_torch
from lightning_rl.system.text import as_json_data, say

if TYPE_CHECKING:
    from lightning_rl.envs.playing import Score


def add_arguments(parser: argparse.ArgumentParser, *, has_seed: bool = True) -> None:
    parser.usage = "%(prog)s --ckpt_path FILE [--config FILE ...] [--KEY VALUE ...] [options]"
    add_episode_arguments(parser, episodes=10, has_seed=has_seed)
    add_config(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> None:
    seeds, cap = episodes_asked(args)
    with contextlib.redirect_stdout(sys.stderr):  # What an environment prints is not the result.
        others = [x for x in args.overrides if x[:2] == "--" and not x.startswith("--data.env")]
        if args.command == "test" and not (args.config or others):
            policy = load_for_playing(args)
            style = {"deterministic": args.deterministic, "target": args.target}
            score: Score | None = policy.score(seeds, cap, env=env_asked(args, policy), **style)
        elif args.target:
            raise UsageError("--target is for test, with no config and no key outside data.env.")
        else:
            with importing_torch():
                from lightning_rl.cli.launching.test import launch_test

            score = launch_test(args, seeds.start, cap)
    if score is not None:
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
    if not score.deterministic:
        lines.append("The actions were drawn from the policy; see --deterministic.")
    if score.unfinished:
        lines.append(f"{score.unfinished} were cut off unfinished; see --max_episode_steps.")
    return "\n".join(lines)
