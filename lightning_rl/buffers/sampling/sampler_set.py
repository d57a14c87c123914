"""Several sets of priorities for the same transitions."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from lightning_rl.buffers.sampling.held_out import HeldOut, held_out_sampler, is_held_out
from lightning_rl.buffers.sampling.samplers import SAMPLERS, ProportionalSampler
from lightning_rl.core.errors import UsageError, notices, suggest
from lightning_rl.core.seeds import spawn_seed

_PATIENCE = 1000


class SamplerSet:
    """Samplers by name, and which transitions each admits. They exist from `open` on.

    Attributes:
        specs: each one's kind, and the boolean extra field that admits a transition, if any.
        first_batch: how many minibatches a new sampler counts as drawn already.
    """

    def __init__(
        self, specs: dict[str, tuple[str, str | None]], seed: int, **settings: Any
    ) -> None:
        self.specs, self.seed, self.first_batch = specs, seed, 0
        self.opened: dict[str, ProportionalSampler] = {}
        self._settings = settings
        self._ticks: dict[str, np.ndarray] = {}
        self._draws_since_update: Counter[str] = Counter()
        self._has_warned = False

    def __getitem__(self, name: str) -> ProportionalSampler:
        if name not in self.specs:
            raise UsageError(f"There is no sampler '{name}'. {suggest(name, self.specs)}")
        if name not in self.opened:
            raise UsageError("The buffer is empty. Add transitions first.")
        return self.opened[name]

    def plan(self, specs: dict[str, tuple[str, str | None]], held_out: HeldOut | None) -> None:
        """Take a run's `specs`. With `held_out`, each gets a twin."""
        self._ticks = {}
        if held_out is not None:
            twins = {held_out_sampler(name): ("proportional", x) for name, (_, x) in specs.items()}
            self._ticks = dict.fromkeys(specs, held_out.trains)
            self._ticks |= dict.fromkeys(twins, held_out.validates)
            specs = specs | twins
        if self.opened and specs != self.specs:
            raise UsageError(
                "The buffer was filled with other samplers than the model uses. Make it with the "
                f"samplers {list(specs)}, or give its steps as data.dataset."
            )
        self.specs = specs

    def open(self) -> None:
        self.opened = {
            name: SAMPLERS[kind](seed=spawn_seed(self.seed, name), **self._settings)
            for name, (kind, _) in self.specs.items()
        }
        for sampler in self.opened.values():
            sampler.batches = self.first_batch

    def begin(self, seed: int, first_batch: int) -> None:
        self.seed, self.first_batch = seed, first_batch
        for name, sampler in self.opened.items():
            sampler.rng = np.random.default_rng(spawn_seed(seed, name))

    def admit(
        self,
        overwritten: np.ndarray,
        whole: np.ndarray,
        ticks: np.ndarray,
        extras: Callable[[np.ndarray], Mapping[str, np.ndarray]],
    ) -> None:
        """Take what `Storage.write` returns. `extras` gives the extra fields of slots."""
        for name, (_, where) in self.specs.items():
            admits = self._ticks.get(name)
            eligible = whole if admits is None else whole[admits[ticks % len(admits)]]
            if where:
                eligible = eligible[extras(eligible)[where].astype(bool)]
            self.opened[name].replace(overwritten, eligible)

    def count_draws(self, name: str, count: int) -> None:
        if not self._settings["alpha"] or self._has_warned or is_held_out(name):
            return
        self._draws_since_update[name] += count
        if self._draws_since_update[name] - count >= _PATIENCE:
            self._has_warned = True
            notices.warning(
                "Replay has given %d minibatches with no priority update, so it draws uniformly or "
                "by stale priorities. Return `errors` from the loss, call update_priorities, or "
                "set data.buffer.alpha to 0.",
                _PATIENCE,
            )

    def update(self, name: str, slots: np.ndarray, errors: np.ndarray) -> None:
        self._draws_since_update.clear()  # One sampler of several may be meant to stay uniform.
        self.opened[name].update(slots, errors)
