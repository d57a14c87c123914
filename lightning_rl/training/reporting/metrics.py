"""Statistics of episodes, as torchmetrics `Metric`s."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from lightning_rl.core.errors import UsageError
from lightning_rl.envs.reading.readers import SUCCESS_RATE
from lightning_rl.envs.records import Episode
from lightning_rl.functional.returns import interquartile_mean
from lightning_rl.settings.class_paths import ClassSpec


class EpisodeMetric(Metric):
    """Takes a number from each episode, and reduces them to one. With none it is NaN.

    A subclass gives `value_of`, `reduce` or both. As it stands it is the mean return.

    Examples:
        >>> class Short(rl.EpisodeMetric):
        ...     def value_of(self, episode):
        ...         return episode.length < 100
        >>> evaluator = rl.Evaluator(metrics={"short": Short()})
    """

    higher_is_better: bool | None = True
    full_state_update = False
    values: list[Tensor]

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.add_state("values", [], dist_reduce_fx="cat")

    def value_of(self, episode: Episode) -> float | None:
        """Return None for an episode that does not count."""
        return episode.total

    def reduce(self, values: Tensor) -> Tensor:
        """Take [episodes], of which there is at least one."""
        return values.mean()

    def update(self, episodes: Sequence[Episode]) -> None:
        values = [x for x in map(self.value_of, episodes) if x is not None]
        self.values.append(torch.tensor(values, dtype=torch.float64, device=self.device))

    def compute(self) -> Tensor:
        values = dim_zero_cat(self.values) if len(self.values) else torch.zeros(0)
        return self.reduce(values) if len(values) else values.new_tensor(torch.nan)


class MeanReturn(EpisodeMetric):
    """The mean of the episodes' returns.

    Examples:
        >>> log = rl.TrainingLog(metrics={"mean": rl.MeanReturn()})
    """


class MeanLength(EpisodeMetric):
    """The mean of the episodes' steps.

    Examples:
        >>> log = rl.TrainingLog(metrics={"steps": rl.MeanLength()})
    """

    higher_is_better = None

    def value_of(self, episode: Episode) -> float:
        return episode.length


class SuccessRate(EpisodeMetric):
    """The share of episodes whose last `info["is_success"]` is true, among those that have one.

    Examples:
        >>> log = rl.TrainingLog(metrics={"solved": rl.SuccessRate()})
    """

    def value_of(self, episode: Episode) -> float | None:
        return episode.details.get(SUCCESS_RATE)


class InterquartileMean(EpisodeMetric):
    """The mean of the middle half of the returns, which a few odd episodes do not move.

    Examples:
        >>> log = rl.TrainingLog(metrics={"iqm": rl.InterquartileMean()})
    """

    def reduce(self, values: Tensor) -> Tensor:
        return values.new_tensor(interquartile_mean(values.numpy(force=True)))


def built_metrics(key: str, given: Mapping[str, Any] | None) -> dict[str, Metric]:
    """Take metrics, their classes, or `{class_path: ..., init_args: {...}}`, by name."""
    if not isinstance(given, Mapping | None):
        raise UsageError(f"{key} needs a name for each metric, as in {{best: MyMetric()}}.")
    return {
        name: x
        if isinstance(x, Metric)
        else ClassSpec.parse(f"{key}.{name}", x, Metric).build(f"{key}.{name}")
        for name, x in (given or {}).items()
    }


def measured(
    prefix: str, metrics: Mapping[str, Metric], episodes: Sequence[Episode]
) -> dict[str, float]:
    """A metric that is no `EpisodeMetric`, such as `MaxMetric`, is given the returns."""
    values: dict[str, float] = {}
    for name, metric in metrics.items() if episodes else ():
        metric.reset()
        is_ours = isinstance(metric, EpisodeMetric)
        metric.update(episodes if is_ours else torch.tensor([x.total for x in episodes]))
        # Each rank has all ranks' episodes already, so it skips the wrapper that would gather them.
        value = torch.as_tensor(type(metric).compute(metric))
        if value.numel() != 1:
            raise UsageError(f"The metric {prefix}/{name} gives {value.numel()} numbers, not one.")
        values |= {} if value.isnan() else {f"{prefix}/{name}": float(value)}
    return values
