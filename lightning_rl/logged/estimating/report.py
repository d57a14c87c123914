"""An estimate, and what it says in words and in a picture."""

import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from lightning_rl.core.errors import UsageError
from lightning_rl.envs.reading.readers import column_name
from lightning_rl.media.figures import Panel, intervals
from lightning_rl.media.pictures import encode
from lightning_rl.system.files import require_new, write_output

# With less, there is no figure.
LEAST_COVERAGE = 0.98
_RETURN_VERDICTS = {
    "better": "The policy is better than the logged controller.",
    "worse": "The policy is worse than the logged controller.",
    "unclear": "The policy cannot be told apart from the logged controller.",
    "unknown": "The logs do not show what the policy would do.",
}
_COST_VERDICTS = {
    "within": "It keeps the limit of {:g}.",
    "outside": "It breaks the limit of {:g}.",
    "unclear": "The logs cannot tell whether it keeps the limit of {:g}.",
    "unknown": "The limit is {:g}.",
}


@dataclass(frozen=True)
class Figure:
    """The mean of a sum over episodes.

    Attributes:
        value, low, high: the policy's, and its 95% interval. None if the logs do not cover it.
        logged_value: that of the logged episodes themselves.
    """

    value: float | None
    low: float | None
    high: float | None
    logged_value: float

    @property
    def interval(self) -> tuple[float, float, float] | None:
        if self.value is None or self.low is None or self.high is None:
            return None
        return self.low, self.value, self.high

    def in_words(self) -> str:
        logged = f"the logs have {self.logged_value:.4g}"
        if self.value is None:
            return f"no figure; {logged}"
        return f"{self.value:.4g} (95% interval {self.low:.4g} to {self.high:.4g}); {logged}"


@dataclass(frozen=True)
class Cost(Figure):
    """An episode's cost, which is not discounted."""

    limit: float

    @property
    def verdict(self) -> str:
        """One of "within", "outside", "unclear" and "unknown"."""
        if self.low is None or self.high is None:
            return "unknown"
        if self.high <= self.limit:
            return "within"
        return "outside" if self.low > self.limit else "unclear"

    def verdict_in_words(self) -> str:
        return _COST_VERDICTS[self.verdict].format(self.limit)


@dataclass(frozen=True)
class Estimate(Figure):
    """A policy's return from the logs' episode starts, discounted by `gamma`. Print it for words.

    Attributes:
        coverage: the share of the policy's steps that are like a logged one.
        gain: the 95% interval of `value - logged_value`. It is often narrower than the value's,
            since both have the same starts.
        limits: by name, the cost under each of `model.limits`.
        episodes: how many logged ones it rests on.
    """

    coverage: float
    gain: tuple[float, float] | None
    limits: dict[str, Cost]
    episodes: int
    gamma: float

    @property
    def verdict(self) -> str:
        """Against the logged controller: "better", "worse", "unclear" or "unknown"."""
        if self.gain is None:
            return "unknown"
        low, high = self.gain
        return "better" if low > 0 else "worse" if high < 0 else "unclear"

    def as_dict(self) -> dict[str, Any]:
        limits = {name: asdict(x) | {"verdict": x.verdict} for name, x in self.limits.items()}
        return asdict(self) | {"verdict": self.verdict, "limits": limits}

    def metrics(self) -> dict[str, float]:
        """Return the numbers that are known, under the names that a run logs."""
        figures: dict[str, Figure] = {"return": self}
        figures |= {column_name(name): cost for name, cost in self.limits.items()}
        metrics = {"coverage": self.coverage}
        for name, x in figures.items():
            ends = {"": x.value, "_low": x.low, "_high": x.high, "_logged": x.logged_value}
            metrics |= {name + end: number for end, number in ends.items() if number is not None}
        return metrics

    def draw(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a PNG with the policy's figures beside the logs'."""
        if (path := Path(path).expanduser()).suffix.lower() != ".png":
            raise UsageError(f"An estimate is drawn as a PNG. Give a name with .png, not {path}.")
        require_new(path, overwrite=overwrite)
        title = f"Discounted return. {_RETURN_VERDICTS[self.verdict]}"
        panels = [Panel(title, self.interval, self.logged_value)]
        for name, x in self.limits.items():
            title = f"{name} in an episode. {x.verdict_in_words()}"
            panels.append(Panel(title, x.interval, x.logged_value, x.limit))
        write_output(path, lambda file: file.write(encode([intervals(panels)], 1)))

    def __str__(self) -> str:
        covered = f"They cover {self.coverage:.1%} of its steps"
        if self.value is None:
            covered += (
                f", and a figure needs {LEAST_COVERAGE:.0%}. More episodes close a small gap, and "
                "a large one takes more varied actions"
            )
        return "\n".join(
            [
                _RETURN_VERDICTS[self.verdict],
                f"Return, discounted by {self.gamma:g}: {self.in_words()}.",
                *(
                    f"{name} in an episode: {x.in_words()}. {x.verdict_in_words()}"
                    for name, x in self.limits.items()
                ),
                f"This rests on {self.episodes:,} logged episodes. {covered}.",
            ]
        )
