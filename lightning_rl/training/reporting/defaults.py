"""The reports that a run gets without asking."""

import pytorch_lightning as pl

from lightning_rl.envs.building.optional_packages import BSUITE_SETTING
from lightning_rl.training.context import callbacks_of, data_of, learner_of
from lightning_rl.training.reporting.advice import Advice
from lightning_rl.training.reporting.bsuite_results import BsuiteResults
from lightning_rl.training.reporting.monitors import Monitors
from lightning_rl.training.reporting.scoring.limits import LimitReport
from lightning_rl.training.reporting.training_log import TrainingLog
from lightning_rl.training.saving.run_folder import RunFolder


def default_reports(trainer: pl.Trainer) -> list[pl.Callback]:
    """Return the curves, and any records that the environment's benchmark has a format for."""
    reports: list[pl.Callback] = [TrainingLog(), Advice(), Monitors()]
    if learner_of(trainer).limits:
        reports.append(LimitReport())
    if BSUITE_SETTING.fullmatch(data_of(trainer).env.name):
        reports += map(BsuiteResults, callbacks_of(trainer, RunFolder))
    return reports
