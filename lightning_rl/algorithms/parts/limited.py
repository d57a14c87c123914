"""What the algorithms that keep limits share."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from torch import Tensor

from lightning_rl.algorithms.base import Algorithm
from lightning_rl.core.errors import UsageError
from lightning_rl.core.records import Batch
from lightning_rl.envs.reading.readers import column_name
from lightning_rl.networks.scaling.multipliers import COSTS, Multipliers
from lightning_rl.settings import checks
from lightning_rl.training.needs import Needs


class Limited(Algorithm):
    """Learns the value of each limit's cost too, and takes it off the reward's at a price.

    Args:
        limits: By name, the most that an episode's sum of `info[name]`, or of that logged column,
            may be on average. Replay then gives single steps, whatever `n_step` is.
    """

    def __init__(self, *, limits: dict[str, float] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not isinstance(limits, Mapping | None) or not all(
            isinstance(name, str) and name for name in limits or ()
        ):
            raise UsageError(
                f"model.limits={limits!r} is not allowed. Give names with numbers, as in "
                "{wear: 5}."
            )
        # In order of their names, as the order in which they were typed must not matter.
        given = sorted((limits or {}).items())
        self.limits = {name: checks.number(f"model.limits.{name}", x) for name, x in given}
        if self.limits:
            columns = {column_name(name): x for name, x in self.limits.items()}
            if len(columns) < len(self.limits):
                raise UsageError(f"model.limits={limits!r} has names that differ only by signs.")
            self.multipliers = Multipliers(columns, self.gamma, of_returns=self.on_policy)

    def needs(self) -> Needs:
        needs = replace(super().needs(), signals=tuple(self.limits))
        return replace(needs, n_step=1, inner_steps=False) if self.limits else needs

    def prepare(self, batch: Batch, sampler: str) -> dict[str, Tensor]:
        extras = super().prepare(batch, sampler)
        if self.multipliers is not None and not self.on_policy:
            extras[COSTS] = self.multipliers.as_learned(batch.extras[COSTS], batch.discount)
        return extras

    def metrics(self) -> dict[str, float]:
        prices = {} if self.multipliers is None else self.multipliers.metrics(self.reward_unit)
        return super().metrics() | prices
