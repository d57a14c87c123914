"""What a search has found, as tables and as a picture."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import optuna
from matplotlib.figure import Figure
from optuna.importance import PedAnovaImportanceEvaluator, get_param_importances
from optuna.trial import FrozenTrial, TrialState, create_trial

from lightning_rl.experiments.search import Search
from lightning_rl.experiments.study import state_of
from lightning_rl.system.files import write_output
from lightning_rl.system.text import as_csv

PICTURE = "importance.png"
_PANELS_A_ROW = 3
_LOOKS: dict[TrialState, dict[str, Any]] = {
    TrialState.COMPLETE: {"label": "complete", "color": "C0"},
    TrialState.PRUNED: {"label": "pruned", "color": "C1", "marker": "x"},
}


def write_trials(search: Search, folder: Path) -> None:
    """Write the table of trials; and if any has a score, what each key mattered."""
    trials, importances = search.study.trials, _importances(search)
    rows = [
        (x.number, state_of(x).name.lower(), x.value, *map(x.params.get, search.space))
        for x in trials
    ]
    _write(folder / "trials.csv", [("trial", "state", "score", *search.space), *rows])
    if all(trial.value is None for trial in trials):
        return
    _write(folder / "importance.csv", [("key", "importance"), *importances.items()])
    figure = _figure(search, importances)
    write_output(folder / PICTURE, lambda file: figure.savefig(file, format="png", dpi=110))


def write_finalists(
    best: Sequence[FrozenTrial], scores: Mapping[int, list[Any]], folder: Path
) -> list[Sequence[Any]]:
    rows: list[Sequence[Any]] = [("trial", "fresh seeds", "each", "in the search", *best[0].params)]
    for trial in best:
        each = scores[trial.number]
        texts = " ".join("failed" if x is None else f"{x:.4g}" for x in each)
        mean = "" if None in each else fmean(each)
        rows.append((trial.number, mean, texts, trial.value, *trial.params.values()))
    _write(folder / "finalists.csv", rows)
    return rows


def _importances(search: Search) -> dict[str, float]:
    """How far the best trials crowd together in each key (PED-ANOVA), as shares of 1."""
    study = optuna.create_study(direction="maximize")
    # Pruned trials count by their last score, since they show best what does not work.
    study.add_trials(
        create_trial(params=x.params, distributions=x.distributions, value=x.value)
        for x in search.study.get_trials(states=list(_LOOKS))
        if x.value is not None
    )
    if len(study.trials) < 2:
        return dict.fromkeys(search.space, 1 / len(search.space))
    with warnings.catch_warnings(action="ignore"):  # Optuna calls the method experimental.
        found = get_param_importances(study, evaluator=PedAnovaImportanceEvaluator())
    return {key: float(share) for key, share in found.items()}


def _figure(search: Search, importances: dict[str, float]) -> Figure:
    columns = min(len(importances), _PANELS_A_ROW)
    rows = -(-len(importances) // columns)
    figure = Figure(figsize=(1 + 3.6 * columns, 3.4 * rows), layout="constrained")
    for place, (key, share) in enumerate(importances.items(), 1):
        axes, distribution = figure.add_subplot(rows, columns, place), search.space[key]
        for state, look in _LOOKS.items():
            trials = [x for x in search.study.get_trials(states=[state]) if x.value is not None]
            places = [distribution.to_internal_repr(x.params[key]) for x in trials]
            axes.scatter(places, [x.value for x in trials], **look)  # type: ignore[arg-type]
        if choices := getattr(distribution, "choices", None):
            axes.set_xticks(range(len(choices)), choices, parse_math=False)
            axes.set_xlim(-0.5, len(choices) - 0.5)
        elif distribution.log:
            axes.set_xscale("log")
        axes.set(title=f"Importance {share:.0%}", xlabel=key, ylabel="evaluation return")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


def _write(path: Path, rows: Sequence[Sequence[Any]]) -> None:
    write_output(path, lambda file: file.write(as_csv(rows).encode()))
