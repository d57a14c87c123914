"""The arguments that several commands share."""

import argparse
from typing import TYPE_CHECKING, Any

from lightning_rl.settings import checks
from lightning_rl.system.ram import importing_torch

if TYPE_CHECKING:
    from lightning_rl.serving.policy import Policy


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-c",
        "--config",
        action="append",
        default=[],
        metavar="NAME_OR_FILE",
        help="a shipped config (see `lightning-rl configs`) or a YAML file; may be repeated",
    )


def add_episode_arguments(
    parser: argparse.ArgumentParser, *, episodes: int, has_seed: bool = True
) -> None:
    parser.add_argument("--ckpt_path", required=True, metavar="FILE", help="such as best.ckpt")
    parser.add_argument("--episodes", type=number, metavar="N", help=f"default: {episodes}")
    parser.set_defaults(usual_episodes=episodes, seed=0)
    if has_seed:
        parser.add_argument(
            "--seed", type=number, help="the first episode's seed; the others count up from it"
        )
    parser.add_argument(
        "--max_episode_steps", type=number, metavar="N", help="cut longer episodes off"
    )
    parser.add_argument(
        "--target", type=float, nargs="+", metavar="X", help="for pareto: the returns to aim at"
    )
    add_deterministic(parser)
    add_allow_import(parser)


def add_deterministic(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--deterministic",
        "--evaluation.deterministic",
        type=_true_false_or_auto,
        nargs="?",
        const=True,
        metavar="true|false|auto",
        help="take the best actions, or draw them; default: auto, as the checkpoint's run chose",
    )
    parser.add_argument(
        "--stochastic",
        dest="deterministic",
        action="store_const",
        const=False,
        help="the same as --deterministic false",
    )


def _true_false_or_auto(text: str) -> bool | None:
    meanings = {"true": True, "false": False, checks.AUTO: None}
    if text.lower() not in meanings:
        raise argparse.ArgumentTypeError(f"{text!r} is not allowed. Give true, false or auto.")
    return meanings[text.lower()]


def add_jobs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--jobs",
        type=number,
        metavar="J",
        help="runs at a time; default: one per GPU, or else one per core",
    )
    parser.add_argument(
        "--cluster", metavar="local|HOST:PORT", help="make each run a task on this Ray cluster"
    )


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace --out if it exists")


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
    episodes = checks.optional_count("--episodes", args.episodes) or args.usual_episodes
    seed = checks.count("--seed", args.seed, low=0)
    cap = checks.optional_count("--max_episode_steps", args.max_episode_steps)
    return range(seed, seed + episodes), cap


def load_for_playing(args: argparse.Namespace) -> "Policy":
    with importing_torch():
        import torch

        from lightning_rl.serving.policy import load_policy

    torch.set_num_threads(1)  # One observation at a time gains nothing from more.
    return load_policy(args.ckpt_path, allow_import=args.allow_import)


def env_asked(args: argparse.Namespace, policy: "Policy") -> dict[str, Any] | None:
    if not args.overrides:
        return None
    from lightning_rl.cli.parsing.schema import env_changes

    return env_changes(args.overrides, policy.module.env_settings or {})
