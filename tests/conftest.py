import logging
import os
import sys

import pytest
import torch
from hypothesis import HealthCheck, settings

from tests.support import overheads, preloaded

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
torch.set_num_threads(1)
overheads.cut()
preloaded.install()


def pytest_addoption(parser):
    parser.addoption("--build-graphs", action="store_true", help="build C++ where tests only trace")


def pytest_collection_finish():
    if "onnxscript" in sys.modules:
        overheads.keep_onnx_operators()
    overheads.spare_lasting_objects()


def pytest_collection_modifyitems(items):
    """Each of two workers is given one half of the list, so each half starts with long tests."""
    long = [x for x in items if x.get_closest_marker("long")]
    rest = [x for x in items if not x.get_closest_marker("long")]
    middle = len(items) // 2 - len(long[::2])
    items[:] = [*long[::2], *rest[:middle], *long[1::2], *rest[middle:]]


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """Each test works in an empty folder, and leaves the environment's variables as they were."""
    monkeypatch.chdir(tmp_path)
    before = os.environ.copy()
    yield
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture
def tracing(monkeypatch, request):
    """The compiled path captures and differentiates its graphs, but runs them without C++."""

    def without_building(module, examples, **_):
        return torch._dynamo.lookup_backend("aot_eager")(module, examples)

    if not request.config.getoption("--build-graphs"):
        monkeypatch.setattr("torch._inductor.compile_fx.compile_fx", without_building)


@pytest.fixture
def caplog(caplog):
    """Only our own notices, since some packages turn everyone's chatter on when imported."""
    caplog.handler.addFilter(ours := logging.Filter("lightning_rl"))
    yield caplog
    caplog.handler.removeFilter(ours)
