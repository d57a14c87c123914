"""From `sweep`'s arguments to checked members, and the view of their progress."""

import argparse
import hashlib
import itertools
import json
import math
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from rich.console import Console
from rich.live import Live
from rich.text import Text

from lightning_rl.cli.launching.fit import RunCLI, given_layers, merged_config, over_its_run
from lightning_rl.cli.parsing.layers import Config
from lightning_rl.cli.parsing.yaml_reader import parse
from lightning_rl.core.errors import RunError, UsageError, notices
from lightning_rl.envs.config import EnvConfig
from lightning_rl.experiments import sweep
from lightning_rl.experiments.sweep import FAILED, FINISHED, RUNNING, STOPPED, WAITING, Member
from lightning_rl.runs.checkpoint_file import BEST, read_checkpoint, run_info
from lightning_rl.settings import checks
from lightning_rl.settings.recording import changes_between, is_kept_in
from lightning_rl.settings.trust import import_allowed
from lightning_rl.system.text import aligned, say
from lightning_rl.training.processes.hardware import needs_gpu
from lightning_rl.training.trainer import SHOWN_DEFAULTS, quiet_lightning

_MOST_MEMBERS, _LONGEST_NAME = 100_000, 100
_SECONDS_PER_LINE = 30.0
_FREE_TO_CHANGE = (
    *("data.total_", "model.init_args.compile"),
    *(f"data.env.{name}" for name in EnvConfig.adjustable),
)
_ARGUMENT_LISTS = (
    *("model", "model.init_args"),
    *("data", "data.env", "data.buffer", "data.buffer.init_args"),
)
_OWN_FLAGS = ("seed_everything", "ckpt_path", "run_dir", "config", "print_config", "help_settings")


def launch_sweep(args: argparse.Namespace) -> None:
    import_allowed(args.allow_import)
    jobs, members = checks.optional_count("--jobs", args.jobs), plan_members(args)
    cluster = checks.cluster("--cluster", args.cluster)
    if args.list:
        say(aligned([("index", "run"), *((i, x.folder) for i, x in enumerate(members))]))
        return
    if args.index is not None:
        checks.number("--index", checks.count("--index", args.index, low=0), high=len(members) - 1)
        members = [members[int(args.index)]]
    ranks, takes_gpus = zip(*(_check(member, args) for member in members), strict=True)
    _raise_if_all_are_refused(members)
    for member in (x for x in members if x.refusal):
        notices.warning("%s is left out: %s", member.name, member.refusal)
    waiting = max(1, sum(x.state == WAITING for x in members))
    with (
        sweep.open_slots(cluster, jobs, waiting, max(ranks), any(takes_gpus)) as slots,
        progress(members) as show,
    ):
        received = sweep.run_members(members, slots, show)

    rows = [(x.name, x.state, _best_evaluation(x)) for x in members]
    say(aligned([("run", "state", "best evaluation"), *rows]))
    if any(x.state in (WAITING, STOPPED) for x in members):
        say("Run the same command again to finish what is missing.")
    if received:
        raise SystemExit(128 + received)
    _raise_if_all_are_refused(members)
    if report := sweep.failures(members):
        raise RunError(report)


def plan_members(args: argparse.Namespace) -> list[Member]:
    """Seeds change slowest, so that a sweep cut short has every setting."""
    first = checks.count("--first_seed", args.first_seed, low=0)
    seeds, grid = range(first, first + checks.count("--seeds", args.seeds)), _read_grid(args.grid)
    refuse_own_flags(grid, args.overrides, " For seeds, use --first_seed.")
    if len(seeds) * math.prod(map(len, grid.values())) > _MOST_MEMBERS:
        raise UsageError(f"--seeds and --grid make more than {_MOST_MEMBERS:,} runs.")
    shared = [f"--config={name}" for name in args.config]
    shared += [f"--allow_import={module}" for module in args.allow_import]
    members = []
    for seed, values in itertools.product(seeds, itertools.product(*grid.values())):
        setting = dict(zip(grid, values, strict=True))
        name = "/".join([*itertools.starmap(_folder_name, setting.items()), f"seed={seed}"])
        folder = Path(args.run_dir).expanduser() / name
        flags = [f"--{key}={json.dumps(value)}" for key, value in setting.items()]
        flags += [f"--seed_everything={seed}"]
        own = [f"--run_dir={folder}", "--ckpt_path=last"]
        members.append(Member(name, folder, [*shared, *own, *args.overrides, *flags]))
    return members


def refuse_own_flags(keys: Iterable[str], overrides: Sequence[str], advice: str = "") -> None:
    for key in [*keys, *(x.removeprefix("--").partition("=")[0] for x in overrides)]:
        if key in _OWN_FLAGS:
            raise UsageError(f"The runs cannot be given {key}, as each gets its own.{advice}")


def _read_grid(entries: Sequence[str]) -> dict[str, list[Any]]:
    grid: dict[str, list[Any]] = {}
    for entry in entries:
        key, _, text = entry.partition("=")
        values = parse(f"[{text}]", f"--grid {entry}")
        if not key or not values:
            raise UsageError(f"--grid {entry} is not allowed. Write --grid KEY=A,B.")
        if key in grid or any(values.count(value) > 1 for value in values):
            raise UsageError(f"--grid {entry} repeats a key or a value. Give each once.")
        grid[key] = values
    return dict(sorted(grid.items()))


def _folder_name(key: str, value: Any) -> str:
    """A name that had to be changed ends in a hash, so that no two values share a folder."""
    exact = f"{key}={value if isinstance(value, str) else json.dumps(value, separators=(',', ':'))}"
    safe = re.sub(r"[^A-Za-z0-9_.,=+-]+", "-", exact)[:_LONGEST_NAME]
    return safe if safe == exact else f"{safe}-{hashlib.sha256(exact.encode()).hexdigest()[:6]}"


def _check(member: Member, args: argparse.Namespace) -> tuple[int, bool]:
    """Mark a member that is finished or wrong. Return its ranks, and whether they take GPUs."""
    overrides = member.arguments[member.arguments.index("--ckpt_path=last") + 1 :]
    given = argparse.Namespace(**vars(args) | {"overrides": overrides})
    run = member.saved()
    try:
        line = over_its_run(given_layers(given, run)[0], run, args.allow_import)
        merged = merged_config(line, overrides)
        with quiet_lightning():
            config = (cli := RunCLI(merged)).with_defaults()
        takes_gpus = uses_gpus(cli)
    except UsageError as error:
        member.state, member.refusal = FAILED, str(error)
        return 1, False
    if saved := run.get("config"):
        env = config["data"]["env"]
        env |= {x: saved["data"]["env"].get(x) for x in EnvConfig.kept if env[x] is None}
        _refuse_another_experiment(member, saved, config)
        if member.is_finished() and is_kept_in(saved, config):
            member.state = FINISHED
    devices = config["trainer"]["devices"]
    return devices if isinstance(devices, int) else 1, takes_gpus


def uses_gpus(cli: RunCLI) -> bool:
    given = cli.trainer_settings
    if given["accelerator"] == "cpu" or not torch.cuda.device_count():
        return False
    is_left_to_us = all(given[name] == value for name, value in SHOWN_DEFAULTS.items())
    return not is_left_to_us or needs_gpu(cli.model, cli.datamodule)


def _refuse_another_experiment(member: Member, saved: Config, config: Config) -> None:
    """Finished seeds would keep the old setting, and others would change in mid-run."""
    changes = [
        change
        for section in ("model", "data")
        for change in _changes(section, saved[section], config[section])
        if not change.startswith(_FREE_TO_CHANGE)
    ]
    if changes:
        raise UsageError(
            f"{member.folder} is a run with other settings: {'; '.join(changes)}. Undo that, or "
            "choose another --run_dir."
        )


def _changes(key: str, saved: Any, current: Any) -> Iterator[str]:
    """As in a resume, an argument that only one side has is new to a later release."""
    if key in _ARGUMENT_LISTS and isinstance(saved, dict) and isinstance(current, dict):
        for name in filter(current.__contains__, saved):
            yield from _changes(f"{key}.{name}", saved[name], current[name])
    else:
        yield from changes_between(key, saved, current)


def _raise_if_all_are_refused(members: Sequence[Member]) -> None:
    if all(member.refusal for member in members):
        raise UsageError(members[0].refusal)


def _best_evaluation(member: Member) -> Any:
    with suppress(UsageError):
        return run_info(read_checkpoint(member.folder / BEST)).get("eval_return", "-")
    return "-"


@contextmanager
def progress(members: Sequence[Member]) -> Iterator[Callable[[], None]]:
    """Yield what shows the progress: in place on a terminal, and else as lines now and then."""

    def summary() -> str:
        return ", ".join(f"{n} {x}" for x, n in sorted(Counter(x.state for x in members).items()))

    def text() -> str:
        running = [(f"  {x.name}", x.last_words()) for x in members if x.state == RUNNING]
        return "\n".join(filter(None, [summary(), aligned(running)]))

    console = Console()
    if console.is_terminal and not console.is_dumb_terminal:
        with Live(console=console, auto_refresh=False, transient=True) as live:
            yield lambda: live.update(Text(text(), no_wrap=True), refresh=True)
        return
    shown, shown_at = "", 0.0

    def show() -> None:
        nonlocal shown, shown_at
        if summary() != shown or time.monotonic() - shown_at > _SECONDS_PER_LINE:
            say(text() if summary() == shown else summary())
            shown, shown_at = summary(), time.monotonic()

    yield show
