"""Programs that import by the paths of an earlier release keep working."""

import importlib

import pytest

import lightning_rl as rl
from lightning_rl.moved import MOVED

# The public names whose modules have moved, by where they were.
RELEASED = {
    "algorithm": ["Actions", "Algorithm"],
    "checkpointer": ["Checkpointer"],
    "collector": ["Collector"],
    "diagnostics": ["Diagnostics"],
    "evaluator": ["Evaluator"],
    "losses": ["Loss", "LossSpec"],
    "optimizers": ["OptimizerSpec"],
    "render": ["Render"],
    "training_log": ["TrainingLog"],
}


@pytest.mark.parametrize("module", RELEASED)
def test_a_public_name_is_the_same_object_by_its_old_path(module):
    old = importlib.import_module(f"lightning_rl.training.{module}")
    assert all(getattr(old, name) is getattr(rl, name) for name in RELEASED[module])


@pytest.mark.parametrize("old", MOVED)
def test_an_old_module_gives_all_that_its_successors_define(old):
    module = importlib.import_module(f"lightning_rl.{old}")
    for home in (importlib.import_module(f"lightning_rl.{x}") for x in MOVED[old]):
        own = {k: x for k, x in vars(home).items() if getattr(x, "__module__", "") == home.__name__}
        assert own
        assert {name: getattr(module, name) for name in own} == own
    assert not hasattr(module, "no_such_name")


def test_every_form_of_import_works():
    import lightning_rl.training.learner
    from lightning_rl import checks
    from lightning_rl.training.listener import clock_of

    assert checks.count("n", 1e3) == 1000
    assert lightning_rl.training.learner.Learner.__name__ == "LossStep"
    assert clock_of.__module__ == "lightning_rl.training.context"
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("lightning_rl.training.no_such_module")
