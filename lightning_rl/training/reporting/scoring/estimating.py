"""Scores for a run with no environment: estimates from the episodes that it held out."""

from dataclasses import dataclass, field

from lightning_rl.core.errors import notices
from lightning_rl.envs.playing import Score
from lightning_rl.logged.estimating.episodes import Episodes
from lightning_rl.logged.estimating.estimate import QUICK, estimate
from lightning_rl.logged.estimating.report import Estimate
from lightning_rl.training.actor import acting_function
from lightning_rl.training.learner import Learner
from lightning_rl.training.ranks import Ranks
from lightning_rl.training.reporting.log import log_metrics
from lightning_rl.training.reporting.scoring.scorer import Scorer, apart

_ERRORS_PER_INTERVAL = 4


@dataclass(frozen=True)
class Estimated(Score):
    """It has no `episodes`, and its return is discounted."""

    estimate: Estimate = field(kw_only=True)

    @property
    def mean_return(self) -> float:
        return self._figures["return"]

    @property
    def standard_error(self) -> float:
        return (self._figures["return_high"] - self._figures["return_low"]) / _ERRORS_PER_INTERVAL

    def mean_cost(self, name: str) -> float:
        cost = self.estimate.limits[name].value
        assert cost is not None
        return cost

    def metrics(self, prefix: str) -> dict[str, float]:
        return {f"{prefix}/{name}": x for name, x in self._figures.items()}

    @property
    def _figures(self) -> dict[str, float]:
        return self.estimate.metrics()


def estimated_score(
    learner: Learner, episodes: Episodes, deterministic: bool
) -> Estimated | Estimate:
    """Return the estimate alone where it has no figure."""
    act = acting_function(learner, 0, deterministic=deterministic)
    gamma, limits = learner.gamma, learner.limits
    found = estimate(
        episodes, act, gamma=gamma, limits=limits, deterministic=deterministic, effort=QUICK
    )
    return found if found.value is None else Estimated((), deterministic, limits, estimate=found)


@dataclass(frozen=True)
class Estimating(Scorer):
    """With `deterministic` None, it turns to draws only where greedy play breaks a limit."""

    episodes: Episodes
    deterministic: bool | None

    def try_out(self, learner: Learner) -> None:
        """Episodes are held out only where an estimate can be made."""

    def score(self, learner: Learner) -> Score | None:
        with apart(learner):
            score = Ranks(learner.trainer).first(lambda: self._best(learner))
        if isinstance(score, Score):
            return score
        log_metrics(learner.trainer, {f"eval/{name}": x for name, x in score.metrics().items()})
        if learner.clock.finished and learner.trainer.is_global_zero:
            notices.warning(
                "The last policy has no estimate, as the held-out episodes cover only %.1f%% of "
                "its steps. The command estimate can judge it from all the logs.",
                100 * score.coverage,
            )
        return None

    def _best(self, learner: Learner) -> Estimated | Estimate:
        score = estimated_score(learner, self.episodes, self.deterministic is not False)
        if self.deterministic is None and isinstance(score, Score) and score.excess:
            drawn = estimated_score(learner, self.episodes, False)
            if isinstance(drawn, Score) and drawn.excess < score.excess:
                return drawn
        return score
