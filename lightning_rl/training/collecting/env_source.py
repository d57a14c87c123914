"""What the sources that step `data.env` share: its seeds, its saved form and its failures."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import pytorch_lightning as pl

from lightning_rl.core.errors import RunError, notices
from lightning_rl.core.seeds import spawn_seed
from lightning_rl.core.tensor_codec import from_plain, to_plain
from lightning_rl.envs.records import EnvFailure
from lightning_rl.training.collecting.source import Source
from lightning_rl.training.collecting.stored_envs import (
    as_columns,
    as_rows,
    with_values,
    without_values,
)
from lightning_rl.training.context import callbacks_of, data_of, learner_of
from lightning_rl.training.listener import Listener
from lightning_rl.training.ranks import Ranks

UNSAVED = "it could not be saved"


class EnvSource(Source):
    def __init__(self, trainer: pl.Trainer) -> None:
        super().__init__()
        self._trainer, self._learner, self._ranks = trainer, learner_of(trainer), Ranks(trainer)
        data, self._clock = data_of(trainer), self._learner.clock
        self._env, self._dataset = data.env, data.dataset
        self._counts_episodes = bool(data.episodes_per_round)
        listeners = callbacks_of(trainer, Listener)
        self._watchers = [x for x in listeners if type(x).on_tick is not Listener.on_tick]
        self._told_unsaved: set[str] = set()
        self._first = self._ranks.rank * self._env.num_envs
        path = ("env", self._ranks.rank, self._clock.steps)
        self._seeds = [spawn_seed(data.seed, *path, i) for i in range(self._env.num_envs)]

    def _stored(self, states: list[dict[str, Any]], *, after_failure: bool) -> Any:
        """Return a runner's `states` as a checkpoint holds them."""
        self._tell_of_unsaved(states)
        if after_failure:  # Some have made the tick that failed, and some have not.
            states = [state | {"has_failed": True} for state in states]
        return without_values(to_plain(as_columns(states), "the environment's state"), self._env)

    def _unstored(self, saved: Any) -> list[dict[str, Any]]:
        states = as_rows(from_plain(with_values(saved, self._env)))
        self._tell_of_unsaved(states)
        return states

    def _tell_of_unsaved(self, states: list[dict[str, Any]]) -> None:
        names = dict.fromkeys(name for state in states for name in state.get("unsaved") or ())
        if new := [name for name in names if name not in self._told_unsaved]:
            self._told_unsaved.update(new)
            notices.warning(
                "A checkpoint cannot hold %s, so a resume may not be exact. To save it, give the "
                "class state_dict and load_state_dict, or use rl.register_adapter.",
                ", ".join(new),
            )

    def _count_restarts(self, failures: Iterable[EnvFailure]) -> None:
        for failure in failures:
            if self.restarts >= self._env.max_restarts:
                raise self._last_failure(failure) from failure
            self.restarts += 1
            notices.warning("%s It is rebuilt.", self._explain(failure, self._step_of(failure)))

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except EnvFailure as failure:
            raise RunError(self._explain(failure, self._clock.steps)) from failure

    def _step_of(self, failure: EnvFailure) -> int:
        ahead = failure.tick * self._env.num_envs * self._ranks.size
        return self._clock.steps + ahead + self._first + (failure.env or 0) + 1

    def _last_failure(self, failure: EnvFailure) -> RunError:
        advice = failure.advice(self._env.max_restarts)
        return RunError(self._explain(failure, self._step_of(failure)) + advice)

    def _explain(self, failure: EnvFailure, step: int) -> str:
        which = "The environment" if failure.env is None else f"Environment {failure.env}"
        rank = f" of rank {self._ranks.rank}" if self._ranks.size > 1 else ""
        return f"{which}{rank} failed at step {step}: {failure}"


def as_losses(reasons: Iterable[str]) -> list[str]:
    return [
        f"an environment's episode was closed as truncated, as {x}" for x in dict.fromkeys(reasons)
    ]
