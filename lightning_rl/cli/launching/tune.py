"""From `tune`'s arguments to a search, and from its runs to the best config."""

import argparse
import importlib.util
import json
import re
from pathlib import Path
from typing import Any

from lightning_rl.cli.launching.fit import RunCLI, given_layers, merged_config
from lightning_rl.cli.launching.sweep import progress, refuse_own_flags, uses_gpus
from lightning_rl.cli.parsing.yaml_reader import parse
from lightning_rl.core.errors import RunError, UsageError
from lightning_rl.envs.config import NO_ENV
from lightning_rl.experiments import sweep
from lightning_rl.runs.checkpoint_file import LAST
from lightning_rl.serving.policy import load_policy
from lightning_rl.settings import checks
from lightning_rl.settings.trust import import_allowed, named_code
from lightning_rl.system.files import write_output
from lightning_rl.system.text import aligned, say, shell_line
from lightning_rl.training.reporting.evaluator import MERIT_KEY
from lightning_rl.training.run_config import to_yaml
from lightning_rl.training.trainer import quiet_lightning

BEST_CONFIG = "best.yaml"
_RANGE = re.compile(r"\s*([\w.]+)\s*=\s*(log|uniform|int|choice)\s*\((.*)\)\s*", re.S)
_TEST_EPISODES = 20


def launch_tune(args: argparse.Namespace) -> None:
    if importlib.util.find_spec("optuna") is None:
        raise UsageError("Searching needs the 'tune' extra. Install it: pip install optuna")
    from lightning_rl.experiments import search, search_report

    import_allowed(args.allow_import)
    trials, finalists, seeds = (
        checks.count(f"--{name}", getattr(args, name)) for name in ("trials", "finalists", "seeds")
    )
    space, folder = _read_space(args.space), Path(args.run_dir).expanduser()
    refuse_own_flags(space, args.overrides)
    cli = _checked_ends(args, space)
    config, shared = cli.with_defaults(), [f"--config={name}" for name in args.config]
    if not config["evaluation"]["every_steps"]:
        raise UsageError(
            "A search scores its trials by their evaluations. Set evaluation.every_steps."
        )
    shared += [*(f"--allow_import={module}" for module in args.allow_import), *args.overrides]
    study = search.Search(folder, space, shared, config, prunes=not args.no_pruning)
    devices = config["trainer"]["devices"]
    opening = sweep.open_slots(
        checks.cluster("--cluster", args.cluster),
        checks.optional_count("--jobs", args.jobs),
        max(trials, finalists * seeds),
        devices if isinstance(devices, int) else 1,
        uses_gpus(cli),
    )
    with opening as slots, progress(study.members) as show:
        study.run_trials(trials, slots, show)
        search_report.write_trials(study, folder)
        best = study.best(finalists)
        runs = study.run_again(best, seeds, slots, show)

    allowed = [*args.allow_import, *(code.module for code in named_code(config))]
    scores = {number: [_score(x, config, allowed) for x in own] for number, own in runs.items()}
    rows = search_report.write_finalists(best, scores, folder)
    say(aligned(rows))
    complete = {number: x for number, x in scores.items() if None not in x}
    if not complete:
        raise RunError(f"Each of the best failed on a fresh seed. {sweep.failures(study.members)}")
    winner = max(best, key=lambda trial: sum(complete.get(trial.number, [-float("inf")])))  # type: ignore[arg-type]
    text = to_yaml(_built(args, search.values_of(winner)).with_defaults())
    write_output(folder / BEST_CONFIG, lambda file: file.write(text.encode()))
    mean = sum(complete[winner.number]) / seeds  # type: ignore[arg-type]
    say(f"Trial {winner.number} is the best, with a mean return of {mean:.5g} on fresh seeds.")
    say(f"  Train:  {shell_line(['lightning-rl', 'fit', '--config', str(folder / BEST_CONFIG)])}")
    say(f"  Look:   {folder / search_report.PICTURE}")
    # That some settings diverge is a finding. Any other failure may have cost the best of them.
    if diverged := [x.name for x in study.members if x.has_diverged]:
        say(f"These diverged: {', '.join(diverged)}.")
    if report := sweep.failures([x for x in study.members if not x.has_diverged]):
        raise RunError(f"The search is not complete: {report}")


def _read_space(entries: list[str]) -> dict[str, tuple[str, list[Any]]]:
    space: dict[str, tuple[str, list[Any]]] = {}
    for entry in entries:
        if (found := _RANGE.fullmatch(entry)) is None or found[1] in space:
            raise UsageError(
                f"--space {entry} is not allowed. Give each key once, as KEY=log(a,b), "
                "uniform(a,b), int(a,b) or choice(a,b,c)."
            )
        key, kind, values = found[1], found[2], parse(f"[{found[3]}]", name := f"--space {entry}")
        if kind != "choice":
            values = list(checks.interval(name, values))
            checks.number(name, values[0], low=0 if kind == "log" else -float("inf"), above=True)
        if kind == "int":
            values = [checks.count(name, x, low=-(2**53)) for x in values]
        if not values or any(values.count(value) > 1 for value in values):
            raise UsageError(f"{name} is not allowed. Give each value once.")
        space[key] = kind, values
    return dict(sorted(space.items()))


def _checked_ends(args: argparse.Namespace, space: dict[str, tuple[str, list[Any]]]) -> RunCLI:
    """Refuse a wrong key, or a range with values that are not allowed, before any trial."""
    ends = range(max(len(values) for _, values in space.values()) - 1, -1, -1)
    settings = ({key: x[min(end, len(x) - 1)] for key, (_, x) in space.items()} for end in ends)
    cli = [_built(args, values) for values in settings][-1]
    for key, (kind, x) in space.items():
        if kind in ("log", "uniform"):
            first = {name: values[0] for name, (_, values) in space.items()}
            try:
                _built(args, first | {key: x[0] + min(0.5, (x[1] - x[0]) / 2)})
            except UsageError as error:
                raise UsageError(
                    f"--space {key}={kind}({x[0]},{x[1]}) draws fractions, but {error} Use "
                    "int(a,b) or choice(a,b,c)."
                ) from error
    return cli


def _built(args: argparse.Namespace, values: dict[str, Any]) -> RunCLI:
    overrides = [*args.overrides, *(f"--{key}={json.dumps(x)}" for key, x in values.items())]
    given = argparse.Namespace(**vars(args) | {"overrides": overrides})
    with quiet_lightning():
        return RunCLI(merged_config(given_layers(given, {})[0], overrides))


def _score(member: sweep.Member, config: dict[str, Any], allowed: list[str]) -> float | None:
    """Greedy play of the last checkpoint, on the evaluation's environment but not its episodes.

    Where play cannot tell, it is the run's own last estimate, rating or hypervolume.
    """
    if not member.is_finished():
        return None
    saved = member.saved()
    has_env = (config["evaluation"]["env"] or {}).get("id", config["data"]["env"]["id"]) != NO_ENV
    is_self_play = (config["data"].get("agents") or {}).get("pool_share")
    if not has_env or is_self_play:
        return saved.get(MERIT_KEY)
    if (policy := load_policy(member.folder / LAST, allow_import=allowed)).module.aims:
        return saved.get(MERIT_KEY)
    return policy.score(range(_TEST_EPISODES), env=saved["config"]["evaluation"]["env"]).merit
