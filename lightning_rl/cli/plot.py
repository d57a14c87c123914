"""Draw runs, grouped by the settings in which they differ, and print a table of their scores.

  lightning-rl plot runs/a --out a.png
  lightning-rl plot runs/a runs/b --out b.svg --y train/loss 'episode/won_*' --x episodes

The table is written beside the picture too, as CSV. Runs may still be in progress.
"""

import argparse
from contextlib import suppress
from pathlib import Path

from lightning_rl.cli.arguments import add_allow_import, number
from lightning_rl.core.errors import UsageError
from lightning_rl.settings import checks
from lightning_rl.system.text import aligned, as_csv, say

_FORMATS = (".png", ".svg", ".pdf")
_HEADERS = (
    b"setting,quantity,runs,",
    b"setting,run,return_0,",
    b"run,objective,share_of_states",
    b"run,quantity,least,",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", nargs="+", metavar="DIR", help="runs, or folders of runs")
    parser.add_argument("--out", required=True, metavar="FILE", help=f"{', '.join(_FORMATS)}")
    parser.add_argument(
        "--y",
        action="extend",
        nargs="+",
        default=[],
        metavar="NAME",
        help="TensorBoard tags or columns of episodes.csv, with * for any; default: the returns",
    )
    parser.add_argument("--x", choices=("steps", "episodes", "time"), default="steps")
    parser.add_argument(
        "--statistic", choices=("mean", "iqm"), default="mean", help="iqm: interquartile mean"
    )
    parser.add_argument(
        "--band", choices=("bootstrap", "std"), default="bootstrap", help="over the runs of a group"
    )
    parser.add_argument(
        "--smooth",
        type=number,
        metavar="N",
        help="points in a moving mean; default: 1/40 of the points",
    )
    parser.add_argument(
        "--kind",
        choices=("curves", "pareto", "winners", "uncertainty"),
        default="curves",
        help="pareto: two objectives' returns; winners: which objective acts where; "
        "uncertainty: a deep explorer's values over a grid",
    )
    add_allow_import(parser)


def run(args: argparse.Namespace) -> None:
    from lightning_rl.experiments import objective_plots, plots, runs, uncertainty_plot
    from lightning_rl.system.files import write_output

    out = Path(args.out).expanduser()
    if out.suffix.lower() not in _FORMATS or out.is_dir():
        raise UsageError(f"--out {out} is not a picture's name. End it in {', '.join(_FORMATS)}.")
    if (table := out.with_suffix(".csv")).exists() and not _is_our_table(table):
        raise UsageError(f"--out {out} would put its table over {table}. Choose another name.")
    smooth = checks.optional_count("--smooth", args.smooth)
    groups = runs.grouped(runs.find_runs(args.folders))
    if args.kind == "curves":
        reading = plots.Reading(args.x, args.statistic, args.band, smooth)
        quantities = plots.quantities_of(groups, args.y)
        rows = plots.score_table(groups, quantities, reading)
        figure = plots.draw_curves(groups, quantities, reading)
    elif args.kind == "pareto":
        figure, rows = objective_plots.draw_pareto(groups, args.allow_import)
    elif args.kind == "winners":
        figure, rows = objective_plots.draw_winners(groups, args.allow_import)
    else:
        figure, rows = uncertainty_plot.draw_uncertainty(groups, args.allow_import)
    plots.save_figure(figure, out)
    write_output(table, lambda file: file.write(as_csv(rows).encode()))
    say(f"{aligned(rows)}\nThe picture is {out}, and the table {table}")


def _is_our_table(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return file.readline(100).startswith(_HEADERS)
    return False
