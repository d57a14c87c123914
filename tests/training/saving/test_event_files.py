"""TensorBoard's files are written whenever they are needed, and are read in the right order."""

import time

import numpy as np
from pytorch_lightning.loggers import TensorBoardLogger

import lightning_rl as rl
from lightning_rl.training.reporting.log import log_pictures
from tests.support import runs
from tests.support.algorithms import small_dqn


def test_a_resume_within_the_second_of_the_last_file_continues_the_curves(monkeypatch):
    def train(**settings):
        return runs.train(small_dqn(), "CartPole-v1", callbacks=[rl.TrainingLog(32)], **settings)

    straight = train(total_steps=128)
    now = [time.time()]
    monkeypatch.setattr(time, "time", lambda: now[0])
    monkeypatch.setattr(time, "sleep", lambda seconds: now.insert(0, now[0] + seconds))
    # The host's name follows the second in a file's name.
    monkeypatch.setattr("socket.gethostname", lambda: "z")
    run = train(total_steps=64)
    monkeypatch.setattr("socket.gethostname", lambda: "a")
    rl.resume(run, total_steps=128)

    assert [x.name.split(".")[4] for x in sorted(run.glob("events.*"))] == ["z", "a"]
    assert runs.curves(run)["buffer/size"] == runs.curves(straight)["buffer/size"]


def test_a_picture_can_be_logged_after_a_fit_has_closed_the_writer():
    logger = TensorBoardLogger("logs")
    trainer = rl.Trainer(logger=logger)
    trainer.fit(small_dqn(), rl.RLDataModule("CartPole-v1", total_steps=64, warmup_steps=32))
    log_pictures(trainer, "late", [np.zeros((4, 6, 3), np.uint8)])
    logger.finalize("success")
    assert runs.pictures(logger.log_dir)["late"].size == (6, 4)
