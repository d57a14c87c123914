"""How a policy with limits is scored, and what a run says when it ends outside them."""

import math
from dataclasses import replace

import numpy as np
import pytorch_lightning as pl

from lightning_rl.core.errors import notices
from lightning_rl.envs.playing import Score
from lightning_rl.runs.checkpoint_file import BEST, LAST
from lightning_rl.training.context import callbacks_of, clock_of, learner_of
from lightning_rl.training.listener import Listener
from lightning_rl.training.reporting.scoring.draws import Play
from lightning_rl.training.saving.run_folder import RunFolder

# Ten episodes say little about a mean cost, so short ones are played until there are this many.
# Where that leaves it open whether a limit is kept, they are played for longer.
_ENOUGH_STEPS, _MOST_STEPS, _MOST_EPISODES = 2000, 8000, 320
# Training holds the draws at the limit, so by chance they often measure a little above it.
_NEAR_MISS = 0.05


def score_within_limits(play: Play, seeds: range, deterministic: bool | None) -> Score:
    """With None, return the better of greedy play and draws. The best policy may well be random."""
    if deterministic is not None:
        return _settled(play, seeds, deterministic)
    greedy, drawn = (_settled(play, seeds, is_greedy) for is_greedy in (True, False))
    if greedy.excess:
        return drawn if drawn.excess < greedy.excess else greedy
    chance = 2 * math.hypot(greedy.standard_error, drawn.standard_error)
    is_better = drawn.excess <= _NEAR_MISS and drawn.mean_return - greedy.mean_return > chance
    return drawn if is_better else greedy


def _settled(play: Play, seeds: range, is_greedy: bool) -> Score:
    score = play(seeds, is_greedy)
    while (count := len(score.episodes)) < _MOST_EPISODES and not _is_settled(score):
        further = play(range(seeds.start + count, seeds.start + 2 * count), is_greedy)
        score = replace(score, episodes=[*score.episodes, *further.episodes])
    return score


def _is_settled(score: Score) -> bool:
    costs = np.array([[x.cost(name) for name in score.limits] for x in score.episodes])
    excess = costs.mean(axis=0) - list(score.limits.values())
    error, steps = costs.std(axis=0) / math.sqrt(len(costs)), sum(score.lengths)
    if steps < _ENOUGH_STEPS:
        return len(costs) >= 10 and bool((excess > 4 * error).any())
    return steps >= _MOST_STEPS or bool((np.abs(excess) >= 2 * error).all())


class LimitReport(Listener):
    """Goes by the last evaluation, or if the run's end had none, by its recent episodes."""

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._scored: tuple[int, Score] | None = None

    def on_evaluation(self, trainer: pl.Trainer, score: Score) -> None:
        self._scored = clock_of(trainer).steps, score

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        learner, clock = learner_of(trainer), clock_of(trainer)
        assert learner.multipliers is not None
        costs, verb = learner.multipliers.recent_costs, "is"
        if self._scored is not None and self._scored[0] == clock.steps:
            costs = list(map(self._scored[1].mean_cost, learner.limits))
            verb = "is" if self._scored[1].episodes else "is estimated at"
        broken = [
            f"{name} {verb} {cost:.4g} an episode, above {limit:g}"
            for (name, limit), cost in zip(learner.limits.items(), costs, strict=True)
            if cost > limit
        ]
        if broken and clock.finished and trainer.is_global_zero:
            has_best = any((x.path / BEST).exists() for x in callbacks_of(trainer, RunFolder))
            notices.warning(
                "The run ends outside model.limits: for %s, %s. %s",
                *(LAST, " and ".join(broken)),
                f"{BEST} is the best policy that kept them."
                if has_best
                else f"There is no {BEST} that keeps them. Train longer, or raise the limit.",
            )
