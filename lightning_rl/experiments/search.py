"""A search over settings: an Optuna study in a folder, whose trials are runs of their own.

Whoever works on a run holds a lock in its folder. So a run whose process was killed is free for
anyone to continue, on any machine that sees the folder.
"""

import json
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import filelock
import optuna
import pytorch_lightning as pl
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from lightning_rl.core.errors import RunError, UsageError
from lightning_rl.envs.playing import Score
from lightning_rl.experiments import sweep
from lightning_rl.experiments.study import (
    FAILURE,
    JUDGED_SHARE,
    draw,
    lags,
    open_storage,
    open_study,
    score_of,
)
from lightning_rl.experiments.sweep import FAILED, FINISHED, WAITING, Member, Slot
from lightning_rl.settings import variables
from lightning_rl.settings.recording import changes_between, is_kept_in
from lightning_rl.system.files import naming_bad_output
from lightning_rl.training.context import clock_of
from lightning_rl.training.listener import Listener
from lightning_rl.training.ranks import Ranks

# No trial has these seeds, since a trial's seed is its number.
FIRST_FRESH_SEED = 1_000_000
# One that needs more memory than there is would be killed for ever.
_MOST_KILLS = 3
_SECONDS_BETWEEN_LOOKS = 1.0


def values_of(trial: FrozenTrial) -> dict[str, Any]:
    """Choices are kept as JSON, since Optuna takes no lists."""
    return {key: json.loads(x) if isinstance(x, str) else x for key, x in trial.params.items()}


class Reporter(Listener):
    """In a trial's process, it gives the study each evaluation, and stops a trial that lags."""

    def __init__(self, folder: str, number: int, prunes: bool = True) -> None:
        self._folder, self._number, self._prunes = Path(folder), number, prunes
        self._evaluations = 0

    def state_dict(self) -> dict[str, Any]:
        return {"evaluations": self._evaluations}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._evaluations = state_dict["evaluations"]

    def on_evaluation(self, trainer: pl.Trainer, score: Score) -> None:
        self._evaluations += 1
        trainer.should_stop |= Ranks(trainer).first(lambda: self._report(trainer, score))

    def _report(self, trainer: pl.Trainer, score: Score) -> bool:
        study, clock = open_study(self._folder), clock_of(trainer)
        if study.trials[self._number].state.is_finished():  # Its run is being continued by hand.
            return False
        trial = optuna.Trial(study, self._number)
        if self._evaluations not in study.trials[self._number].intermediate_values:
            trial.report(score.merit, self._evaluations)
        can_prune = self._prunes and clock.share_done >= JUDGED_SHARE and not clock.finished
        complete = study.get_trials(states=[TrialState.COMPLETE])
        if is_pruned := can_prune and lags(study.trials[self._number], complete, self._evaluations):
            trial.set_user_attr("pruned", True)
        return is_pruned


class Search:
    """`space` has each key's kind of range and its values. `arguments` are those of all runs."""

    def __init__(
        self,
        folder: Path,
        space: dict[str, tuple[str, list[Any]]],
        arguments: list[str],
        config: dict[str, Any],
        *,
        prunes: bool,
    ) -> None:
        self._folder, self._arguments, self._prunes = folder, arguments, prunes
        self.space = {key: _distribution(*x) for key, x in space.items()}
        self.members: list[Member] = []
        self._claims: dict[str, Any] = {}
        self._kills: Counter[str] = Counter()
        # The trials that have failed here. The next command tries them again.
        self._given_up: set[int] = set()
        self._asking = filelock.FileLock(folder / ".asking")
        with naming_bad_output(folder):
            folder.mkdir(parents=True, exist_ok=True)
            with self._asking:
                self._storage = open_storage(folder)
                self.study = open_study(self._storage)
                self._require_same(json.loads(json.dumps({"space": space, **config})))

    def run_trials(self, count: int, slots: Sequence[Slot], show: Callable[[], None]) -> None:
        def look() -> bool:
            for member in self._ended():
                self._tell(member)
            while self._has_room(slots) and (chosen := self._next_trial(count)):
                self.members.append(chosen)
            return len(self.study.trials) >= count and not self._open_trials()

        self._work(look, slots, show)

    def best(self, count: int) -> list[FrozenTrial]:
        complete = self.study.get_trials(states=[TrialState.COMPLETE])
        if not complete:
            raise RunError(f"No trial ran to its end. {sweep.failures(self.members)}".strip())
        distinct: dict[str, FrozenTrial] = {}
        for trial in sorted(complete, key=lambda trial: -(trial.value or 0)):
            distinct.setdefault(repr(trial.params), trial)
        return list(distinct.values())[:count]

    def run_again(
        self, best: list[FrozenTrial], seeds: int, slots: Sequence[Slot], show: Callable[[], None]
    ) -> dict[int, list[Member]]:
        """Train each of the `best` on fresh seeds, and return those runs by its number."""
        fresh = range(FIRST_FRESH_SEED, FIRST_FRESH_SEED + seeds)
        runs = {
            x.number: [self._run(f"finalists/{x.number}/seed={k}", x, k) for k in fresh]
            for x in best
        }
        left = [member for members in runs.values() for member in members]

        def look() -> bool:
            for ended in self._ended():
                self._claims.pop(ended.name).release()
            while self._has_room(slots) and (member := next(filter(self._claim, left), None)):
                left.remove(member)
                member.state = FINISHED if member.is_finished() else WAITING
                self.members.append(member)
            return not (left or self._claims)

        self._work(look, slots, show)
        return runs

    def _work(
        self, look: Callable[[], bool], slots: Sequence[Slot], show: Callable[[], None]
    ) -> None:
        """Run whatever `look` adds to the members, until it says that all is done."""

        def look_and_show() -> None:
            look()
            show()

        while not look():
            if received := sweep.run_members(self.members, slots, look_and_show):
                raise SystemExit(128 + received)
            time.sleep(_SECONDS_BETWEEN_LOOKS)

    def _ended(self) -> list[Member]:
        """A run that something else has killed has not ended: it goes on from its last save."""
        ended = [x for x in self.members if x.name in self._claims and x.has_ended]
        for member in (x for x in ended if x.was_killed):
            self._kills[member.name] += 1
            if self._kills[member.name] < _MOST_KILLS:
                member.state = WAITING
        return [x for x in ended if x.has_ended]

    def _open_trials(self) -> list[FrozenTrial]:
        unfinished = self.study.get_trials(states=[TrialState.RUNNING])
        return [trial for trial in unfinished if trial.number not in self._given_up]

    def _has_room(self, slots: Sequence[Slot]) -> bool:
        """One that a signal has stopped keeps its place, so that no other begins."""
        return sum(x.name in self._claims for x in self.members) < len(slots)

    def _claim(self, member: Member) -> bool:
        if member.name in self._claims:
            return False
        member.folder.mkdir(parents=True, exist_ok=True)
        try:
            self._claims[member.name] = filelock.FileLock(member.folder / ".claim").acquire(0).lock
        except filelock.Timeout:
            return False
        return True

    def _next_trial(self, count: int) -> Member | None:
        with self._asking:
            for trial in self._open_trials():
                if self._claim(member := self._trial_run(trial)):
                    return self._completed(trial.number, member)
            if (number := len(self.study.trials)) >= count:
                return None
            self.study.ask()
            self._claim(member := self._trial_run(self.study.trials[number]))
            return self._completed(number, member)

    def _completed(self, number: int, member: Member) -> Member:
        """Draw whichever of its values a trial still lacks, which after a kill may be only some."""
        if lacking := self.space.keys() - self.study.trials[number].params.keys():
            values = draw(self.space, self.study.trials, seed=number)
            for key in sorted(lacking):
                value = self.space[key].to_internal_repr(values[key])
                self._storage.set_trial_param(number, key, value, self.space[key])
        member = self._trial_run(self.study.trials[number])
        is_pruned = self.study.trials[number].user_attrs.get("pruned")
        member.state = FINISHED if is_pruned or member.is_finished() else WAITING
        return member

    def _tell(self, member: Member) -> None:
        trial = self.study.trials[int(member.folder.name)]
        with self._asking:
            if trial.state.is_finished():
                pass
            elif trial.user_attrs.get("pruned"):
                member.state = "pruned"
                self.study.tell(trial.number, state=TrialState.PRUNED)
            elif member.state == FAILED or not trial.intermediate_values:
                if member.state != FAILED:
                    member.state, member.refusal = FAILED, "it ended before its first evaluation"
                self._given_up.add(trial.number)
                self._storage.set_trial_user_attr(trial.number, FAILURE, True)
            else:
                self.study.tell(trial.number, score_of(trial))
            self._claims.pop(member.name).release()

    def _trial_run(self, trial: FrozenTrial) -> Member:
        member = self._run(f"trials/{trial.number}", trial, trial.number)
        given = {
            "folder": str(self._folder.resolve()),
            "number": trial.number,
            "prunes": self._prunes,
        }
        reporter = {"class_path": f"{__name__}.Reporter", "init_args": given}
        member.arguments.append(f"--trainer.callbacks+={json.dumps(reporter)}")
        return member

    def _run(self, name: str, trial: FrozenTrial, seed: int) -> Member:
        values = values_of(trial) | {"seed_everything": seed}
        flags = [f"--{key}={json.dumps(value)}" for key, value in values.items()]
        own = [f"--run_dir={self._folder / name}", "--ckpt_path=last"]
        return Member(name, self._folder / name, [*own, *self._arguments, *flags])

    def _require_same(self, settings: dict[str, Any]) -> None:
        """Scores from other settings would mislead the search."""
        settings = {name: settings[name] for name in ("space", "model", "data", "evaluation")}
        if (saved := self.study.user_attrs.get("settings")) is None:
            self.study.set_user_attr("settings", variables.unsealed(settings))
        elif saved["space"] != settings["space"] or not is_kept_in(saved, settings):
            changes = (
                x for name in saved for x in changes_between(name, saved[name], settings[name])
            )
            raise UsageError(
                f"{self._folder} holds a search with other settings: {'; '.join(changes)}. Undo "
                "that, or choose another --run_dir."
            )


def _distribution(kind: str, values: list[Any]) -> Any:
    if kind == "choice":
        return CategoricalDistribution([json.dumps(value) for value in values])
    low, high = values
    return (
        IntDistribution(low, high) if kind == "int" else FloatDistribution(low, high, kind == "log")
    )
