"""What `compile: auto` chooses, with a stand-in for the compiler's work."""

import pytest
from torch import nn

import lightning_rl as rl
from lightning_rl.training.module import auto_compiling
from lightning_rl.training.update import compiling
from tests.support import runs
from tests.support.algorithms import small_dqn

pytestmark = runs.needs_compiler


@pytest.fixture(autouse=True)
def graphs(monkeypatch):
    calls = []

    def run_plainly(graph, arguments, tensors):
        calls.append(graph)
        return graph.function(*arguments)

    monkeypatch.setattr(compiling._Graph, "__init__", lambda x, f, _: setattr(x, "function", f))
    monkeypatch.setattr(compiling._Graph, "__call__", run_plainly)
    monkeypatch.setattr(auto_compiling, "_UPDATES_THAT_REPAY", 100)
    return calls


class Own(rl.DQN):
    def build(self, spaces):
        super().build(spaces)
        self.extra = nn.Identity()


def is_compiled(model, steps, **given):
    run = runs.train(model, "CartPole-v1", total_steps=steps, **given)
    return runs.checkpoint(run)["lightning_rl"]["compiled"]


def test_only_a_long_run_of_known_layers_is_compiled(graphs):
    assert not is_compiled(small_dqn(compile="auto"), 96)
    assert not is_compiled(Own(compile="auto"), 400)
    assert not graphs
    assert is_compiled(small_dqn(compile="auto"), 400)
    assert graphs


@pytest.mark.parametrize(
    ("pace", "few", "many"),
    [({}, 5, 10), ({"episodes_per_round": 2, "steps_per_round": None}, 20, 26)],
)
def test_a_budget_in_episodes_counts_too(pace, few, many):
    for episodes in (few, many):
        compiled = is_compiled(small_dqn(compile="auto"), None, total_episodes=episodes, **pace)
        assert compiled == (episodes == many)


def test_without_a_compiler_it_trains_eagerly(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert not is_compiled(small_dqn(compile="auto"), 400)


def test_a_resume_keeps_the_first_choice():
    for steps in (96, 400):
        assert not is_compiled(small_dqn(compile="auto"), steps, run_dir="run", ckpt_path="last")


def test_a_failure_to_compile_costs_only_a_warning(monkeypatch, caplog):
    def fail(*_):
        raise compiling.CompileFailure("no good")

    monkeypatch.setattr(compiling._Graph, "__call__", fail)
    assert not is_compiled(small_dqn(compile="auto"), 400)
    assert "compil" in caplog.text
