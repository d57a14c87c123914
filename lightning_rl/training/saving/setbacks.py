"""Says so when a run ends clearly below its best."""

import math

import pytorch_lightning as pl

from lightning_rl.core.errors import notices
from lightning_rl.envs.playing import Score
from lightning_rl.runs.checkpoint_file import BEST, LAST
from lightning_rl.training.context import clock_of

# The best of many evaluations is partly luck, so two standard errors would be too few.
_STANDARD_ERRORS = 3
_SHARE_OF_GAIN = 0.1
# Fewer say too little of their own spread. An estimate has none, and brings its error.
_FEWEST_EPISODES = 5


class Setbacks:
    """A fall counts if it is beyond chance, and a tenth of the rise from the lowest evaluation."""

    def __init__(self) -> None:
        self._lowest = math.inf

    def judge(self, trainer: pl.Trainer, score: Score, best: float) -> None:
        self._lowest = min(self._lowest, last := score.merit)
        if 0 < len(score.episodes) < _FEWEST_EPISODES:
            return
        chance = _STANDARD_ERRORS * score.standard_error
        is_clear = best - last > max(chance, _SHARE_OF_GAIN * (best - self._lowest))
        if is_clear and clock_of(trainer).finished and trainer.is_global_zero:
            notices.warning(
                "The last policy scored %.4g, clearly below this run's best, %.4g. Test %s before "
                "you use %s. A lower model.lr may keep what was learned.",
                *(last, best, BEST, LAST),
            )
