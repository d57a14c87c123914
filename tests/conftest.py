import logging
import os

import pytest
import torch
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """Each test works in an empty folder, and leaves the environment's variables as they were."""
    monkeypatch.chdir(tmp_path)
    before = os.environ.copy()
    yield
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture
def caplog(caplog):
    """Only our own notices, since some packages turn everyone's chatter on when imported."""
    caplog.handler.addFilter(ours := logging.Filter("lightning_rl"))
    yield caplog
    caplog.handler.removeFilter(ours)
