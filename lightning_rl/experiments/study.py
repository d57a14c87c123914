"""A search's Optuna study: its file, a trial's score, which trial to try next and which to stop."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean, median
from typing import Any

import filelock
import optuna
from optuna.distributions import BaseDistribution
from optuna.storages.journal import BaseJournalBackend
from optuna.trial import FrozenTrial, TrialState, create_trial

from lightning_rl.core.errors import UsageError
from lightning_rl.system.files import naming_write_failure

STUDY = "study.log"
# Optuna cannot reopen a trial. So one that fails stays open, and is marked with this attribute.
FAILURE = "failure"
# A trial is judged by this last share of its evaluations, and is not pruned in the first.
JUDGED_SHARE = 1 / 3
_RANDOM_TRIALS, _TRIALS_BEFORE_PRUNING = 8, 4
_RECORD_START = b'{"op_code"'


def open_storage(folder: Path) -> optuna.storages.BaseStorage:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    return optuna.storages.JournalStorage(_Journal(folder / STUDY))


def open_study(storage: optuna.storages.BaseStorage | Path) -> optuna.Study:
    """Open the study in a storage, or in a search's folder."""
    return optuna.create_study(
        storage=open_storage(storage) if isinstance(storage, Path) else storage,
        study_name="search",
        direction="maximize",
        load_if_exists=True,
    )


def state_of(trial: FrozenTrial) -> TrialState:
    has_failed = FAILURE in trial.user_attrs and not trial.state.is_finished()
    return TrialState.FAIL if has_failed else trial.state


def score_of(trial: FrozenTrial, evaluations: int | None = None) -> float:
    """Return the mean of the latest of a trial's first `evaluations`, by default of all."""
    scores = [score for _, score in sorted(trial.intermediate_values.items())][:evaluations]
    return fmean(scores[-max(1, round(len(scores) * JUDGED_SHARE)) :])


def lags(trial: FrozenTrial, complete: Sequence[FrozenTrial], evaluations: int) -> bool:
    """Whether its score is below the median that the `complete` trials had at the same point.

    Optuna's pruners go by the best evaluation so far, and so keep a trial that has collapsed.
    """
    others = [score_of(x, evaluations) for x in complete if x.intermediate_values]
    return len(others) >= _TRIALS_BEFORE_PRUNING and score_of(trial, evaluations) < median(others)


def draw(
    space: Mapping[str, BaseDistribution], trials: Sequence[FrozenTrial], seed: int
) -> dict[str, Any]:
    """Return the values that TPE chooses after `trials`.

    TPE ignores failed trials, and so is drawn to where they lie, as a place not yet tried. It is
    shown them as pruned before their first evaluation, which it ranks below all others.
    """
    sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed)
    shown = optuna.create_study(direction="maximize", sampler=sampler)
    shown.add_trials(
        create_trial(state=TrialState.PRUNED, params=x.params, distributions=x.distributions)
        if state_of(x) is TrialState.FAIL
        else x
        for x in trials
        if x.params.keys() == space.keys()
    )
    return shown.ask(dict(space)).params


class _Journal(BaseJournalBackend):
    """Optuna's file of one JSON record a line, which here survives a kill in mid-write.

    A torn last line is ignored, and the next write replaces it. The lock ends with its process.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, filelock.FileLock(path.with_name(f".{path.name}.lock"))
        # Where each record read so far starts, and last where the next one will.
        self._starts = [0]
        with naming_write_failure(path):
            path.open("ab").close()

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        with self._lock:
            return list(self._records(log_number_from))

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        text = "".join(f"{json.dumps(x, separators=(',', ':'))}\n" for x in logs)
        with naming_write_failure(self._path), self._lock, self._path.open("ab") as file:
            self.read_logs(len(self._starts) - 1)
            file.truncate(self._starts[-1])
            file.write(text.encode())
            file.flush()
            os.fsync(file.fileno())

    def _records(self, first: int) -> Iterator[dict[str, Any]]:
        del self._starts[first + 1 :]
        with self._path.open("rb") as file:
            file.seek(self._starts[first])
            lines = file.readlines()
        for count, line in enumerate(lines, 1):
            if (record := _parsed(line)) is not None:
                self._starts.append(self._starts[-1] + len(line))
                yield record
            elif count < len(lines):
                raise UsageError(
                    f"Line {first + count} of {self._path} is damaged. Restore the file, or choose "
                    "another --run_dir."
                )


def _parsed(line: bytes) -> Any:
    """Optuna's own writer appends to a torn line, which then ends in a whole record."""
    try:
        return json.loads(line[max(0, line.rfind(_RECORD_START)) :]) if line[-1:] == b"\n" else None
    except ValueError:
        return None
